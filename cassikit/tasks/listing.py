"""What the installed plugins offer."""

from pathlib import Path
from typing import Any

from cassikit.errors import CassiError
from cassikit.methods.selection import method_spec, shipped_weights
from cassikit.methods.spec import Spec
from cassikit.methods.weights import read_header
from cassikit.pictures.tables import Table
from cassikit.plugin.constructors import default_options
from cassikit.plugin.registry import KINDS, get_registry

Listing = dict[str, list[dict[str, Any]]]


def list_all() -> Listing:
    """Every registered name by kind, with its plugin, and the plugins that failed to load.

    An entry that cannot be used has an `error`.
    """
    registry = get_registry()
    listing: Listing = {plural: [] for plural in KINDS.values()}
    for kind, plural in KINDS.items():
        for name, entry in registry.entries[kind].items():
            try:
                details = _details(kind, name, registry.get(kind, name))
            except Exception as error:
                cause = str(error) if isinstance(error, CassiError) else f"{type(error).__name__}: {error}"
                details = {"error": cause}
            listing[plural].append({"name": name, "plugin": entry.plugin, **details})
    listing["failures"] = [
        {"name": name, "plugin": name, "error": error} for name, error in registry.failures.items()
    ]
    return listing


def listing_tables(listing: Listing) -> list[Table]:
    tables = []
    for plural, entries in listing.items():
        if entries and plural != "importers":
            rows = [
                [entry["name"], entry["plugin"], entry.get("error") or entry["description"]]
                for entry in entries
            ]
            tables.append(Table(plural.capitalize(), ["Name", "Plugin", "Description"], rows, text=(0, 1, 2)))
    return tables


def _details(kind: str, name: str, value: Any) -> dict[str, Any]:
    if kind == "method":
        spec = method_spec(name)
        shipped = shipped_weights(spec) is not None
        description = (spec.description or _outline(spec)) + (" [has weights]" if shipped else "")
        return {"description": description, "spec": spec.given(), "has_weights": shipped}
    if kind == "weights":
        if not isinstance(value, Path):
            return {"description": f"{value.description} [fetched on request]", "installed": False}
        header = read_header(value)
        spec = header.spec
        return {"description": _outline(spec), "installed": True, "spec": spec.given(), "card": header.card}
    details: dict[str, Any] = {"description": (value.__doc__ or "").strip().partition("\n")[0]}
    if kind in ("framework", "denoiser", "network"):
        details["options"] = default_options(value, kind)
    return details


def _outline(spec: Spec) -> str:
    parts = " + ".join(spec.component_names.values())
    return f"{parts}, {spec.stages} stages" if spec.stages else parts
