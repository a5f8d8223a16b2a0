"""`cassikit recipe`."""

from typing import Annotated

from typer import Argument


def command(name: Annotated[str, Argument(metavar="fast|gpu|paper", help="A built-in recipe.")]) -> None:
    """Print a training recipe, to copy and change."""
    from cassikit.training.recipes import Recipe, recipe_file

    Recipe.read(name)
    print(recipe_file(name).read_text("utf-8"), end="")
