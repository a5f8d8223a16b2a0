"""Input past a limit is refused before it takes any memory."""

import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np, psutil, torch, cassikit as ck

ck.get_registry()
with open("huge.npy", "wb") as stream:
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(stream, header)
attempts = [
    lambda: ck.SingleDisperser(torch.ones(8, 8), bands=10**9),
    lambda: ck.SingleDisperser(torch.ones(8, 8), step=1e9),
    lambda: ck.SingleDisperser(torch.ones(4000, 4000), bands=1000),
    lambda: ck.generate_mask(10**6, 10**6),
    lambda: ck.build("default", stages=10**9),
    lambda: ck.build("pgdudst", bands=10**6),
    lambda: ck.build("default", options={"framework.width": 10**6}),
    lambda: ck.read("huge.npy"),
    lambda: ck.reconstruct(np.ones((8, 62)), np.ones((8, 8)), bands=10**9),
    lambda: ck.train("default", out="run", patch=10**6),
]
ck.train, ck.reconstruct  # Their imports come before the cap.
cap = psutil.Process().memory_info().vms + 2**31
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for attempt in attempts:
    try:
        attempt()
    except ck.CassiError:
        print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_refusals_need_little_memory(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["refused"] * 10, done.stderr
