"""Writing a file so that it is either whole or absent."""

import os
import platform
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from cassikit.files.outputs import move_into_place, writing

_PREFIX = f".partial-{platform.node()}@"


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same file name, and move it onto `path` once the block succeeds.

    Files that the block writes beside the scratch path, such as an ENVI data file, move first.
    """
    target = Path(path).resolve()
    folder = target.with_name(f"{_PREFIX}{secrets.token_hex(4)}.{os.getpid()}")
    with writing(path):
        # Not `tempfile`'s folder, whose owner-only rights its files would inherit on Windows.
        folder.mkdir(parents=True)
        try:
            _remove_leftovers(target.parent)
            yield folder / target.name
            written = sorted(folder.iterdir(), key=lambda file: file.name == target.name)
            for file in written:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
            for file in written:
                if (final := target.with_name(file.name)).exists():  # A private file stays private.
                    shutil.copymode(final, file)
                move_into_place(file, final)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _remove_leftovers(folder: Path) -> None:
    """Delete the scratch folders of this machine's processes that were killed while they wrote."""
    for leftover in folder.glob(f"{_PREFIX}*"):
        if (process := leftover.suffix[1:]).isdecimal() and not psutil.pid_exists(int(process)):
            shutil.rmtree(leftover, ignore_errors=True)
