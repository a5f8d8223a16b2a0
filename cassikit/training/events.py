"""What a run tells its callbacks, and the callbacks that pass it on to TensorBoard and W&B."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cassikit.errors import CassiError, unknown

TRACKERS = ("tensorboard", "wandb")


@dataclass(frozen=True)
class Event:
    """One training step.

    Attributes:
        step: how many steps have been taken.
        seconds: the time that they took.
        progress: the share of the budget that is spent.
        loss: this step's loss on the last stage. It is NaN if the step was skipped.
        rate: this step's learning rate.
        psnr: the validation PSNR in dB, if this step was followed by a validation.
        ssim: the same for SSIM.
        sam: the same for the spectral angle, in degrees.
    """

    step: int
    seconds: float
    progress: float
    loss: float
    rate: float
    psnr: float | None = None
    ssim: float | None = None
    sam: float | None = None


Callback = Callable[[Event], object]


def check_tracker(name: str) -> None:
    if name not in TRACKERS:
        raise unknown("log", name, TRACKERS)
    if find_spec(name) is None:
        raise CassiError(f"--log {name} needs its package. Run: pip install 'cassikit[{name}]'")


@contextmanager
def tracker(name: str, folder: Path, step: int, settings: Mapping[str, Any]) -> Iterator[Callback]:
    """A callback that logs a run from this step on."""
    if name == "wandb":
        import wandb

        with wandb.init(dir=folder, name=folder.resolve().name, config=dict(settings)) as run:
            yield lambda event: run.log(_curves(event), step=event.step)
        return
    from torch.utils.tensorboard import SummaryWriter

    def write(event: Event) -> None:
        for curve, value in _curves(event).items():
            writer.add_scalar(curve, value, event.step)

    # Steps that were logged after the checkpoint are taken again, so their old points are dropped.
    with SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1, flush_secs=10) as writer:
        yield write


def _curves(event: Event) -> dict[str, float]:
    groups = {"training": ("loss", "rate", "seconds"), "validation": ("psnr", "ssim", "sam")}
    values = {f"{group}/{name}": asdict(event)[name] for group, names in groups.items() for name in names}
    return {curve: value for curve, value in values.items() if value is not None}
