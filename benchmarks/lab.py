"""Measure the way from a lab's raw files to reflectance, on a rig that is simulated without cassikit.

python benchmarks/lab.py PATH/rig.py                    # both parts
python benchmarks/lab.py PATH/rig.py --rigs 0           # the table alone
python benchmarks/lab.py PATH/rig.py --no-table         # the seeded rigs alone

`rig.py` gives `Rig`, which writes raw files and their truth, `score`, and the CAVE scenes.
"""

import logging
import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import typer
from scipy import ndimage

import cassikit as ck

LAMPS = ("halogen", "led", "fluorescent")
#: How the side image is spoilt: moved by 3.4 px, scaled by 2% and turned by 0.5°.
MOVE, SCALE, TURN = np.array([1.6, 3.0]), 1.02, np.radians(0.5)


class Lab:
    """The files of one rig, and what the commands make of them."""

    def __init__(
        self, simulator: dict[str, Any], scenes: dict[str, Any], folder: Path, **settings: Any
    ) -> None:
        self.simulator, self.names, self.folder = simulator, list(scenes), folder
        self.rig = simulator["Rig"](**settings)
        self.rig.write(folder, scenes)
        self.lasers = sorted(folder.glob("laser_*.tif"))
        self.lines = [float(laser.stem.removeprefix("laser_")) for laser in self.lasers]
        self.white = {"white": folder / "white.tif", "white_reflectance": simulator["WHITE"]}

    def frame(self, name: str) -> Path:
        return self.folder / f"{name}.tif"

    def three_lasers(self) -> ck.Camera:
        span = f"{self.rig.first:g}:{self.rig.last:g}"
        return ck.camera_from_laser(self.lasers, self.lines, dark=self.folder / "dark.tif", wavelengths=span)

    def one_laser(self) -> ck.Camera:
        """It is told each band's wavelength, and knows nothing of the tilt."""
        dark, listed = self.folder / "dark.tif", self.rig.centres.tolist()
        return ck.camera_from_laser(self.lasers[1], self.lines[1], dark=dark, wavelengths=listed)

    def true_camera(self) -> ck.Camera:
        """The rig's own mask in its first band, free of noise, with its own tilt and wavelengths."""
        top, left, size = (self.simulator[name] for name in ("TOP", "LEFT", "SIZE"))
        mask = self.rig.sense([1], [self.rig.first])[top - 2 : top + size + 2, left - 2 : left + size + 2]
        sensor = ck.Sensor(ck.read(self.folder / "dark.tif"), origin=(top - 2, left - 2))
        alignment = ck.Alignment(tilt=self.rig.tilt, cubic=True)
        return ck.Camera(mask, self.rig.centres, alignment=alignment, sensor=sensor, margin=2)

    def calibrated(self, camera: ck.Camera) -> ck.Camera:
        path = self.folder / "camera.toml"
        ck.calibrate(list(map(self.frame, self.names)), camera=camera, out=path, **self.white)
        return ck.Camera.read(path)

    def moved_side(self, name: str) -> np.ndarray:
        image = tifffile.imread(self.folder / "side" / f"{name}.tif").astype(np.float32)
        back = np.array([[np.cos(TURN), -np.sin(TURN)], [np.sin(TURN), np.cos(TURN)]]) / SCALE
        centre = (len(image) - 1) / 2
        offset = centre - back @ (centre + MOVE)
        return np.dstack(
            [ndimage.affine_transform(image[..., k], back, offset, mode="nearest") for k in range(3)]
        )

    def score(self, reconstruct: Callable[[str], np.ndarray]) -> np.ndarray:
        """The mean PSNR and spectral angle."""
        truths = {name: np.load(self.folder / "truth" / f"{name}.npy") for name in self.names}
        return np.mean(
            [self.simulator["score"](reconstruct(name), truth) for name, truth in truths.items()], 0
        )


def print_table(make: Callable[..., Lab], run: Callable[..., np.ndarray]) -> None:
    """`mask` with three lasers, `calibrate --white` and `reconstruct`."""
    print("rig, dB, degrees, worst error of a band's centre in nm")

    def row(title: str, lab: Lab, camera: ck.Camera, reconstruct: Callable[[str], np.ndarray]) -> None:
        psnr, angle = lab.score(reconstruct)
        error = np.abs(camera.wavelengths - lab.rig.centres).max()
        print(f"{title}, {psnr:.2f}, {angle:.1f}, {error:.2f}", flush=True)

    def alone(title: str, **settings: Any) -> tuple[Lab, ck.Camera]:
        lab = make(**settings)
        camera = lab.calibrated(lab.three_lasers())
        row(title, lab, camera, lambda name: run(lab.frame(name), camera=camera))
        return lab, camera

    lab, camera = {lamp: alone(lamp, lamp=lamp) for lamp in LAMPS}["led"]
    alone("700 to 1000 nm", first=700, last=1000)

    def with_side(curves: Path | None) -> Callable[[str], np.ndarray]:
        return lambda name: run(
            lab.frame(name), camera=camera, side=lab.moved_side(name), side_response=curves
        )

    row("led with a moved side image", lab, camera, with_side(lab.folder / "side/response.csv"))
    row("the same without its curves", lab, camera, with_side(None))
    others = [make(lamp="led", seed=seed) for seed in (1, 2, 3)]
    cameras = [camera, *(other.calibrated(other.three_lasers()) for other in others)]
    row(
        "led with four shots",
        lab,
        camera,
        lambda name: run([each.frame(name) for each in (lab, *others)], camera=cameras),
    )


def seeded_rig(lab: Lab, start: ck.Camera, run: Callable[..., np.ndarray]) -> list[float]:
    """PSNR with the camera left alone, calibrated with the white, from the frame alone, and the true one.

    In each case the white gives the lamp. Only in the second does it correct the geometry.
    """

    def trusting(camera: ck.Camera) -> float:
        return lab.score(lambda name: run(lab.frame(name), camera=camera, calibrate=False, **lab.white))[0]

    alone, with_white = trusting(start), lab.calibrated(start)
    blind = ck.calibrate(list(map(lab.frame, lab.names)), camera=start)
    is_same = (blind.alignment, blind.band_shifts) == (start.alignment, start.band_shifts)
    calibrated = lab.score(lambda name: run(lab.frame(name), camera=with_white))[0]
    return [alone, calibrated, alone if is_same else trusting(blind), trusting(lab.true_camera())]


def print_seeded(make: Callable[..., Lab], run: Callable[..., np.ndarray], seeds: range) -> None:
    """Each rig has one scene. Every other one starts from a single laser."""
    print("seed, lamp, element, tilt, lasers, dB left alone, with the white, without it, true geometry")
    rows = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        element, tilt = float(rng.choice([1, 1.5, 2, 3, 4])), round(rng.uniform(-1, 1), 2)
        lab = make(seed, lamp=LAMPS[seed % 3], element=element, tilt=tilt, seed=seed)
        rows.append(seeded_rig(lab, lab.one_laser() if seed % 2 else lab.three_lasers(), run))
        figures = ", ".join(f"{psnr:.2f}" for psnr in rows[-1])
        print(f"{seed}, {lab.rig.lamp}, {element:g}, {tilt}, {1 if seed % 2 else 3}, {figures}", flush=True)
    alone, with_white, blind, true = np.array(rows).T
    print("calibration, mean gain, worst change, mean short of the true geometry")
    for title, psnrs in (("with the white", with_white), ("without it", blind)):
        print(
            f"{title}, {np.mean(psnrs - alone):.2f}, {np.min(psnrs - alone):.2f}, {np.mean(true - psnrs):.2f}"
        )


def main(
    rig: Path,
    split: str = "test",
    table: bool = True,
    rigs: int = 30,
    first_seed: int = 0,
    method: str = "default",
    effort: str = "normal",
) -> None:
    """Choose settings with `--split val` and another `--first-seed`."""
    logging.getLogger("cassikit").setLevel(logging.ERROR)
    simulator, model = runpy.run_path(str(rig), run_name="rig"), ck.load(method)
    scenes = {
        folder.name.removesuffix("_ms"): simulator["read_cave"](sorted(folder.rglob("*_ms_*.png")))
        for folder in sorted((simulator["CAVE"] / split).iterdir())
    }

    def run(frames: Any, **options: Any) -> np.ndarray:
        return ck.reconstruct(frames, method=model, effort=effort, **options)

    with tempfile.TemporaryDirectory() as scratch:

        def make(only: int | None = None, **settings: Any) -> Lab:
            names = list(scenes) if only is None else [list(scenes)[only % len(scenes)]]
            folder = Path(tempfile.mkdtemp(dir=scratch))
            return Lab(simulator, {name: scenes[name] for name in names}, folder, **settings)

        if table:
            print_table(make, run)
        if rigs:
            print_seeded(make, run, range(first_seed, first_seed + rigs))


if __name__ == "__main__":
    typer.run(main)
