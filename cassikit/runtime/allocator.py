"""Keeping freed memory in the process."""

import ctypes
import os
import platform

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors' memory, in place of returning it and faulting it in again.

    If torch has made no tensor yet, it also gets huge pages for large ones. Both affect the whole
    process, so the commands call this and the library never does. It does nothing on other C libraries.
    """
    if platform.libc_ver()[0] == "glibc":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MXFAST, 0)  # Scraps left by aligning would keep freed blocks from joining up.
        libc.mallopt(_M_MMAP_THRESHOLD, 2**29)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
