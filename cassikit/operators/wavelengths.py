"""The wavelengths that a camera has unless it is told otherwise."""

import numpy as np

FIELD_WAVELENGTHS = (
    453.3, 457.6, 462.1, 466.8, 471.6, 476.5, 481.6, 486.9, 492.4, 498.0, 503.9, 509.9, 516.2, 522.7,
    529.5, 536.5, 543.8, 551.4, 558.6, 567.5, 575.3, 584.3, 594.4, 604.2, 614.4, 625.1, 636.3, 648.1,
)  # fmt: skip


def default_wavelengths(bands: int) -> tuple[float, ...]:
    """The field's 28 wavelengths in nm or, for another band count, 450 to 650 evenly spaced."""
    if bands == len(FIELD_WAVELENGTHS):
        return FIELD_WAVELENGTHS
    return tuple(np.linspace(450, 650, bands).tolist())
