"""Having glibc reuse freed tensors' memory, in place of returning it and faulting it in again."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3
_KEEPING = {
    _M_MXFAST: 0,  # Scraps left by aligning would keep freed blocks from joining up.
    _M_MMAP_THRESHOLD: 2**29,
    _M_TRIM_THRESHOLD: 2**31 - 1,
}
#: Where glibc settles by itself once large blocks have been freed.
_USUAL = {_M_MXFAST: 128, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_users = 0


def keep_freed_memory() -> None:
    """Keep freed memory for the rest of the process, as the commands do. Other C libraries are left alone.

    If torch has made no tensor yet, it also gets huge pages for large ones.
    """
    global _users
    _users += 1
    if _libc:
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    _apply(_KEEPING)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory within this block, and then give it back. A user's own settings are left alone."""
    global _users
    if "GLIBC_TUNABLES" in os.environ or any(name.startswith("MALLOC_") for name in os.environ):
        yield
        return
    _users += 1
    _apply(_KEEPING)
    try:
        yield
    finally:
        _users -= 1
        if _libc and not _users:
            _apply(_USUAL)
            _libc.malloc_trim(0)


def _apply(settings: dict[int, int]) -> None:
    for setting in settings.items() if _libc else ():
        _libc.mallopt(*setting)  # type: ignore[union-attr]
