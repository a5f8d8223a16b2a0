"""`cassikit data`."""

from typing import Annotated

import typer

command = typer.Typer(help="Fetch public scenes and captures.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="cave|kaist|captures")]


@command.command()
def get(name: Name) -> None:
    """Fetch a data set with its mask, check the hashes, and print its folder.

    CASSIKIT_DATA names the folder that holds them all. Default: your cache folder.
    """
    from cassikit.data.download import get_data

    print(get_data(name))


@command.command()
def files(name: Name) -> None:
    """Print each file's address and where it belongs, for fetching them on another machine."""
    from cassikit.data.catalogue import get_dataset

    dataset = get_dataset(name)
    for file in dataset.files():
        print(dataset.url(file), dataset.folder / file, sep="\t")
