"""Time cassikit beside a peer, in turns, each in a process of its own.

    python benchmarks/versus.py --method gap-tv --peer numpy_gap_tv:prepare
    python benchmarks/versus.py --method rdluf-mixs2 --checkpoint theirs.pth --peer my_adapter:prepare

The peer is a `module:function`, found beside this file or on PYTHONPATH. The function takes a `Work` and
returns a callable that does it once. For inference, that returns the `(B, H, W)` cube. Without a peer,
the first method stands in for it.
"""

import argparse
import multiprocessing
import pkgutil
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Work:
    """One reconstruction, or one training step with Adam, on a scene whose step is 2."""

    mask: np.ndarray
    cube: np.ndarray
    frame: np.ndarray
    training: bool
    method: str
    stages: int | None
    checkpoint: str | None
    device: str
    precision: str = "fp32"
    compile: str = "off"


def cassikit_command(work: Work) -> Callable[[], Any]:
    """Ours, with the allocator set as the commands set it."""
    import cassikit as ck

    ck.keep_freed_memory()
    return cassikit_library(work)


def cassikit_library(work: Work) -> Callable[[], Any]:
    import torch

    import cassikit as ck
    from cassikit.runtime.device import pick_device
    from cassikit.training.batches import Batch
    from cassikit.training.learner import Learner
    from cassikit.training.recipes import Recipe

    device = pick_device(work.device)
    if work.checkpoint:
        method = ck.import_weights(work.checkpoint, work.method, stages=work.stages, trained_for="simulation")
    else:
        method = ck.build(work.method, stages=work.stages)
    operator = ck.SingleDisperser(work.mask, len(work.cube)).to(device)
    frame, cube = (torch.from_numpy(array)[None].to(device) for array in (work.frame, work.cube))
    if work.training:
        learner = Learner(method, Recipe.read("paper"), ck.Runtime(work.device, work.precision, work.compile))
        return lambda: learner.step(Batch(frame, operator, cube), 0, 0)
    runner = ck.Runner(method, work.device, work.precision, work.compile)
    return lambda: runner(frame, operator)[0].numpy()


def serve(name: str, work: Work, pipe: Connection) -> None:
    once = pkgutil.resolve_name(name)(work)
    while pipe.recv():
        start = time.perf_counter()
        result = once()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize(work.device)
        seconds = time.perf_counter() - start
        pipe.send((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer")
    parser.add_argument(
        "--method", action="append", required=True, help="NAME[:PRECISION[:COMPILE]], repeatable"
    )
    parser.add_argument("--stages", type=int)
    parser.add_argument("--checkpoint", help="the peer's weights, imported for the first method's name")
    parser.add_argument("--training", action="store_true")
    parser.add_argument("--library", action="store_true", help="also time it without the allocator settings")
    parser.add_argument("--scene", help="default: a generated one")
    parser.add_argument("--mask", help="default: a generated one")
    parser.add_argument("--side", type=int, default=256, help="of the generated mask")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=3)
    flags = parser.parse_args()

    import torch

    import cassikit as ck
    from cassikit.data.folder import find_scenes
    from cassikit.metrics import psnr

    operator = ck.SingleDisperser(
        ck.read(flags.mask) if flags.mask else ck.generate_mask(flags.side, flags.side)
    )
    if flags.scene:
        scene = find_scenes(flags.scene)[0]
        cube = scene.load(operator.wavelengths, len(ck.read(scene.path)) // operator.scene_shape[0])
    else:
        cube = ck.generate_scene(*operator.scene_shape, operator.wavelengths, 0)
    frame = operator(torch.from_numpy(cube)[None])[0].numpy()
    first = flags.method[0].partition(":")[0]
    base = Work(
        operator.mask.numpy(),
        cube,
        frame,
        flags.training,
        first,
        flags.stages,
        flags.checkpoint,
        flags.device,
    )
    candidates = {flags.peer: (flags.peer, base)} if flags.peer else {}
    for label in flags.method:
        name, *choices = label.split(":")
        checkpoint = flags.checkpoint if name == first else None
        settings = dict(zip(("precision", "compile"), choices, strict=False))
        work = replace(base, method=name, checkpoint=checkpoint, **settings)
        candidates[label] = "versus:cassikit_command", work
    if flags.library:
        candidates[f"{flags.method[0]}, library"] = "versus:cassikit_library", candidates[flags.method[0]][1]

    context, pipes = multiprocessing.get_context("spawn"), {}
    for label, (function, work) in candidates.items():
        pipes[label], far_end = context.Pipe()
        context.Process(target=serve, args=(function, work, far_end), daemon=True).start()
        far_end.close()  # So that a process that dies ends the wait for it.
    turns = {label: [] for label in pipes}
    for _ in range(1 + flags.turns):
        for label, pipe in pipes.items():
            pipe.send(True)
            turns[label].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)

    print(
        "| Code | Cold, s | Warm, s | Speed-up | Peak, GiB | PSNR, dB | Largest difference |\n"
        + "|---" * 7
        + "|"
    )
    peer = next(iter(turns))
    warm = {label: statistics.median(turn[0] for turn in found[1:]) for label, found in turns.items()}
    for label, found in turns.items():
        _, peak, result = found[-1]
        quality = " | "
        if not flags.training:
            difference = np.abs(result - turns[peer][-1][2]).max()
            quality = (
                f"{psnr(torch.from_numpy(result).float(), torch.from_numpy(cube)):.2f} | {difference:.1e}"
            )
        times = f"{found[0][0]:.2f} | {warm[label]:.4f} | {warm[peer] / warm[label]:.1f}×"
        print(f"| {label} | {times} | {peak:.2f} | {quality} |")


if __name__ == "__main__":
    main()
