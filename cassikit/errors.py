"""The error that a user's mistake raises."""

import difflib
from collections.abc import Iterable

OUT_OF_MEMORY = (
    "There is not enough memory for this. Close other programs, or crop or bin the data. To reconstruct in "
    "less, give --tile 64. To train in less, give --recompute, or a smaller --batch or --patch."
)


class CassiError(ValueError):
    """A mistake that the user can mend. The message names the file or flag, the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> CassiError:
    """The error for a name that is not among the `known` ones, suggesting the nearest."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CassiError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")


def is_out_of_memory(error: BaseException) -> bool:
    """torch reports a failed allocation as a `RuntimeError`, whose text alone tells it from others."""
    signs = ("can't allocate memory", "not enough memory", "out of memory", "bad_alloc")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
