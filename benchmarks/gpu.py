"""Check cassikit on a GPU, time it beside a peer, and train the shipped models further.

    python benchmarks/gpu.py pack --data cave/train --val cave/val --out packed
    python benchmarks/gpu.py test time train --peer ADAPTER:prepare --data packed/train --val packed/val

The parts run in the order given. `--device cpu` rehearses them.

test   runs the tests marked `cuda`.
time   times inference and training with `versus.py`, compiled and not. Without a peer, ours runs alone.
train  trains each model for one leg, from OUT/NAME.safetensors or else from its shipped weights, and leaves
       the result in that file. Nothing else is needed to go on, here or on another machine. Give `--last` for
       the final leg, which lowers the rate. The same command resumes a leg that was cut short.
pack   writes small copies of the scenes to OUT/train and OUT/val, for a machine that is slow to reach.
"""

import argparse
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile

import cassikit as ck
from cassikit.data.catalogue import locate
from cassikit.data.folder import CAVE_WAVELENGTHS, find_scenes
from cassikit.data.scale import on_one_scale
from cassikit.files.atomic import atomic

HERE = Path(__file__).parent
#: The shipped models, and whether each is trained for any camera.
MODELS = {"default": True, "pgdudst": False}
#: A packed value keeps this many of its 16 bits.
BITS = 10


def python(*arguments: object, **environment: str) -> bool:
    """Run Python, and say whether it succeeded."""
    print("\n$ python", *arguments, flush=True)
    return (
        subprocess.run([sys.executable, *map(str, arguments)], env=os.environ | environment).returncode == 0
    )


def test(flags: argparse.Namespace) -> bool:
    tests = ["-m", "pytest", HERE.parent / "tests/test_cuda.py", "-q", "-n0", "-m", "cuda", "-k", flags.k]
    return python(*tests, CASSIKIT_TEST_DEVICE=flags.device)


def time(flags: argparse.Namespace) -> bool:
    def versus(name: str, *more: object) -> bool:
        methods = [f"--method={name}:{variant}" for variant in flags.variants]
        return python(HERE / "versus.py", "--device", flags.device, "--turns", flags.turns, *methods, *more)

    peer = ["--side", flags.sides[0], *(["--peer", flags.peer] if flags.peer else [])]
    weights = ["--checkpoint", flags.checkpoint] if flags.checkpoint else []
    results = [
        versus("default", "--side", flags.sides[1]),
        versus("rdluf-mixs2", "--stages", 9, *peer, *weights),
        versus("rdluf-mixs2", "--stages", 3, "--training", *peer),
    ]
    return all(results)


def train(flags: argparse.Namespace) -> bool:
    for name in flags.models:
        weights = flags.out / f"{name}.safetensors"
        start = weights if weights.exists() else name
        folder = flags.out / f".{name}-{ck.load(start).weights_sha256[:12]}"
        trained = ck.train(
            weights=start,
            out=folder,
            data=flags.data,
            val=flags.val,
            photos=flags.photos if MODELS[name] else None,
            any_camera=MODELS[name],
            recipe="gpu",
            batch=flags.batch,
            patch=flags.patch,
            minutes=flags.minutes,
            hold=not flags.last,
            device=flags.device,
        )
        with atomic(weights) as scratch:
            shutil.copyfile(trained.weights, scratch)
        shutil.rmtree(folder)
        print(f"{weights}: {trained.method.card['validation_psnr']:.2f} dB, {trained.history[-1].step} steps")
    return True


def pack(flags: argparse.Namespace) -> bool:
    for part, source in (("train", flags.data), ("val", flags.val)):
        for scene in on_one_scale(find_scenes(locate(source)[0])):
            levels = np.round(scene.load(CAVE_WAVELENGTHS, flags.bin).clip(0, 1) * (2**BITS - 1))
            pages = np.round(levels * (65535 / (2**BITS - 1))).astype(np.uint16)
            notes = {"axes": "CYX", "wavelengths": CAVE_WAVELENGTHS}
            with atomic(flags.out / part / f"{scene.name}.tif") as scratch:
                tifffile.imwrite(scratch, pages, compression="zlib", predictor=True, metadata=notes)
    print(f"{flags.out}: {sum(path.stat().st_size for path in flags.out.glob('*/*.tif')) / 2**20:.1f} MiB")
    return True


def main() -> None:
    parts = {part.__name__: part for part in (test, time, train, pack)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("-k", default="", help="test: pytest's filter")
    parser.add_argument("--peer", help="time: an adapter of RDLUF-MixS²'s code, as versus.py takes it")
    parser.add_argument("--checkpoint", help="time: the peer's weights, for 9 stages")
    parser.add_argument(
        "--variants", nargs="+", default=["fp32:off", "bf16:on"], help="time: PRECISION:COMPILE"
    )
    parser.add_argument(
        "--sides", nargs=2, type=int, default=[256, 660], help="time: the peer's and default's"
    )
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--data", default="cave/train")
    parser.add_argument("--val", default="cave/val")
    parser.add_argument("--photos", help="train: a folder of photographs, for default")
    parser.add_argument("--out", type=Path, default=Path("gpu-run"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--minutes", type=float, default=3, help="train: for each model, besides compiling")
    parser.add_argument("--batch", type=int, help="train: in place of the recipe's, for less memory")
    parser.add_argument("--patch", type=int, help="train: likewise")
    parser.add_argument("--last", action="store_true")
    parser.add_argument("--bin", type=int, default=2, help="pack: average squares of this side")
    flags = parser.parse_args()

    logging.basicConfig(format="%(message)s")
    logging.getLogger("cassikit").setLevel(logging.INFO)
    ck.keep_freed_memory()
    from cassikit.runtime.device import describe_device, pick_device

    try:
        if flags.parts != ["pack"]:  # Without this check, the tests would pass by being skipped.
            print(describe_device(pick_device(flags.device)))
        failed = [name for name in flags.parts if not parts[name](flags)]
    except ck.CassiError as error:
        sys.exit(str(error))
    sys.exit(f"Failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
