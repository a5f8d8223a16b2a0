import platform
import subprocess
import sys

import pytest

SCRIPT = """
import psutil
from cassikit.runtime.allocator import reusing_memory

def kept():
    bytearray(b"x") * 2**27
    print(psutil.Process().memory_info().rss > 2**27)

kept()
with reusing_memory():
    with reusing_memory():
        pass
    kept()
kept()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_within_the_block_alone():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", "True", "False"]
