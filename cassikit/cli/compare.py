"""`cassikit compare`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import cassikit as ck
from cassikit.cli import flags as shared


@dataclass
class Flags:
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.toml", help="What to train, and for how long.")]
    out: Annotated[Path, Option(metavar="DIR", help="Where the runs and the leaderboard go.")]
    minutes: Annotated[float | None, Option(help="Training time for each run.")] = None
    steps: Annotated[int | None, Option(help="Training steps for each run.")] = None
    recipe: Annotated[str | None, Option(metavar="fast|gpu|paper|FILE", help="The training recipe.")] = None
    loss: Annotated[str | None, Option(help="The training loss. Default: the recipe's.")] = None
    log: Annotated[str | None, Option(metavar="tensorboard|wandb", help="Also log the runs there.")] = None
    data: Annotated[Path | None, Option(metavar="DIR", help="Scenes to train on.")] = None
    val: Annotated[Path | None, Option(metavar="DIR", help="Scenes to choose weights on.")] = None
    test: Annotated[Path | None, Option(metavar="DIR", help="Scenes to score on.")] = None
    bin: Annotated[int | None, Option(metavar="N", help="Average the test scenes N×N.")] = None
    scale: shared.Scale = None
    noise: shared.Noise = None
    figures: shared.Figures = "png"
    force: shared.Force = False


@shared.with_flags(Flags, shared.MaskFlags, shared.RuntimeFlags)
def command(as_json: shared.Json = False, **flags: Any) -> None:
    """Train several methods on one budget, and rank them.

    Flags replace the file's fields. The same command run again resumes.
    """
    from cassikit.benchmark.leaderboard import tables
    from cassikit.benchmark.outputs import conclude

    comparison = ck.compare(**flags)
    conclude(comparison, None if as_json else tables(comparison))
