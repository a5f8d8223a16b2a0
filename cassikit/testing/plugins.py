"""Checking everything that a plugin registers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import SkipTest

from cassikit.errors import CassiError, unknown
from cassikit.methods.assembly import complete
from cassikit.methods.selection import Selection, method_spec
from cassikit.pictures.tables import Table
from cassikit.plugin.registry import get_registry
from cassikit.progress import track
from cassikit.testing.check import Check
from cassikit.testing.methods import denoiser_checks, framework_checks, network_checks, shapes
from cassikit.testing.operators import operator_checks


def plugin_checks(name: str) -> list[Check]:
    """The checks of all that an installed plugin registers, or else of the entries with this name."""
    registry = get_registry()
    if name in registry.failures:
        raise CassiError(f"The plugin {name!r} failed to load: {registry.failures[name]}. Mend that first.")
    makers: dict[str, Callable[[str], list[Check]]] = {
        "operator": operator_checks,
        "framework": framework_checks,
        "denoiser": denoiser_checks,
        "network": network_checks,
        "method": _spec_checks,
        "weights": _weights_checks,
    }
    entries = [(kind, key, entry.plugin) for kind in makers for key, entry in registry.entries[kind].items()]
    chosen = [entry for entry in entries if entry[2] == name] or [
        entry for entry in entries if entry[1] == name
    ]
    if not chosen:
        error = unknown("plugin", name, {plugin for _, _, plugin in entries})
        raise CassiError(f"{error} A new plugin must be installed first: pip install -e FOLDER")
    return [check for kind, key, _ in chosen for check in makers[kind](key)]


def run_checks(checks: list[Check]) -> tuple[Table, int]:
    """Every check's outcome, and how many failed."""
    rows = []
    for check in track(checks, "Checking"):
        try:
            check()
            outcome = ["ok", ""]
        except SkipTest as reason:
            outcome = ["skipped", str(reason)]
        except Exception as error:
            ours = isinstance(error, AssertionError | CassiError)
            outcome = ["FAILED", str(error) if ours else f"{type(error).__name__}: {error}"]
        rows.append([check.subject, check.aspect, *outcome])
    table = Table("Checks", ["Entry", "Check", "Outcome", ""], rows, text=range(4))
    return table, sum(row[2] == "FAILED" for row in rows)


def _spec_checks(name: str) -> list[Check]:
    def validate() -> None:
        complete(method_spec(name), {})

    return [Check(f"method {name}", "valid spec", validate)]


def _weights_checks(name: str) -> list[Check]:
    if not isinstance(get_registry().get("weights", name), Path):  # A check fetches nothing.
        return []
    return [Check(f"weights {name}", "load and run", partial(shapes, Selection(weights=name).load))]
