"""The error that a user's mistake raises."""

import difflib
from collections.abc import Iterable


class CassiError(ValueError):
    """A mistake that the user can mend. The message names the file or flag, the cause and the remedy."""


def unknown(kind: str, name: str, known: Iterable[str]) -> CassiError:
    """The error for a name that is not among the `known` ones, suggesting the nearest."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CassiError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(names) or 'none'}.")
