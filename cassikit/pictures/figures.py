"""The figures of a report, drawn with matplotlib."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from cassikit.pictures.colour import band_tints
from cassikit.pictures.snapshots import Snapshot, Viewpoint
from cassikit.pictures.tables import printable

#: The step, the minutes of training and the PSNR of each of a run's validations.
type Curve = Sequence[tuple[int, float, float]]
PANEL, GAP, MARGIN = 1.6, 0.04, 0.3  # In inches.


def scene_figure(view: Viewpoint, estimates: Mapping[str, Snapshot]) -> Figure:
    """A row for the truth and for each method: sRGB, tinted bands and error. Below, a region's spectrum."""
    rows = [("Truth", view.truth), *estimates.items()]
    height = PANEL * float(np.clip(view.truth.error.shape[0] / view.truth.error.shape[1], 0.5, 2))
    plot_height = max(2.4, 0.7 + 0.19 * len(rows))
    size = (MARGIN + (len(view.bands) + 2) * (PANEL + GAP), MARGIN + len(rows) * (height + GAP) + plot_height)
    figure = Figure(figsize=size)

    def place(left: float, top: float, across: float, down: float) -> Axes:
        return figure.add_axes((left / size[0], 1 - (top + down) / size[1], across / size[0], down / size[1]))

    tints = band_tints(view.wavelengths)[view.bands] / 255
    titles = ["sRGB", *(f"{view.wavelengths[band]:.1f} nm" for band in view.bands)]
    worst = max(float(np.quantile(shot.error, 0.995)) for shot in estimates.values()) or 1.0
    for row, (label, shot) in enumerate(rows):
        levels = np.clip(shot.bands / view.white, 0, 1) ** (1 / 2.2)
        images = [shot.rgb, *(level[..., None] * tint for level, tint in zip(levels, tints, strict=True))]
        for column, image in enumerate([*images, shot.error] if row else images):
            axes = place(MARGIN + column * (PANEL + GAP), MARGIN + row * (height + GAP), PANEL, height)
            shown = (
                axes.imshow(image, cmap="inferno", vmin=0, vmax=worst)
                if image.ndim == 2
                else axes.imshow(image)
            )
            axes.set_axis_off()
            if row == 0:
                axes.set_title(titles[column], fontsize=9)
            if column == 0:
                top, left, side = view.region
                axes.add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, color="white"))
                place_label: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "center", "fontsize": 9}
                axes.text(-0.03, 0.5, _short(label, 22), transform=axes.transAxes, **place_label)
    scale = place(size[0] - PANEL + 0.1, MARGIN + height - 0.4, PANEL - 0.3, 0.1)
    figure.colorbar(shown, scale, orientation="horizontal").ax.tick_params(labelsize=7)
    scale.set_title("Mean absolute error", fontsize=9)

    axes = place(0.75, size[1] - plot_height + 0.15, size[0] * 0.55, plot_height - 0.65)
    lines = axes.plot(view.wavelengths, view.truth.spectrum, "k", linewidth=2.2)
    labels = ["Truth"]
    for index, (label, shot) in enumerate(estimates.items()):
        lines += axes.plot(view.wavelengths, shot.spectrum, **_style(index))
        labels.append(f"{_short(label)}, correlation {correlation(shot.spectrum, view.truth.spectrum):.4f}")
    _finish(axes, "Wavelength, nm", "Mean in the white box")
    _legend(axes, lines, labels)
    return figure


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Pearson's, or 0 if either spectrum is flat."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) > 0 and np.ptp(b) > 0 else 0.0


def speed_figure(points: Mapping[str, tuple[float, float]]) -> Figure:
    """Each method's PSNR against its seconds per reconstruction."""
    figure, axes = _plot(len(points))
    lines = []
    for index, (seconds, psnr) in enumerate(points.values()):
        marker = "osD^"[index // 10 % 4]
        lines += axes.plot(seconds, psnr, marker, color=_style(index)["color"], markersize=8)
    axes.set_xscale("log")
    times = [seconds for seconds, _ in points.values()]
    axes.set_xlim(min(times) / 2, max(times) * 2)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(times) < 100 * min(times) else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(y=0.15)
    _finish(axes, "Seconds per reconstruction", "PSNR, dB")
    _legend(axes, lines, [_short(label) for label in points])
    return figure


def training_figure(curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Validation PSNR against time and against steps, with one line for each seed of each method."""
    figure = _figure(len(curves))
    by_time, by_steps = figure.subplots(1, 2, sharey=True)
    lines = []
    for index, runs in enumerate(curves.values()):
        for run in runs:
            steps, minutes, scores = zip(*run, strict=True)
            by_time.plot(minutes, scores, marker=".", **_style(index))
            (line,) = by_steps.plot(steps, scores, marker=".", **_style(index))
        lines.append(line)
    # An untrained network's score would flatten all that follows it.
    later = [psnr for runs in curves.values() for run in runs for _, _, psnr in run[len(run) // 4 :]]
    by_time.set_ylim(bottom=max(by_time.get_ylim()[0], min(later) - 3))
    by_time.set_xlim(left=0)
    by_steps.set_xlim(left=0)
    _finish(by_time, "Minutes of training", "Validation PSNR, dB")
    _finish(by_steps, "Steps", "")
    _legend(by_steps, lines, [_short(label) for label in curves])
    return figure


def spectrum_figure(
    wavelengths: Sequence[float], curves: Mapping[str, tuple[np.ndarray, np.ndarray]], y: str, shading: str
) -> Figure:
    """Each curve is a spectrum, and the margin that is shaded on either side of it."""
    figure, axes = _plot(len(curves))
    lines, order = [], np.argsort(wavelengths)
    x = np.asarray(wavelengths)[order]
    for index, (spectrum, margin) in enumerate(curves.values()):
        style = _style(index)
        lines += axes.plot(x, spectrum[order], marker=".", **style)
        low, high = (spectrum - margin)[order], (spectrum + margin)[order]
        axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.set_title(shading, loc="left", fontsize=9)
    _finish(axes, "Wavelength, nm", y)
    _legend(axes, lines, [_short(label) for label in curves])
    return figure


def render(figure: Figure, format: str) -> bytes:
    """The figure as `png`, `pdf` or `svg`."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    stream = io.BytesIO()
    # Journals refuse the default Type 3 fonts. A name in a script that the font lacks is no fault.
    with matplotlib.rc_context({"pdf.fonttype": 42, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        options = {"pil_kwargs": {"compress_level": 3}} if format == "png" else {}
        figure.savefig(stream, format=format, dpi=160, **options)  # type: ignore[arg-type]
    return stream.getvalue()


def _figure(entries: int) -> Figure:
    """Tall enough for a legend of so many entries."""
    return Figure(figsize=(9, max(3.6, 0.6 + 0.2 * entries)), layout="constrained")


def _plot(entries: int) -> tuple[Figure, Axes]:
    figure = _figure(entries)
    return figure, figure.add_subplot()


def _style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": ("-", "--", ":", "-.")[index // 10 % 4], "linewidth": 1.4}


def _finish(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _legend(axes: Axes, lines: Sequence[Any], labels: Sequence[str]) -> None:
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=9)


def _short(label: str, length: int = 30) -> str:
    label = printable(label)
    return label if len(label) <= length else f"{label[: length // 2]}…{label[1 - length // 2 :]}"
