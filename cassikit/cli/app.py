"""The `cassikit` command."""

import gc
import io
import logging
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module

import typer
from platformdirs import user_cache_path

from cassikit.errors import OUT_OF_MEMORY, CassiError, is_out_of_memory
from cassikit.runtime.allocator import keep_freed_memory

COMMANDS = (
    "bench reconstruct simulate calibrate mask view spectrum train recipe compare list weights data plugin "
    "export"
)
#: `mask` takes files, so it cannot be a group of commands. This name of two words is one command.
DESIGN = "mask design"

# Plain help, since rich's takes longer to import than all the rest.
app = typer.Typer(
    help="Reconstruct hyperspectral cubes from CASSI frames.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _name in COMMANDS.split():
    _command = import_module(f"cassikit.cli.{_name}").command
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command(_name)(_command)
app.command(DESIGN)(import_module("cassikit.cli.design").command)


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up for each message, since a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    logger = logging.getLogger("cassikit")
    logger.handlers = [_Stderr()]
    logger.setLevel(logging.INFO)
    keep_freed_memory()
    # Searching torch's and numba's many objects for cycles would take a third of a second.
    gc.set_threshold(10_000)
    # torch keeps compiled code among the temporary files, which do not outlast a restart.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(user_cache_path("cassikit") / "compiled"))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A narrow code page lacks some of the field's symbols.
            stream.reconfigure(errors="backslashreplace")
    words = [DESIGN, *sys.argv[3:]] if sys.argv[1:3] == DESIGN.split() else None
    try:
        with _sharing():
            app(words, prog_name="cassikit")
    except CassiError as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: {OUT_OF_MEMORY}")


def _sharing() -> AbstractContextManager[None]:
    """Share out the work if `torchrun` started this command. Otherwise torch is not loaded yet."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return nullcontext()
    from cassikit.runtime.distributed import launched, share_work

    return share_work() if launched() else nullcontext()
