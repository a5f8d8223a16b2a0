"""Time every feature through the Python API and the command line, each in a fresh process.

    python benchmarks/speed.py                       # everything
    python benchmarks/speed.py --size 660x660x28 --feature reconstruct:default --via api

Cold is the first call, after `import torch`. Warm is the best of the later ones. A command's time is its
whole process. The share is the method's multiply-adds per warm second, over the rate of a plain 3×3
convolution on this machine. `versus.py` times a peer beside ours.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIZES = ("64x64x28", "256x256x28", "660x660x28", "2048x2048x28", "203x311x17")
#: Each feature, and the most pixels at which it is timed.
FEATURES = {
    "simulate": 2048**2,
    "reconstruct:default": 2048**2,
    "reconstruct:gap-tv": 2048**2,
    "reconstruct:pgdudst": 2048**2,
    "calibrate": 660**2,
    "mask": 2048**2,
    "view": 2048**2,
    "bench:default": 660**2,
    "train:default": 256**2,
    "compare": 256**2,
    "export:default": 64**2,
}
#: Commands that read no scene.
SMALL_COMMANDS = (["--help"], ["list"], ["plugin", "new", "timed"], ["plugin", "check", "tv"])
TRAINING_STEPS = 10
FUNCTIONS = {"mask": "camera_from_laser"}
LASER_WAVELENGTH = 532


def arguments(feature: str, bands: int) -> tuple[str, list[str], dict[str, Any]]:
    """A feature's function or command, its inputs, and its keywords or flags."""
    name, _, method = feature.partition(":")
    camera = {"mask": "mask.npy", "bands": bands} | ({"method": method} if method else {})
    return name, *{
        "simulate": (["scenes/cube.npy"], camera | {"out": "out.npy"}),
        "reconstruct": (["frame.npy"], camera | {"out": "out.npy"}),
        "calibrate": (["frame.npy"], camera | {"out": "out.toml"}),
        "mask": (["laser.npy"], {"laser-wavelength": LASER_WAVELENGTH, "bands": bands, "out": "out.toml"}),
        "compare": (["experiment.toml"], {"out": f"run-{time.time_ns()}"}),
        "view": (["scenes/cube.npy"], {"out": "out.html"}),
        "bench": ([], camera | {"data": "scenes"}),
        "train": ([], camera | {"data": "scenes", "steps": TRAINING_STEPS, "out": f"run-{time.time_ns()}"}),
        "export": ([], camera | {"out": "out.onnx"}),
    }[name]


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def prepare(height: int, width: int, bands: int) -> None:
    import numpy as np

    import cassikit as ck
    from cassikit.operators.wavelengths import default_wavelengths

    tile = ck.generate_scene(min(height, 660), min(width, 660), default_wavelengths(bands), seed=7)
    cube = np.pad(tile, ((0, 0), (0, height - tile.shape[1]), (0, width - tile.shape[2])), "symmetric")
    ck.write("scenes/cube.npy", cube.transpose(1, 2, 0))
    ck.write("mask.npy", ck.generate_mask(height, width, seed=7))
    ck.write("laser.npy", np.pad(ck.read("mask.npy"), 2 * bands))
    ck.simulate("scenes/cube.npy", "mask.npy", bands=bands, out="frame.npy")
    Path("experiment.toml").write_text(
        f'steps = {TRAINING_STEPS}\nbands = {bands}\ntest = "scenes"\nmethods = ["default", "gap-tv"]\n'
    )


def through_api(feature: str, bands: int) -> dict[str, float]:
    import torch  # noqa: F401

    import cassikit as ck

    def call() -> None:
        name, inputs, keywords = arguments(feature, bands)
        inputs += [keywords.pop("laser-wavelength")] if name == "mask" else []
        getattr(ck, FUNCTIONS.get(name, name))(*inputs, **keywords)

    cold = seconds_of(call)
    return {"cold": cold, "warm": min(seconds_of(call) for _ in range(3 if cold < 5 else 1))}


def gmacs_per_pixel(method: str, bands: int) -> float:
    import cassikit as ck

    return ck.bench(method, mask=ck.generate_mask(64, 64), bands=bands, scenes=1).results[0].gmacs / 64**2


def convolution_rate() -> float:
    import torch

    image = torch.rand(1, 64, 128, 128).contiguous(memory_format=torch.channels_last)
    layer = torch.nn.Conv2d(64, 64, 3, padding=1).to(memory_format=torch.channels_last).requires_grad_(False)
    return layer.weight.numel() * 128**2 / 1e9 / min(seconds_of(lambda: layer(image)) for _ in range(30))


def run(command: list[str], folder: str) -> tuple[float, float, str]:
    """The seconds, the peak GiB and the output of a process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        process = subprocess.Popen([sys.executable, *command], cwd=folder, stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        messages.seek(0)
        if status:
            sys.exit(f"{command} failed:\n{messages.read()}")
        return seconds, usage.ru_maxrss / 2**20, output.read()


def in_child(function: Callable[..., Any], folder: str, *values: Any) -> tuple[Any, float]:
    """A function's result and peak GiB, from a fresh process."""
    _, peak, output = run(
        [str(Path(__file__).resolve()), "--call", json.dumps([function.__name__, *values])], folder
    )
    return json.loads(output.splitlines()[-1]), peak


def time_size(size: str, features: list[str], vias: list[str], rate: float) -> None:
    height, width, bands = map(int, size.split("x"))
    with tempfile.TemporaryDirectory() as folder:
        in_child(prepare, folder, height, width, bands)
        for feature in features:
            name, inputs, keywords = arguments(feature, bands)
            if keywords.get("method") == "pgdudst" and bands != 28:
                continue
            api, command = " | | | ", " | "
            if "api" in vias:
                times, peak = in_child(through_api, folder, feature, bands)
                share = ""
                if name == "reconstruct" and keywords["method"] != "gap-tv":
                    gmacs = in_child(gmacs_per_pixel, folder, keywords["method"], bands)[0] * height * width
                    share = f"{gmacs / times['warm'] / rate:.0%}"
                api = f"{times['cold']:.2f} | {times['warm']:.2f} | {peak:.2f} | {share}"
            if "cli" in vias:
                flags = [word for key, value in keywords.items() for word in (f"--{key}", str(value))]
                seconds, peak, _ = run(["-m", "cassikit", name, *inputs, *flags], folder)
                command = f"{seconds:.2f} | {peak:.2f}"
            print(f"| {feature} | {size} | {api} | {command} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", action="append", help="HEIGHTxWIDTHxBANDS; repeatable")
    parser.add_argument("--feature", action="append", help=f"repeatable, from: {', '.join(FEATURES)}")
    parser.add_argument("--via", action="append", choices=["api", "cli"])
    parser.add_argument("--data", metavar="NAME", help="also time `data get`, which fetches what is missing")
    parser.add_argument(
        "--checkpoint", nargs=2, metavar=("FILE", "METHOD"), help="also time `weights import`"
    )
    parser.add_argument("--call", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.call:
        name, *values = json.loads(flags.call)
        print(json.dumps(globals()[name](*values)))
        return

    with tempfile.TemporaryDirectory() as folder:
        rate = in_child(convolution_rate, folder)[0]
        print(f"3×3 convolution: {rate:.0f} GMAC/s")
        print(f"import torch: {run(['-c', 'import torch'], folder)[0]:.2f} s")
        commands = [] if flags.feature else list(SMALL_COMMANDS)
        if flags.data:
            commands.append(["data", "get", flags.data])
        if flags.checkpoint:
            file, method = str(Path(flags.checkpoint[0]).resolve()), flags.checkpoint[1]
            commands.append(["weights", "import", file, "--method", method, "--out", "out.safetensors"])
        for command in commands:
            print(f"cassikit {' '.join(command[:2])}: {run(['-m', 'cassikit', *command], folder)[0]:.2f} s")
    print("\n| Feature | Size | API cold, s | API warm, s | Peak, GiB | Share | Command, s | Peak, GiB |")
    print("|---" * 8 + "|")
    for size in flags.size or SIZES:
        height, width, _ = map(int, size.split("x"))
        features = flags.feature or [name for name, most in FEATURES.items() if height * width <= most]
        time_size(size, features, flags.via or ["api", "cli"], rate)


if __name__ == "__main__":
    main()
