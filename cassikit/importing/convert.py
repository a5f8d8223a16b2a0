"""Turning other projects' checkpoints into weights files."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from cassikit import __version__
from cassikit.data.catalogue import matches
from cassikit.errors import CassiError, unknown
from cassikit.files.outputs import Output, check_suffix, claim
from cassikit.files.stored import sha256_of
from cassikit.importing.checkpoints import read_checkpoint
from cassikit.importing.renaming import Renamer
from cassikit.methods.assembly import assemble
from cassikit.methods.method import Method, mask_digest
from cassikit.methods.selection import Name, Selection, method_spec, method_specs
from cassikit.methods.spec import Spec
from cassikit.methods.weights import load_tensors, save_weights
from cassikit.operators.base import Operator
from cassikit.operators.wavelengths import default_wavelengths
from cassikit.plugin.hooks import Download, Importer
from cassikit.plugin.registry import get_registry
from cassikit.runtime.state import seeded

logger = logging.getLogger(__name__)

#: The `mask_digest` of the field's two masks, 256×256 and 660×660, from the TSA-Net repository.
_MASKS = {
    "simulation": "5f989ae0f850219d9566055ca9d51d224cceb9ac240eb1de764feb48573e45b6",
    "real": "ff05655b7d7685f58b5d6711ef2f66824a8c9da17f632b5b42326d9bf496df60",
}
_MOST_STAGES = 12


@dataclass(frozen=True)
class Published:
    """A checkpoint at a stable address. Call it for its weights file: it is a `Download`'s `fetch`.

    `import_weights` knows a local copy by its hash, and gives it the same options, mask and terms.
    """

    method: str
    url: str
    sha256: str
    terms: str
    mask_sha256: str = _MASKS["simulation"]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self) -> Path:
        import pooch

        from cassikit.data.downloader import Downloader

        folder = Path(os.environ.get("CASSIKIT_WEIGHTS") or pooch.os_cache("cassikit") / "weights")
        name = f"{self.method}-{self.sha256[:12]}"
        weights = folder / f"{name}-{__version__}.safetensors"
        if not weights.exists():
            original = name + Path(self.url).suffix
            try:
                with Downloader() as downloader:
                    pooch.retrieve(
                        self.url,
                        self.sha256,
                        original,
                        folder,
                        downloader=lambda url, path, _: downloader.save(url, path),
                    )
            except (OSError, ValueError) as error:
                cause = "its hash is not the pinned one" if "SHA256" in str(error) else type(error).__name__
                raise CassiError(
                    f"Cannot download {self.url}: {cause}. Try again, or save that file as "
                    f"{folder / original}."
                ) from error
            import_weights(folder / original, self.method, weights)
        return weights


def import_weights(
    checkpoint: Name,
    method: Name,
    out: Name | None = None,
    *,
    stages: int | None = None,
    trained_for: str | None = None,
    options: Mapping[str, Any] | None = None,
    operator: Operator | None = None,
) -> Method:
    """Convert another project's checkpoint. No code in it is run.

    Args:
        checkpoint: the authors' `.pth` or `.safetensors` file.
        method: the method that it was trained as.
        out: the weights file to write.
        stages: the stage count. It is needed only if the checkpoint does not show it.
        trained_for: `simulation` or `real`, the authors' code that made the checkpoint. It is needed only if
            both save the same tensors.
        options: spec fields to override, as `--set` does.
        operator: the camera that it was trained for. By default, the field's.

    Returns:
        The trained method.

    Raises:
        CassiError: if the tensors do not fit the method, or leave open how it was trained.
    """
    path = Path(checkpoint)
    if out is not None:
        check_suffix(out, ".safetensors")
    tensors = read_checkpoint(path)
    digest = sha256_of(path)
    named = Selection(method).spec()
    published = _published(digest, named)
    importer = _importer(named)
    renamer = importer if isinstance(importer, Renamer) else Renamer()
    trained_for, stages = _origin(path, renamer, trained_for, stages)
    if trained_for == "real" and renamer.real is None:
        raise CassiError(
            f"Only the simulation checkpoints of {named.name} can be imported. Fine-tune one for your "
            "camera: cassikit train --weights FILE --mask MASK --data DIR --out RUN"
        )
    settings = {
        "scaling": "fixed",
        **renamer.settings(tensors),
        **(renamer.real if renamer.real and trained_for == "real" else {}),
        **({"stages": stages} if stages else {}),
        **(published.options if published else {}),
        **({"bands": operator.bands} if operator else {}),
        **(options or {}),
    }
    spec = Selection(method, stages=stages, options=settings).spec()
    result = _convert(tensors, spec, search="stages" not in settings, source=str(path))
    needed = []
    if "stages" not in settings and _fits_more_stages(tensors, result.spec):
        needed.append("--stages, as its stages share their weights")
    if renamer.real is not None and not (trained_for or published):
        needed.append(
            "--trained-for simulation or --trained-for real, as its authors' code for the two saves the "
            "same tensors but scales the frame differently"
        )
    if needed:
        raise CassiError(f"{path} does not show how it was trained. Give {'; and '.join(needed)}.")
    result.card = {
        "imported_from": path.name,
        "checkpoint_sha256": digest,
        "mask_sha256": published.mask_sha256 if published else _MASKS[trained_for or "simulation"],
        "wavelengths": list(
            operator.wavelengths if operator else default_wavelengths(result.spec.bands or 1)
        ),
    }
    if operator:
        result.card["mask_sha256"] = mask_digest(operator)
    elif not published:
        logger.warning(
            "Recorded as trained for the field's %s mask. If it was another, give --mask.",
            trained_for or "simulation",
        )
    if published:
        result.card["terms"] = published.terms
        logger.warning("Terms: %s", published.terms)
    if out is not None:
        with claim([Output(Path(out), named=True)], [path]):
            save_weights(result, out)
    return result.eval()


def _origin(
    path: Path, renamer: Renamer, trained_for: str | None, stages: int | None
) -> tuple[str | None, int | None]:
    """What the checkpoint was trained for, and its stage count: as given, or as known of that very file."""
    if trained_for is not None and trained_for not in _MASKS:
        raise CassiError(f"--trained-for: {unknown('setting', trained_for, _MASKS)}")
    for digest, (purpose, count) in renamer.known.items():
        if matches(path, digest):
            for flag, given, known in (("--trained-for", trained_for, purpose), ("--stages", stages, count)):
                if given and known and given != known:
                    raise CassiError(
                        f"{path} is its authors' file for {flag} {known}. Leave out {flag} {given}."
                    )
            return purpose, count or stages
    return trained_for, stages


class _Attempt(NamedTuple):
    method: Method
    tensors: dict[str, Tensor]
    differences: int


def _convert(theirs: dict[str, Tensor], spec: Spec, search: bool, source: str) -> Method:
    """The method holding these tensors, or a refusal that describes the nearest miss."""
    nearest, refusal = None, None
    for candidate in _stage_counts(spec) if search else [spec]:
        try:
            attempt = _attempt(theirs, candidate)
        except CassiError as error:
            refusal = refusal or error
            continue
        if nearest is None or attempt.differences < nearest.differences:
            nearest = attempt
        if not attempt.differences:
            break
    if nearest is None:
        raise CassiError(f"{source}: {refusal}")
    try:
        load_tensors(nearest.method, nearest.tensors, source)
    except CassiError as error:
        raise CassiError(f"{error}{_sibling_hint(theirs, spec)}") from None
    return nearest.method


def _stage_counts(spec: Spec) -> Iterator[Spec]:
    yield spec
    if assemble(spec, {}).spec.stages:
        yield from (spec.updated({"stages": count}) for count in range(1, _MOST_STAGES + 1))


def _attempt(theirs: dict[str, Tensor], spec: Spec) -> _Attempt:
    importer = _importer(spec)
    with seeded(0):
        method = assemble(spec, {})
    ours = method.network.state_dict()
    tensors = importer(dict(theirs), ours)
    shapes = [{(name, tensor.shape) for name, tensor in state.items()} for state in (ours, tensors)]
    return _Attempt(method, tensors, len(shapes[0] ^ shapes[1]))


def _fits(theirs: dict[str, Tensor], spec: Spec) -> bool:
    try:
        return not _attempt(theirs, spec).differences
    except CassiError:
        return False


def _fits_more_stages(theirs: dict[str, Tensor], spec: Spec) -> bool:
    return spec.stages is not None and _fits(theirs, spec.updated({"stages": spec.stages + 1}))


def _sibling_hint(theirs: dict[str, Tensor], spec: Spec) -> str:
    """Names another size or framework of the same network, if the checkpoint is that one's."""
    for other in method_specs():
        if other.name != spec.name and _owner(other) == _owner(spec) and _fits(theirs, other):
            return f" It fits --method {other.name}."
    return ""


def _owner(spec: Spec) -> str:
    """The name of the network or denoiser, under which its importer is registered."""
    return list(spec.components.values())[-1].name


def _importer(spec: Spec) -> Importer:
    known = get_registry().names("importer")
    if _owner(spec) not in known:
        names = sorted(other.name for other in method_specs() if _owner(other) in known)
        raise CassiError(f"{spec.name} has no importer. Choose --method from: {', '.join(names)}.")
    return get_registry().get("importer", _owner(spec))


def _published(sha256: str, spec: Spec) -> Published | None:
    for entry in get_registry().entries["weights"].values():
        source = entry.value.fetch if isinstance(entry.value, Download) else None
        if isinstance(source, Published) and source.sha256 == sha256:
            return source if _owner(method_spec(source.method)) == _owner(spec) else None
    return None
