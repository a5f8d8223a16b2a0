"""ENVI cubes: a text header beside a file of raw values."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.stored import Stored, check_claimed_size, times
from cassikit.files.wavelengths import in_nanometres

DATA_SUFFIXES = (".img", ".raw", ".dat", ".bsq", ".bil", ".bip", ".bin", "")
# The order in which each interleave stores rows (0), columns (1) and bands (2).
_ORDERS = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}


def header_of(data: Path) -> Path | None:
    """The header that describes a data file, if there is one."""
    headers = _beside(data, [f"{data.name}.hdr", f"{data.stem}.hdr"])
    return headers[0] if headers else None


def data_of(header: Path) -> list[Path]:
    """The files that a header might describe."""
    return _beside(header, [header.stem + suffix for suffix in DATA_SUFFIXES])


def read_envi(header: Path, data: Path | None = None) -> Stored:
    from spectral.io import envi

    with warnings.catch_warnings(action="ignore"):  # It warns of upper-case keys, which it handles.
        fields = envi.read_envi_header(str(header))
    for key in ("lines", "samples", "bands", "data type", "interleave"):
        if key not in fields:
            raise CassiError(f"{header} has no '{key} = ...' line. Add it, or export the cube again.")
    shape = [int(fields[key]) for key in ("lines", "samples", "bands")]
    check_claimed_size(shape, header)
    if data is None:
        found = data_of(header)
        if len(found) != 1:
            raise CassiError(
                f"{header} needs one data file beside it, such as {header.stem}.img, but has "
                f"{' and '.join(file.name for file in found) or 'none'}. Give the data file's own path."
            )
        data = found[0]
    dtype = np.dtype(envi.envi_to_dtype[fields["data type"]])
    dtype = dtype.newbyteorder(">" if int(fields.get("byte order", 0)) else "<")
    offset, count = int(fields.get("header offset", 0)), int(np.prod(shape))
    if data.stat().st_size < offset + count * dtype.itemsize:
        raise CassiError(
            f"{data} is cut short: {times(shape)} values need {offset + count * dtype.itemsize} bytes, and "
            f"it has {data.stat().st_size}. Copy it again, or correct {header.name}."
        )
    order = _ORDERS[fields["interleave"].lower()]
    values = np.fromfile(data, dtype, count, offset=offset).reshape([shape[axis] for axis in order])
    if (factor := float(fields.get("reflectance scale factor", 1))) != 1:
        values = np.divide(values, factor, dtype=np.float32)
    listed = [float(text) for text in fields.get("wavelength", []) if text]
    wavelengths = in_nanometres(listed) if len(listed) == shape[2] else None
    return Stored(values.transpose(np.argsort(order)), wavelengths, labelled=True)


def write_envi(header: Path, values: NDArray[Any], wavelengths: Sequence[float] | None) -> None:
    """Write float32 band by band, with the data in a `.img` file beside the header."""
    from spectral.io import envi

    cube = np.atleast_3d(values)
    fields: dict[str, Any] = dict(zip(("lines", "samples", "bands"), cube.shape, strict=True))
    fields |= {"header offset": 0, "data type": 4, "interleave": "bsq", "byte order": 0}
    if wavelengths is not None:
        fields |= {"wavelength units": "nm", "wavelength": list(wavelengths)}
    envi.write_envi_header(str(header), fields)
    with header.with_suffix(DATA_SUFFIXES[0]).open("wb") as stream:
        for band in np.moveaxis(cube, 2, 0):
            stream.write(np.ascontiguousarray(band, "<f4").data)


def _beside(file: Path, names: Sequence[str]) -> list[Path]:
    """The files of the same folder that have one of these names, in either case."""
    wanted = {name.lower() for name in names}
    found = file.parent.iterdir() if file.parent.is_dir() else ()
    return sorted(other for other in found if other.name.lower() in wanted and other.is_file())
