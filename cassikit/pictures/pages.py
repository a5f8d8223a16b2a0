"""Self-contained HTML pages."""

import base64
from typing import Any

import jinja2


def render_page(template: str, **values: Any) -> str:
    """Fill a template in, escaping every value."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cassikit.pictures"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(values)
