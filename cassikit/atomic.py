"""Writing a file so that it is either whole or absent."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from cassikit.errors import CassiError

_PREFIX = f".partial-{platform.node()}@"


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same file name, and move it onto `path` once the block succeeds.

    Files that the block writes beside the scratch path, such as an ENVI data file, move first.
    """
    target = Path(path).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_leftovers(target.parent)
        with tempfile.TemporaryDirectory(f".{os.getpid()}", _PREFIX, target.parent) as folder:
            yield Path(folder, target.name)
            written = sorted(Path(folder).iterdir(), key=lambda file: file.name == target.name)
            for file in written:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            for file in written:
                file.replace(target.with_name(file.name))
    except OSError as error:
        raise CassiError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another path."
        ) from error


def _remove_leftovers(folder: Path) -> None:
    """Delete the scratch folders of this machine's processes that were killed while they wrote."""
    for leftover in folder.glob(f"{_PREFIX}*"):
        if (process := leftover.suffix[1:]).isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(leftover, ignore_errors=True)
