"""What a benchmark ran, in sentences. They name no file, so that they can be published."""

from collections.abc import Mapping

from cassikit.benchmark.results import Protocol, Row


def scenes_phrase(protocol: Protocol) -> str:
    """Such as "4 generated scenes of 256×256×28"."""
    count = len(protocol.scenes)
    sizes = {"×".join(map(str, scene.shape)) for scene in protocol.scenes}
    size = sizes.pop() if len(sizes) == 1 else "mixed sizes"
    binned = f" (averaged {protocol.bin}×{protocol.bin})" if protocol.bin > 1 else ""
    return f"{count} {'' if protocol.data else 'generated '}scene{'s' * (count > 1)} of {size}{binned}"


def camera_sentence(protocol: Protocol) -> str:
    parts = [f"bands from {min(protocol.wavelengths):.0f} to {max(protocol.wavelengths):.0f} nm"]
    if protocol.mask is None:
        parts.append("a generated mask")
    if protocol.step is None:
        parts.append(f"the {protocol.operator} operator")
    else:
        parts.append(f"a step of {protocol.step:g} pixel{'s' * (protocol.step != 1)}")
    return f"The frames were simulated with {', '.join(parts)} and {_noise(protocol.noise)}."


def _noise(noise: str | None) -> str:
    if noise is None:
        return "no noise"
    kind, amount = noise.split(":")
    return f"{amount}-bit shot noise" if kind == "shot" else f"Gaussian noise of σ = {amount}"


def what_ran(protocol: Protocol, methods: Mapping[str, Row]) -> list[str]:
    """A paragraph on the test, and one for each method whose spec describes it."""
    count = len(methods)
    test = (
        f"{count} method{'s were' if count > 1 else ' was'} tested on {scenes_phrase(protocol)}. "
        f"{camera_sentence(protocol)} The scores compare each reconstruction with its true scene."
    )
    descriptions = {label: (row.spec or {}).get("description") for label, row in methods.items()}
    return [test, *(f"{label}: {text}" for label, text in descriptions.items() if text)]
