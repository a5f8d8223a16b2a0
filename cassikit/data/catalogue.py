"""The public data sets: where they come from, and where they are kept."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import platformdirs

from cassikit.errors import CassiError, unknown

HOST = "https://raw.githubusercontent.com"
MASK = "mask.mat"
_TSA = "mengziyi64/TSA-Net/c0ca9ede27b4deca255d954b5f689b8dac4634f8"
_CAVE = "xiuheng-wang/Tuning_free_PnP_HSI_deconvolution/dbf7c3bea6847d9ce820535e2d27e2e5d1c832b8"
_TSA_CREDIT = "Meng, Ma and Yuan, TSA-Net, ECCV 2020 (github.com/mengziyi64/TSA-Net). No licence is stated."


@dataclass(frozen=True)
class Dataset:
    """`source` and `mask_source` are paths on the host. `binning` brings the scenes to the mask's size."""

    name: str
    credit: str
    source: str
    mask_source: str
    usage: str
    binning: int = 1

    @property
    def folder(self) -> Path:
        return Path(
            os.environ.get("CASSIKIT_DATA") or platformdirs.user_cache_path("cassikit") / "data", self.name
        )

    def files(self) -> dict[str, str]:
        """Each file's path within the folder, and its hash, as `sha256:…` or `git:…`."""
        lines = Path(__file__).with_name(f"{self.name}.txt").read_text().splitlines()
        return dict(line.split() for line in lines)

    def url(self, file: str) -> str:
        path = PurePosixPath(file)
        source = self.mask_source if file == MASK else self.source
        host = os.environ.get("CASSIKIT_DATA_HOST", HOST).rstrip("/")
        return f"{host}/{source.format(scene=path.parent.name, file=path.name)}"


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "cave",
            "CAVE multispectral database: Yasuma, Mitsunaga, Iso and Nayar, Columbia University, 2008 "
            f"(cave.cs.columbia.edu/repository/Multispectral). Mask: {_TSA_CREDIT}",
            f"{_CAVE}/data/complete_ms_data/{{scene}}/{{scene}}/{{file}}",
            f"{_TSA}/TSA_Net_simulation/Data/{MASK}",
            "cassikit bench --data cave",
            binning=2,
        ),
        Dataset(
            "kaist",
            f"Ten KAIST scenes (Choi and others, 2017), as cut and resampled by {_TSA_CREDIT}",
            f"{_TSA}/TSA_Net_simulation/Data/Testing_data/{{file}}",
            f"{_TSA}/TSA_Net_simulation/Data/{MASK}",
            "cassikit bench --data kaist",
        ),
        Dataset(
            "captures",
            f"Five real captures and their mask: {_TSA_CREDIT}",
            f"{_TSA}/TSA_Net_realdata/Data/Testing_real_data/{{file}}",
            f"{_TSA}/TSA_Net_realdata/Data/{MASK}",
            "cassikit reconstruct {folder}/scene1.mat --out cube.npy",
        ),
    )
}


def get_dataset(name: str) -> Dataset:
    if name not in DATASETS:
        raise unknown("data set", name, DATASETS)
    return DATASETS[name]


def locate(data: str | os.PathLike[str]) -> tuple[Path, Dataset | None]:
    """The folder of scenes behind `--data`: a path, or else a name such as `kaist` or `cave/train`."""
    path = Path(data)
    if path.exists() or path.parts[0] not in DATASETS:
        return path, None
    dataset = DATASETS[path.parts[0]]
    part = "/".join(path.parts[1:]) or "test"
    parts = {file.partition("/")[0] for file in dataset.files() if "/" in file}
    if not parts:
        raise CassiError(f"--data {data}: these are frames with no true cubes. Use cassikit reconstruct.")
    if part not in parts:
        raise unknown(f"part of {dataset.name}", part, parts)
    needed = [file for file in dataset.files() if file == MASK or file.startswith(f"{part}/")]
    if missing := [file for file in needed if not (dataset.folder / file).is_file()]:
        raise CassiError(
            f"--data {data} is no folder here, and {len(missing)} of that data set's files have not been "
            f"fetched. Run: cassikit data get {dataset.name}\n{offline_remedy(dataset, missing[0])}"
        )
    return dataset.folder / part, dataset


def default_mask(path: str | os.PathLike[str]) -> Path | None:
    """The mask of the fetched data set that a file belongs to, if it belongs to one."""
    for dataset in DATASETS.values():
        if Path(path).resolve().is_relative_to(dataset.folder.resolve()):
            return dataset.folder / MASK
    return None


def offline_remedy(dataset: Dataset, file: str) -> str:
    return (
        f"With no network, put the files under {dataset.folder}: for example, {dataset.url(file)} as "
        f"{dataset.folder / file}. `cassikit data files {dataset.name}` lists them all."
    )


def matches(path: Path, digest: str) -> bool:
    """Whether a file has this hash. `git:` is the object id that the file has in the pinned commit."""
    if not path.is_file():
        return False
    kind, _, expected = digest.partition(":")
    hasher = hashlib.sha1(b"blob %d\0" % path.stat().st_size) if kind == "git" else hashlib.sha256()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hasher).hexdigest() == expected
