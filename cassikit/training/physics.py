"""Frames as real rigs give them, which the camera that a method is told of explains only in part."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cassikit.layers.sequential import is_side
from cassikit.operators.base import Operator
from cassikit.operators.noise import Noise
from cassikit.operators.single import SingleDisperser
from cassikit.operators.stack import Stack

Measured = tuple[Tensor, Operator, Tensor]


def with_real_optics(
    rng: np.random.Generator, cubes: Tensor, camera: Operator, rough: bool = False
) -> Measured:
    """The frames, the camera as a calibration would find it, and the cubes as the optics show them.

    The optics blur the scene and the mask together, so the truth is the blurred scene. `rough` optics also
    throw some of each band's light into a halo, and their mask is known less well.
    """
    cameras = list(camera.cameras) if isinstance(camera, Stack) else [camera]
    wrap = isinstance(cameras[0], SingleDisperser) and cameras[0].prism.wrap
    spot = _gaussian(rng.uniform(0.35, 0.9) if rng.random() < 0.7 else 0.1)
    frames, found, side_error = [], [], (_misalignment(rng), _misalignment(rng))
    core, halo = cubes, _gaussian(rng.uniform(1.2, 3)) if rough else None
    if halo is not None:
        shares = _halo_shares(rng, camera.bands)
        core = cubes * per_band(1 - shares, cubes)
        found_halo = shares.mean() * rng.uniform(0.6, 1.3) * (rng.random() < 0.6)
    for each in cameras:
        whole = each.replace(valid=None)
        frame, band = whole(core), _gaussian(0.1)
        if halo is not None:
            frame = frame + _blurred(whole(cubes - core), halo, halo, wrap)
        if isinstance(whole, SingleDisperser):
            frame = frame + _beside_the_bands(rng, core, whole, wrap)
            band = _gaussian(0.37 * whole.step + 0.05)  # A prism spreads light evenly between the bands.
        along = np.convolve(spot, band)
        frames.append(_blurred(frame, spot, along, wrap))
        along = along if rng.random() < 0.6 else spot
        down, right = (np.convolve(taps, _misalignment(rng, 2 if rough else 1)) for taps in (spot, along))
        mask = _blurred(each.plain_masks, down, right, wrap)
        if halo is not None and not is_side(each):  # The mask's image has noise of its own.
            mask = (mask + torch.randn_like(mask) * 10 ** rng.uniform(-2.3, -1.1)).clamp_min(0)
            mask = mask.lerp(_blurred(mask, halo, halo, wrap), float(found_halo))
        found.append(each.replace(mask=mask))
        if is_side(each):  # Its curve, its exposure and its place are only fitted.
            frame = frames[-1] + each(cubes * per_band(rng.normal(0, 0.005, each.bands), cubes))
            frames[-1] = _blurred(frame * rng.normal(1, 0.012), *side_error, wrap)
    truth = _blurred(
        cubes if halo is None else core + _blurred(cubes - core, halo, halo, wrap), spot, spot, wrap
    )
    if isinstance(camera, Stack):
        return camera.join(frames), Stack(*found, valid=camera.valid), truth
    return frames[0], found[0], truth


def with_noise(rng: np.random.Generator, frames: Tensor, camera: Operator) -> Tensor:
    """Shot noise, and often read noise and what a dark frame leaves. It comes from torch's generator."""
    parts = camera.split(frames) if isinstance(camera, Stack) else [(frames, camera)]
    bits, noisy = rng.uniform(8, 14.5), []
    for frame, _ in parts:
        level, frame = frame.mean().abs(), Noise("shot", bits)(frame)
        if rng.random() < 0.5:
            frame = frame + torch.randn_like(frame) * (level * 10 ** rng.uniform(-2.8, -1.3))
        if rng.random() < 0.3:
            rows = torch.randn_like(frame[..., :1]) * rng.uniform(0, 0.005)
            columns = torch.randn_like(frame[..., :1, :]) * rng.uniform(0, 0.008)
            frame = frame + level * (rows + columns + rng.normal(0, 0.007))
        noisy.append(frame)
    return camera.join(noisy) if isinstance(camera, Stack) else noisy[0]


def _beside_the_bands(rng: np.random.Generator, cubes: Tensor, camera: SingleDisperser, wrap: bool) -> Tensor:
    """The change to a frame, to first order, where each band's light lands a little off its place.

    A tilted prism moves it across the dispersion, and a spectrum that is finer than the bands along it.
    """
    position = np.linspace(-1, 1, camera.bands)
    down = position * rng.normal(0, 0.08)
    right = position * rng.normal(0, 0.05) + rng.normal(0, 0.07 * camera.step * rng.random(), camera.bands)
    slope, same = np.array([-0.5, 0, 0.5]), np.ones(1)
    tilted, moved = (camera(cubes * per_band(shifts, cubes)) for shifts in (down, right))
    return _blurred(tilted, slope, same, wrap) + _blurred(moved, same, slope, wrap)


def _halo_shares(rng: np.random.Generator, bands: int) -> np.ndarray:
    """The share of each band's light that misses the spot. It grows away from the band that is in focus."""
    defocus = np.abs(np.linspace(0, 1, bands) - rng.random())
    return (rng.uniform(0, 0.25) + rng.uniform(0, 0.7) * defocus).clip(max=0.6)


def per_band(values: np.ndarray, like: Tensor) -> Tensor:
    return _sent(values, like)[:, None, None]


def _sent(values: np.ndarray, like: Tensor) -> Tensor:
    return torch.from_numpy(values).to(like.dtype).to(like.device, non_blocking=True)


def _gaussian(sigma: float) -> np.ndarray:
    radius = math.floor(2.5 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return taps / taps.sum()


def _misalignment(rng: np.random.Generator, size: float = 1) -> np.ndarray:
    """Taps that move an image and change its sharpness a little, as any real calibration does."""
    spread, shift = rng.normal(0, 0.035 * size), rng.normal(0, 0.05 * size)
    return np.array([spread - shift / 2, 1 - 2 * spread, spread + shift / 2])


def _blurred(images: Tensor, down: np.ndarray, right: np.ndarray, wrap: bool) -> Tensor:
    """Filter the last two axes. Edges repeat, or with `wrap` the columns wrap round."""
    planes = images.flatten(0, -3)[None]
    planes = F.pad(planes, (0, 0, len(down) // 2, len(down) // 2), "replicate")
    width = planes.shape[3]
    columns = torch.arange(-(len(right) // 2), width + len(right) // 2, device=planes.device)
    planes = planes[..., columns % width if wrap else columns.clamp(0, width - 1)]
    for taps in (down[:, None], right[None]):
        kernel = _sent(taps, planes).expand(planes.shape[1], 1, -1, -1)
        planes = F.conv2d(planes, kernel, groups=len(kernel))
    return planes.view_as(images)
