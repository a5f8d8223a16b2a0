"""ENVI cubes: a text header beside a file of raw values."""

import logging
import math
import re
import tempfile
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cassikit.errors import CassiError
from cassikit.files.stored import PROVENANCE, Stored, check_claimed_size, times
from cassikit.files.units import physical
from cassikit.files.wavelengths import from_band_names, stated_wavelengths

logger = logging.getLogger(__name__)

DATA_SUFFIXES = (".img", ".raw", ".dat", ".bsq", ".bil", ".bip", ".bin", "")
_OURS = "Written by cassikit, with its data in the .img file."
# What each field that lays out the data file must be, and the remedy if it is not.
_LAYOUT = {
    "lines": (r"[1-9]\d*", "Give the number of rows."),
    "samples": (r"[1-9]\d*", "Give the number of columns."),
    "bands": (r"[1-9]\d*", "Give the number of bands."),
    "data type": (r"[1-5]|1[2-5]", "Export real numbers, not complex ones: types 1 to 5 or 12 to 15."),
    "interleave": (r"bsq|bil|bip", "Give bsq, bil or bip."),
    "byte order": (r"[01]", "Give 0 or 1."),
    "header offset": (r"\d+", "Give a number of bytes."),
    "file type": (r"(?!.*(library|meta|virtual|tiff|hdf)).*", "Export it as ENVI Standard."),
    "file compression": (r"0", "Unpack the data file with gzip, and remove that line."),
    "major frame offsets": (r"[0, ]*", "Export it without bytes between its frames."),
    "minor frame offsets": (r"[0, ]*", "Export it without bytes between its frames."),
    "read procedures": (r"", "Export it as ENVI Standard."),
}


def header_of(data: Path) -> Path | None:
    """The header that describes a data file, if there is one."""
    headers = _beside(data, [f"{data.name}.hdr", f"{data.stem}.hdr"])
    return headers[0] if headers else None


def data_of(header: Path) -> list[Path]:
    """The files that a header might describe."""
    return _beside(header, [header.stem + suffix for suffix in DATA_SUFFIXES])


def read_envi(header: Path, data: Path | None = None) -> Stored:
    from spectral.io import envi

    fields = _read_header(header)
    layout = envi.gen_params({"byte order": 0} | fields)
    shape, itemsize = (layout.nrows, layout.ncols, layout.nbands), np.dtype(layout.dtype).itemsize
    check_claimed_size(shape, header)
    if "byte order" not in fields and itemsize > 1:
        logger.warning("%s has no 'byte order', so it is taken to be little-endian.", header)
    if data is None:
        found = data_of(header)
        if fields.get("description") == _OURS:
            found = [file for file in found if file.suffix == DATA_SUFFIXES[0]]
        if len(found) != 1:
            raise CassiError(
                f"{header} needs one data file beside it, such as {header.stem}.img, but has "
                f"{' and '.join(file.name for file in found) or 'none'}. Give the data file's own path."
            )
        data = found[0]
    _check_length(data, header, shape, itemsize, layout.offset)
    layout.filename = str(data)
    reader = {"bsq": envi.BsqFile, "bil": envi.BilFile, "bip": envi.BipFile}[fields["interleave"].lower()]
    image = reader(layout)
    if not image.using_memmap:
        raise MemoryError(f"No room to map {data}")
    values = np.array(image.open_memmap())

    # A header may calibrate its counts to both radiance and reflectance. ENVI applies one or the other.
    kind = "data" if fields.keys() & {"data gain values", "data offset values"} else "data reflectance"
    names = f"{kind} gain values", f"{kind} offset values", "data ignore value"
    gain, offset, no_data = ((name, fields.get(name)) for name in names)
    values = physical(values, header, gain, offset, no_data)
    if (factor := float(fields.get("reflectance scale factor", 1))) not in (0, 1):
        values = np.divide(values, factor, dtype=np.float32)
    if "wavelength" in fields:
        wavelengths = stated_wavelengths(
            fields["wavelength"], fields.get("wavelength units"), shape[2], header
        )
    else:
        wavelengths = from_band_names(fields.get("band names", []), shape[2])
    bad = [band for band, good in enumerate(fields.get("bbl", [])[: shape[2]]) if float(good) == 0]
    if bad:
        logger.warning("%s marks %d of its %d bands as bad, in 'bbl'.", header, len(bad), shape[2])
    return Stored(values, wavelengths, labelled=True, bad_bands=tuple(bad))


def envi_provenance(header: Path) -> str:
    """The JSON that `write_envi` was given."""
    return f"{{{_read_header(header).get(PROVENANCE, '')}}}"


def _read_header(header: Path) -> dict[str, Any]:
    from spectral.io import envi

    text = header.read_text(encoding="utf-8-sig", errors="replace")
    # `spectral` takes only a path, and reads it in the locale's encoding. It warns of upper-case keys.
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plain = Path(folder, "ascii.hdr")
        plain.write_text(unicodedata.normalize("NFKC", text).lstrip(), encoding="ascii", errors="replace")
        parsed = envi.read_envi_header(str(plain))
    fields = {}
    for key, value in parsed.items():
        # Many programs end a list with a comma.
        if value := value[:-1] if isinstance(value, list) and not value[-1] else value:
            fields[" ".join(key.replace("_", " ").split())] = value
    for key in ("lines", "samples", "bands", "data type", "interleave"):
        if key not in fields:
            raise CassiError(f"{header} has no '{key} = ...' line. Add it, or export the cube again.")
    for key, (pattern, remedy) in _LAYOUT.items():
        value = ", ".join(np.atleast_1d(fields.get(key, [])))
        if value and not re.fullmatch(pattern, value.lower()):
            raise CassiError(f"{header} has '{key} = {value}', which cassikit does not read. {remedy}")
    return fields


def _check_length(data: Path, header: Path, shape: Sequence[int], itemsize: int, offset: int) -> None:
    length, needed = data.stat().st_size, offset + math.prod(shape) * itemsize
    sizes = f"{times(shape)} values need {needed} bytes, and it has {length}"
    if length < needed:
        raise CassiError(f"{data} is cut short: {sizes}. Copy it again, or correct {header.name}.")
    # Room for one more row, column or band is no mere padding.
    if length - needed >= math.prod(shape) * itemsize // max(shape):
        raise CassiError(
            f"{data} is longer than its header says: {sizes}. Correct the 'data type', 'samples', 'lines', "
            f"'bands' or 'header offset' in {header.name}."
        )
    if length > needed:
        logger.warning("%s: %s. The last are left out; check the 'header offset'.", data, sizes)


def write_envi(
    header: Path, values: NDArray[Any], wavelengths: Sequence[float] | None, provenance: str
) -> None:
    """Write float32 band by band, with the data in a `.img` file beside the header."""
    from spectral.io import envi

    cube = np.atleast_3d(values)
    fields: dict[str, Any] = dict(zip(("lines", "samples", "bands"), cube.shape, strict=True))
    fields |= {"description": _OURS, "header offset": 0, "data type": 4, "interleave": "bsq", "byte order": 0}
    if wavelengths is not None:
        fields |= {"wavelength units": "nm", "wavelength": list(wavelengths)}
    if provenance:  # Braces mark a list in a header, so the JSON goes without any.
        fields[PROVENANCE] = provenance[1:-1].replace("{", r"\u007b").replace("}", r"\u007d")
    envi.write_envi_header(str(header), fields)
    with header.with_suffix(DATA_SUFFIXES[0]).open("wb") as stream:
        for band in np.moveaxis(cube, 2, 0):
            stream.write(np.ascontiguousarray(band, "<f4").data)


def _beside(file: Path, names: Sequence[str]) -> list[Path]:
    """The files of the same folder that have one of these names, in either case."""
    wanted = {name.lower() for name in names}
    found = file.parent.iterdir() if file.parent.is_dir() else ()
    return sorted(other for other in found if other.name.lower() in wanted and other.is_file())
