"""Writing a new plugin's package."""

import re
from pathlib import Path

import jinja2

from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.plugin.registry import get_registry

#: Each file of the package, and its template. The last makes it installable.
FILES = {
    "README.md": "README.md.jinja",
    "{package}/__init__.py": "hooks.py.jinja",
    "{package}/denoiser.py": "denoiser.py.jinja",
    "{package}/specs/{name}.toml": "spec.toml.jinja",
    "tests/test_plugin.py": "test.py.jinja",
    "pyproject.toml": "pyproject.toml.jinja",
}


def new_plugin(name: str, parent: Path = Path()) -> Path:
    """Write the folder `cassikit-NAME`: an installable package with a denoiser, a spec and a test."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name) or len(name) > 50:
        raise CassiError(
            f"{name!r} cannot name a plugin. Use up to 50 letters, digits and hyphens, starting with a "
            "letter, as in my-denoiser."
        )
    folder = parent / f"cassikit-{name}"
    if folder.exists():
        raise CassiError(f"{folder} already exists. Remove it, or choose another name.")
    registry, words = get_registry(), re.split("[-_]", name.lower())
    plugins = {entry.plugin for entries in registry.entries.values() for entry in entries.values()}
    for taken in (*plugins, *registry.failures, *registry.names("denoiser"), *registry.names("method")):
        if re.split("[-_]", taken.lower()) == words:
            raise CassiError(
                f"An installed plugin, denoiser or method is called {taken!r}. Choose another name."
            )
    values = {"name": name, "package": "_".join(["cassikit", *words])}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__name__), keep_trailing_newline=True)
    for file, template in FILES.items():
        with atomic(folder / file.format(**values)) as scratch:
            scratch.write_text(templates.get_template(template).render(values), encoding="utf-8")
    return folder
