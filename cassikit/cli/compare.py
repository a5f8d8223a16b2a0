"""`cassikit compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cassikit.cli import options
from cassikit.cli.bench import Figures

Folder = Path | None


def command(
    experiment: Annotated[Path, Argument(metavar="EXPERIMENT.toml", help="What to train, and for how long.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the runs and the leaderboard go.")],
    minutes: Annotated[float | None, Option(help="Training time for each run.")] = None,
    steps: Annotated[int | None, Option(help="Training steps for each run.")] = None,
    recipe: Annotated[str | None, Option(metavar="fast|paper", help="The training recipe.")] = None,
    data: Annotated[Folder, Option(metavar="DIR", help="Scenes to train on.")] = None,
    val: Annotated[Folder, Option(metavar="DIR", help="Scenes to choose weights on.")] = None,
    test: Annotated[Folder, Option(metavar="DIR", help="Scenes to score on.")] = None,
    bin: Annotated[int | None, Option(metavar="N", help="Average the test scenes N×N.")] = None,
    scale: options.Scale = None,
    mask: options.Mask = None,
    camera: options.Camera = None,
    noise: options.Noise = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    compile: options.Compile = "auto",
    figures: Figures = "png",
    force: options.Force = False,
    as_json: options.Json = False,
) -> None:
    """Train several methods on one budget, and rank them.

    Flags replace the file's fields. The same command run again resumes.
    """
    arguments = {name: value for name, value in locals().items() if name != "as_json"}

    from cassikit.benchmark.compare import compare
    from cassikit.benchmark.leaderboard import tables
    from cassikit.benchmark.outputs import conclude

    comparison = compare(**arguments)
    conclude(comparison, None if as_json else tables(comparison))
