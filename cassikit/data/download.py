"""Fetching a data set."""

import logging
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import requests

from cassikit.data.catalogue import Dataset, get_dataset, matches, offline_remedy
from cassikit.data.downloader import Downloader
from cassikit.errors import CassiError
from cassikit.files.atomic import atomic
from cassikit.progress import track

logger = logging.getLogger(__name__)


def get_data(name: str) -> Path:
    """Fetch whichever of a data set's files are absent or damaged, and return its folder."""
    dataset = get_dataset(name)
    logger.info("%s", dataset.credit)
    files, fetched = dataset.files(), 0
    with ThreadPoolExecutor(6) as pool, Downloader() as downloader:
        jobs = [pool.submit(_fetch, downloader, dataset, file, digest) for file, digest in files.items()]
        try:
            for job in track(jobs, name):
                fetched += job.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    usage = dataset.usage.format(folder=shlex.quote(str(dataset.folder)))
    logger.info("Checked %d files, and fetched %d of them. Try: %s", len(files), fetched, usage)
    return dataset.folder


def _fetch(downloader: Downloader, dataset: Dataset, file: str, digest: str) -> bool:
    """Whether the file had to be fetched. It gets its name only once its hash is right."""
    if matches(dataset.folder / file, digest):
        return False
    url = dataset.url(file)
    with atomic(dataset.folder / file) as scratch:
        try:
            downloader.save(url, scratch)
        except requests.RequestException as error:
            cause = type(error).__name__ if error.response is None else f"status {error.response.status_code}"
            raise CassiError(
                f"Cannot fetch {url} ({cause}). Finished files are kept, so run the command again to carry "
                f"on.\n{offline_remedy(dataset, file)}"
            ) from error
        if not matches(scratch, digest):
            raise CassiError(
                f"{url} arrived with the wrong hash, and was thrown away. Run the command again. If it "
                "happens again, a proxy may be changing the file."
            )
    return True
