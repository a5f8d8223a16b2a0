"""End-to-end networks: λ-Net, TSA-Net, HDNet, MST, MST++ and CST."""

from pathlib import Path

import cassikit as ck
from cassikit_endtoend import cst, hdnet, lambda_net, mst, tsa_net

_NETWORKS = {
    "lambda-net": (lambda_net.LambdaNet, lambda_net.IMPORTER),
    "tsa-net": (tsa_net.TSANet, tsa_net.IMPORTER),
    "hdnet": (hdnet.HDNet, hdnet.IMPORTER),
    "mst": (mst.MST, mst.IMPORTER),
    "mst++": (mst.MSTPlusPlus, mst.PLUS_IMPORTER),
    "cst": (cst.CST, cst.IMPORTER),
}


@ck.hookimpl
def cassikit_networks() -> ck.Factories:
    return {name: network for name, (network, _) in _NETWORKS.items()}


@ck.hookimpl
def cassikit_importers() -> dict[str, ck.Importer]:
    return {name: importer for name, (_, importer) in _NETWORKS.items()}


@ck.hookimpl
def cassikit_methods() -> dict[str, Path]:
    return ck.files_by_name(Path(__file__).parent / "specs", ".toml")
