"""Fetching files from a host that may ask us to slow down."""

import logging
import threading
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

logger = logging.getLogger(__name__)

#: With no `Retry-After`, the pauses double up to two minutes, and come to about four minutes in all.
RETRIES, BACKOFF = 8, 1.0
_BUSY = (429, 500, 502, 503, 504)


class Downloader(requests.Session):
    """Fetches files over connections that it keeps open, and waits when the host is busy.

    Closing it ends the waits of all threads, so that a failure or Ctrl-C need not sit them out.
    """

    def __init__(self) -> None:
        super().__init__()
        self.closed = closed = threading.Event()

        class AnnouncedRetry(Retry):
            def sleep(self, response: Any = None) -> None:
                seconds = self.get_backoff_time()
                if response is not None:
                    seconds = max(seconds, self.get_retry_after(response) or 0)
                    logger.warning("The host answered %d. Trying again in %.0f s.", response.status, seconds)
                if closed.wait(seconds):
                    raise requests.ConnectionError("The download was stopped.")

        # One more try at connecting is enough: with no network, the remedy should come at once.
        retry = AnnouncedRetry(
            RETRIES,
            connect=1,
            read=2,
            other=0,
            status_forcelist=_BUSY,
            backoff_factor=BACKOFF,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=retry))

    def save(self, url: str, path: str | Path) -> None:
        """Write the file at `url` to `path`, or raise `requests.RequestException`."""
        with self.get(url, stream=True, timeout=30) as response:
            response.raise_for_status()
            with Path(path).open("wb") as file:
                file.writelines(response.iter_content(2**16))

    def close(self) -> None:
        self.closed.set()
        super().close()
