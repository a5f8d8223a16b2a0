"""Keeping freed memory in the process."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors' memory, in place of returning it and faulting it in again.

    It affects the whole process, so the commands call it and the library never does. It does nothing
    on other C libraries.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**29)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
