"""Finding plugins, and looking up what they register."""

import logging
import os
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import pluggy

from cassikit.errors import CassiError, unknown
from cassikit.plugin import builtin
from cassikit.plugin.hooks import Hooks

logger = logging.getLogger(__name__)

#: Each kind of entry, and the plural that names its hook.
KINDS = {
    "operator": "operators",
    "framework": "frameworks",
    "denoiser": "denoisers",
    "network": "networks",
    "part": "parts",
    "loss": "losses",
    "method": "methods",
    "weights": "weights",
    "importer": "importers",
}


class Entry(NamedTuple):
    value: Any
    plugin: str


class Registry:
    """The names that a set of plugins offer. `failures` holds the plugins that could not be loaded."""

    def __init__(self, plugins: Mapping[str, object] | None = None) -> None:
        self.entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self.failures: dict[str, str] = {}
        self._clashes: dict[tuple[str, str], list[str]] = {}
        for name, plugin in (plugins or {}).items():
            self.register(plugin, name)

    def register(self, plugin: object, name: str) -> list[str]:
        """Add a module or object with `@hookimpl` functions, and give the plugins that it requires.

        A misspelt hook is an error.
        """
        manager = pluggy.PluginManager("cassikit")
        manager.add_hookspecs(Hooks)
        manager.register(plugin, name)
        manager.check_pending()
        offered = [
            (kind, key, value)
            for kind, plural in KINDS.items()
            for mapping in getattr(manager.hook, f"cassikit_{plural}")()
            for key, value in mapping.items()
        ]
        for kind, key, value in offered:
            if key in self.entries[kind]:
                self._clashes.setdefault((kind, key), [self.entries[kind][key].plugin]).append(name)
            else:
                self.entries[kind][key] = Entry(value, name)
        return [other for names in manager.hook.cassikit_requires() for other in names]

    def names(self, kind: str) -> list[str]:
        return list(self.entries[kind])

    def entry(self, kind: str, name: str) -> Entry:
        if plugins := self._clashes.get((kind, name)):
            raise CassiError(
                f"The plugins {' and '.join(map(repr, plugins))} both claim the {kind} {name!r}. "
                "Uninstall one of them, or rename its entry."
            )
        if name not in self.entries[kind]:
            raise unknown(kind, name, self.entries[kind])
        return self.entries[kind][name]

    def get(self, kind: str, name: str) -> Any:
        return self.entry(kind, name).value


@cache
def get_registry() -> Registry:
    """The registry of the installed plugins. `CASSIKIT_PLUGINS=a,b` loads those alone."""
    registry = Registry({"core": builtin})
    # Our own distribution goes first, so that a stranger's spec never becomes a built-in pair's default.
    points = sorted(entry_points(group="cassikit"), key=lambda p: not p.dist or p.dist.name != "cassikit")
    asked = os.environ.get("CASSIKIT_PLUGINS")
    wanted = {point.name for point in points} if asked is None else set(asked.split(","))
    while point := next((point for point in points if point.name in wanted), None):
        points = [other for other in points if other is not point]
        try:
            wanted.update(registry.register(point.load(), point.name))
        except Exception as error:
            registry.failures[point.name] = f"{type(error).__name__}: {error}"
            logger.warning("The plugin %r failed to load: %s", point.name, registry.failures[point.name])
    return registry
