"""What a first benchmark ends with: a classical method's score for scale, and what to try next."""

import logging
from collections.abc import Mapping
from typing import Any

from cassikit.benchmark.results import Row
from cassikit.benchmark.run import bench
from cassikit.methods.selection import method_specs, shipped_weights
from cassikit.runtime.distributed import world_size

logger = logging.getLogger(__name__)

CHOICE = ("method", "framework", "denoiser", "stages", "options", "weights", "cubes", "effort")


def suggest(row: Row, flags: Mapping[str, Any]) -> None:
    """`flags` are the keywords of the benchmark that gave this row."""
    preferred = [spec for spec in method_specs() if spec.preference > 0]
    classical = next((spec for spec in preferred if shipped_weights(spec) is None), None)
    if not row.parameters or classical is None or world_size() > 1:
        return
    scale = bench(classical, **{key: value for key, value in flags.items() if key not in CHOICE}).results[0]
    logger.info(
        "\nFor scale, %s scores %.2f dB on the same scenes. To go on:\n"
        "  cassikit data get cave && cassikit bench --data cave --method %s --out report  # Real scenes\n"
        "  cassikit reconstruct FRAME --mask MASK --out cube.hdr  # A capture of your own\n"
        "  cassikit plugin new mine  # A denoiser of your own",
        *(scale.method, scale.psnr, preferred[0].name),
    )
