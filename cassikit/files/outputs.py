"""Which files a command may replace.

A command claims its outputs before it starts work. It may replace a file that the user named, and one that
cassikit made for the same purpose and that nobody has changed since. To tell those from the user's own, each
folder keeps a small record of them in `.cassikit/`.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from cassikit.errors import CassiError
from cassikit.files.sources import files_of
from cassikit.files.stored import sha256_of

HIDDEN = ".cassikit"


@dataclass(frozen=True)
class Output:
    """A file that is about to be written.

    Attributes:
        purpose: what it is, such as the cube of one frame. A file of another purpose is not replaced.
            Without one, no record is kept.
        named: whether the user gave this very name, and so expects what is there to be replaced.
    """

    path: Path
    purpose: str = ""
    named: bool = False


class Record(BaseModel):
    """Why a file was made. It lists the hash of the file that it replaced too, in case the move failed."""

    version: Literal[1] = 1
    purpose: str
    sha256: list[str]


_claimed: dict[Path, Output] = {}


@contextmanager
def claim(outputs: Iterable[Output], inputs: Iterable[object] = (), force: bool = False) -> Iterator[None]:
    """Refuse outputs that would destroy something, and record those that are written within the block.

    Args:
        inputs: the files and arrays that the command reads. No output may replace one, even by force.
        force: replace the user's other files too.
    """
    read = {_identity(file): file for source in inputs for file in files_of(source)}
    claims = {}
    for output in outputs:
        if output.path.is_dir():
            raise CassiError(f"{output.path} is a folder, where a file is to go. Choose another --out.")
        if output.path.exists() and (clash := read.get(_identity(output.path))):
            raise CassiError(
                f"Writing {output.path} would overwrite the input {clash}. Choose another --out."
            )
        outer = _claimed.get(target := output.path.resolve())
        if outer is None or not (output.named or output.purpose == outer.purpose):
            claims[target] = replace(output, named=output.named or force)
            _check(claims[target])
    _claimed.update(claims)
    try:
        yield
    finally:
        for target in claims:
            _claimed.pop(target, None)


def check_suffix(path: str | os.PathLike[str], *suffixes: str) -> None:
    """Refuse a name that promises another kind of file than is to be written."""
    if Path(path).suffix.lower() not in suffixes:
        choice = f"one of {', '.join(suffixes)}" if suffixes[1:] else suffixes[0]
        raise CassiError(f"Cannot write {path}: its name must end in {choice}.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other long runs out of a folder. The lock ends with the process, however that ends."""
    lock = FileLock(folder / HIDDEN / "run.lock", timeout=0)
    with writing(folder):
        (folder / HIDDEN).mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise CassiError(f"{folder} is in use by another run. Wait, or choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def move_into_place(finished: Path, target: Path) -> None:
    """Replace `target`. If it is claimed, check it once more, since work takes time, and record it."""
    output = _claimed.get(target)
    if output is None or not output.purpose:
        finished.replace(target)
        return
    record_path, digest = _record_path(target), sha256_of(finished)
    record_path.parent.mkdir(exist_ok=True)
    with FileLock(record_path.with_name("records.lock")):
        _check(output)
        earlier = _record(target)
        kept = earlier.sha256[-1:] if earlier and earlier.purpose == output.purpose else []
        scratch = finished.with_name(record_path.name)
        scratch.write_text(Record(purpose=output.purpose, sha256=[*kept, digest]).model_dump_json(), "utf-8")
        scratch.replace(record_path)
        finished.replace(target)


def discard(output: Output) -> bool:
    """Delete a file that cassikit made for this purpose, if it is unchanged. Say whether it is gone."""
    try:
        _check(replace(output, named=False))
    except CassiError:
        return False
    with writing(output.path):
        output.path.unlink(missing_ok=True)
    return True


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's errors into a message that names the output."""
    try:
        yield
    except OSError as error:
        raise CassiError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose another path."
        ) from error


def _check(output: Output) -> None:
    if output.named or not output.path.exists():
        return
    record = _record(output.path.resolve())
    if record is None:
        cause = "cassikit has no record of making it"
    elif sha256_of(output.path) not in record.sha256:
        cause = "it has been changed since cassikit made it"
    elif record.purpose != output.purpose:
        cause = f"it is {record.purpose}, not {output.purpose}"
    else:
        return
    raise CassiError(
        f"{output.path} is in the way: {cause}. Move it, choose another --out, or give --force to replace it."
    )


def _record(target: Path) -> Record | None:
    try:
        return Record.model_validate_json(_record_path(target).read_bytes())
    except OSError, ValidationError:
        return None


def _record_path(target: Path) -> Path:
    return target.parent / HIDDEN / f"{target.name}.json"


def _identity(file: Path) -> tuple[int, int] | None:
    """The same for every spelling of a path, and every link to it."""
    return (file.stat().st_dev, file.stat().st_ino) if file.exists() else None
