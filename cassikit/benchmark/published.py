"""Published results, which may stand beside measured ones only where the test is the same."""

import csv
from pathlib import Path

from cassikit.benchmark.results import Protocol, Published
from cassikit.benchmark.workload import Workload
from cassikit.data.catalogue import MASK, get_dataset, matches
from cassikit.operators.wavelengths import FIELD_WAVELENGTHS

#: The `mask_digest` of the field's 256×256 simulation mask.
FIELD_MASK = "5f989ae0f850219d9566055ca9d51d224cceb9ac240eb1de764feb48573e45b6"


def published_rows() -> list[Published]:
    """Means over the ten KAIST scenes."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream))
    return [Published.model_validate({key: value for key, value in row.items() if value}) for row in rows]


def difference(workload: Workload, protocol: Protocol) -> str | None:
    """How a benchmark differs from the published one, as a clause; else `None`."""
    digests = [digest for file, digest in get_dataset("kaist").files().items() if file != MASK]
    if len(workload.scenes) != len(digests) or not all(
        matches(scene.path, digest) for scene, digest in zip(workload.scenes, digests, strict=True)
    ):
        return "these are not the ten KAIST scenes"
    if protocol.bin != 1 or any(scene.mask_sha256 != FIELD_MASK for scene in protocol.scenes):
        return "this is not the field's mask at full size"
    if (protocol.step, protocol.direction, tuple(protocol.wavelengths)) != (2, "right", FIELD_WAVELENGTHS):
        return "this camera does not have the field's 28 bands and step 2"
    return "these frames have noise" if protocol.noise else None
