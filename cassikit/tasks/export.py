"""`export`: a method and one camera as an ONNX model."""

import logging
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cassikit import __version__, kernels
from cassikit.camera.capture import cut_out
from cassikit.camera.geometry import Wavelengths
from cassikit.camera.model import Camera
from cassikit.camera.options import CameraOptions
from cassikit.camera.sensor import SLACK
from cassikit.data.generated import generate_scene
from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.sources import Source
from cassikit.methods.method import Method
from cassikit.methods.selection import Name, Selection
from cassikit.methods.spec import Spec
from cassikit.plugin.constructors import Factory
from cassikit.runtime.state import evaluating

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
#: The largest difference from cassikit's own cube, as a share of its peak, that a written model may have.
TOLERANCE = 1e-3


class _Fixed(nn.Module):
    """From a raw frame in any units to its cube, with the sensor's corrections that the camera holds."""

    gain: Tensor
    offset: Tensor

    def __init__(self, method: Method, camera: Camera) -> None:
        super().__init__()
        sensor, self.origin = camera.sensor, camera.sensor.origin or (0, 0)
        shape = sensor.expose(np.zeros(camera.frame_shape, np.float32)).shape
        working = cut_out(sensor.working(shape), camera, "The sensor")
        self.method, self.operator = method, camera.operator(valid=None if working.all() else working)
        for name, image in (("gain", sensor.gain), ("offset", sensor.offset)):
            self.register_buffer(name, torch.tensor(image))

    def forward(self, frame: Tensor) -> Tensor:
        (top, left), (rows, columns) = self.origin, self.operator.frame_shape
        frame = F.pad((frame - self.offset) / self.gain, (SLACK,) * 4)
        frame = frame[:, top + SLACK : top + SLACK + rows, left + SLACK : left + SLACK + columns]
        return self.method(frame, self.operator, self.method.level(frame, self.operator))


def export(
    method: Name | Spec | Method | None = None,
    *,
    out: Name,
    framework: str | Factory | None = None,
    denoiser: str | Factory | None = None,
    stages: int | None = None,
    options: Mapping[str, Any] | None = None,
    weights: Name | None = None,
    mask: Source | None = None,
    camera: Name | Camera | None = None,
    bands: int | None = None,
    step: float | None = None,
    direction: str | None = None,
    wavelengths: Wavelengths | None = None,
) -> Path:
    """Write a method, for one camera, as an ONNX model.

    The model takes `frame`, a raw `(1, rows, columns)` image, and gives `cube`, `(1, B, H, W)`, in the same
    units. It is kept only if onnxruntime gives cassikit's own cube for a generated scene.

    Args:
        method: a registered name, a spec, or what `load` returned. By default, the best that fits the camera.
        out: the `.onnx` file.
        framework: a registered framework or a class, in place of `method`.
        denoiser: a registered denoiser or a class, to go in that framework.
        stages: the stage count. By default that of the shipped weights, or the framework's own.
        options: spec fields to override, as `--set` does.
        weights: registered weights, a weights file or a run's folder. They carry their own spec.
        mask: a file or array: `(H, W)`, `(H, W, B)` if it differs per band, or the field's shifted cube.
        camera: a `camera.toml` or a `Camera`, in place of the mask and the four arguments below.
        bands: the band count. By default that of the mask or the wavelengths, or else 28.
        step: the shift from one band to the next, in pixels. By default 2.
        direction: the way that longer wavelengths move: `right` (the default), `left`, `down` or `up`.
        wavelengths: a list in nm, a file that holds one, or `"FIRST:LAST"`.

    Returns:
        The path of the model.

    Raises:
        CassiError: if ONNX cannot express the method, or gives another cube.
    """
    # onnxruntime would report to Microsoft. It reads this when it is imported, which the exporter may do.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise CassiError(f"export needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    made = CameraOptions(mask, camera, bands, step, direction, wavelengths).make()
    operator = made.operator()
    check_suffix(out, ".onnx")
    method = Selection(method, framework, denoiser, stages, options or {}, weights).load_for(operator)
    if made.sensor.dark is None and made.sensor.black_level is None:
        logger.warning(
            "The model cannot find a frame's black level. Subtract any first, or put it in the camera."
        )
    model, sensor = _Fixed(method, made), replace(made.sensor, saturation=None)
    # As bright as the sensor's offset, so that the scene is not lost in rounding beside it.
    scenes = (generate_scene(*operator.scene_shape, operator.wavelengths, seed) for seed in (0, 1))
    frames = (operator(torch.from_numpy(scene)[None])[0] * max(1, sensor.offset.max()) for scene in scenes)
    traced_on, checked_on = (torch.from_numpy(sensor.expose(frame.numpy()))[None] for frame in frames)
    logger.info("Exporting %s for frames of %d×%d.", method.name, *traced_on.shape[1:])
    with claim([Output(Path(out), named=True)], made.files), evaluating(model), atomic(out) as scratch:
        with torch.no_grad():
            expected = model(checked_on)
        try:
            content = _convert(model, traced_on)
            difference = float((_run(content, checked_on) - expected).abs().max() / expected.abs().max())
        except Exception as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # The exporter wraps it.
                raise KeyboardInterrupt from None
            cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
            raise CassiError(f"ONNX cannot express {method.name}: {cause}. Export another method.") from error
        if not difference <= TOLERANCE:
            raise CassiError(
                f"In onnxruntime, {method.name} is off by {difference:.1e} of the cube's peak, so {out} was "
                "not written. Export another method."
            )
        scratch.write_bytes(content)
    logger.info("onnxruntime gives the same cube to %.0e of its peak.", difference)
    return Path(out)


def _convert(model: _Fixed, frame: Tensor) -> bytes:
    import onnx_ir
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, ShapeInferencePass

    from cassikit.interop.onnx import TRANSLATIONS

    # The exporter's optimiser takes minutes on a hundred stages, and runtimes have their own.
    with torch.no_grad(), kernels.disabled(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            model,
            (frame,),
            input_names=["frame"],
            output_names=["cube"],
            optimize=False,
            verbose=False,
            custom_translation_table=TRANSLATIONS,
        )
    assert program is not None
    # onnxruntime warns of every CastLike that it cannot fold.
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(program.model)
    for node in program.model.graph:
        if node.op_type == "CastLike" and (like := node.inputs[1]) and like.dtype:
            node.op_type = "Cast"
            node.attributes["to"] = onnx_ir.AttrInt64("to", like.dtype)
            node.resize_inputs(1)
    # Nodes carry the stack traces that made them, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    notes = {
        "format": str(FORMAT_VERSION),
        "version": __version__,
        "spec": model.method.spec.model_dump_json(exclude_none=True),
        "wavelengths": str(list(model.operator.wavelengths)),
    }
    program.model.metadata_props.update({f"cassikit.{key}": value for key, value in notes.items()})
    return program.model_proto.SerializeToString()


def _run(content: bytes, frame: Tensor) -> Tensor:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {"frame": frame.numpy()})[0])
