"""`cassikit plugin`."""

from typing import Annotated

import typer

from cassikit.errors import CassiError

command = typer.Typer(help="Start a plugin, or check one.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME")]


@command.command()
def new(name: Name) -> None:
    """Write the package cassikit-NAME, with a working denoiser called NAME, a spec and a test."""
    from cassikit.tasks.scaffold import new_plugin

    folder = new_plugin(name)
    print(folder)
    typer.echo(f"Next: pip install -e ./{folder} && cassikit plugin check {name}", err=True)


@command.command()
def check(name: Name) -> None:
    """Check an installed plugin: shapes, batches, gradients, saving, and operators' adjoints."""
    from cassikit.testing.plugins import plugin_checks, run_checks

    table, failures = run_checks(plugin_checks(name))
    table.show()
    if failures:
        raise CassiError(f"{failures} of the checks of {name} failed. The table says why.")
