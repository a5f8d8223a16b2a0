"""Downloads from a server on loopback, which stands in for the host."""

import hashlib
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import cassikit as ck
from cassikit.benchmark import published
from cassikit.data import downloader
from cassikit.data.catalogue import DATASETS, Dataset, default_mask, matches
from cassikit.methods.method import mask_digest


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Serves two small scenes and a mask as `kaist`. `faults` maps a file's name to what goes wrong.

    `refusals` maps it to the statuses and `Retry-After` headers that come before the file.
    """
    source, rng = tmp_path / "source", np.random.default_rng(0)
    ck.write(source / "mask.mat", mask := ck.generate_mask(32, 32))
    files = {"mask.mat": f"sha256:{hashlib.sha256((source / 'mask.mat').read_bytes()).hexdigest()}"}
    for name in ("scene01.mat", "scene02.mat"):
        ck.write(source / name, rng.random((32, 32, 28)))
        git = subprocess.run(
            ["git", "hash-object", source / name], capture_output=True, text=True, check=True
        )
        files[f"test/{name}"] = f"git:{git.stdout.strip()}"
    state = SimpleNamespace(
        faults={}, refusals={}, times=[], asked=[], source=source, folder=tmp_path / "cache/kaist"
    )

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            if (refusals := state.refusals.get(Path(self.path).name)) is not None:
                state.times.append(time.monotonic())
            if refusals:
                status, retry_after = refusals.pop(0)
                self.send_response(status)
                if retry_after:
                    self.send_header("Retry-After", retry_after)
                self.end_headers()
                return
            content, fault = (
                (source / Path(self.path).name).read_bytes(),
                state.faults.get(Path(self.path).name),
            )
            self.send_response(404 if fault == "absent" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write({"cut": content[:100], "corrupt": content[::-1]}.get(fault, content))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("CASSIKIT_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("CASSIKIT_DATA_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(Dataset, "files", lambda self: files)
        monkeypatch.setattr(published, "FIELD_MASK", mask_digest(ck.SingleDisperser(mask)))
        state.server = server
        yield state
        server.shutdown()


def test_files_are_fetched_once_from_the_pinned_commit_with_their_credit(cli, host):
    result = cli("data", "get", "kaist")
    assert (result.status, result.out.strip()) == (0, str(host.folder)) and "Meng, Ma and Yuan" in result.err
    assert (host.folder / "test/scene02.mat").read_bytes() == (host.source / "scene02.mat").read_bytes()
    pinned = "/mengziyi64/TSA-Net/c0ca9ede27b4deca255d954b5f689b8dac4634f8/TSA_Net_simulation/Data"
    assert {f"{pinned}/mask.mat", f"{pinned}/Testing_data/scene01.mat"} < set(host.asked)
    assert default_mask(host.folder / "test/scene01.mat") == host.folder / "mask.mat"
    assert default_mask(host.source / "scene01.mat") is None

    (host.folder / "mask.mat").write_text("damaged")
    assert cli("data", "get", "kaist").status == 0 and host.asked[3:] == [f"{pinned}/mask.mat"]


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "carry on"), ("corrupt", "wrong hash"), ("absent", "404")]
)
def test_a_bad_download_leaves_no_file_and_the_next_run_carries_on(cli, host, fault, message):
    host.faults["scene02.mat"] = fault
    result = cli("data", "get", "kaist")
    assert result.status and message in result.err
    assert [file.name for file in (host.folder / "test").iterdir()] == ["scene01.mat"]
    host.faults.clear()
    assert cli("data", "get", "kaist").status == 0 and len(host.asked) == 4


def test_it_waits_as_long_as_the_host_asks(cli, host):
    host.refusals["scene02.mat"] = [(429, "1")]
    result = cli("data", "get", "kaist")
    assert result.status == 0 and "429. Trying again in 1 s" in result.err
    assert host.times[1] - host.times[0] >= 1
    assert (host.folder / "test/scene02.mat").read_bytes() == (host.source / "scene02.mat").read_bytes()


def test_the_pauses_double_until_it_gives_up(cli, host, monkeypatch):
    monkeypatch.setattr(downloader, "BACKOFF", 0.002)
    host.refusals["scene02.mat"] = [(503, None)] + [(429, None)] * 20
    result = cli("data", "get", "kaist")
    assert result.status and "status 429" in result.err and "carry on" in result.err
    assert len(host.times) == 9
    assert all(np.diff(host.times)[1:] >= 0.004 * 2 ** np.arange(7))


def test_a_failure_does_not_sit_out_the_other_files_waits(cli, host):
    host.faults["mask.mat"], host.refusals["scene02.mat"] = "absent", [(429, "60")]
    start = time.monotonic()
    assert "404" in cli("data", "get", "kaist").err
    assert time.monotonic() - start < 30


def test_an_interruption_keeps_the_finished_files(cli, host, interrupt):
    host.faults["scene02.mat"] = "absent"
    cli("data", "get", "kaist")
    host.faults.clear()
    prelude = f"from cassikit.data.catalogue import Dataset; Dataset.files = lambda _: {Dataset.files(0)}"
    interrupt("data", "get", "kaist", prelude=prelude)
    assert [file.name for file in (host.folder / "test").glob("[!.]*")] == ["scene01.mat"]
    assert "fetched 1 of them" in cli("data", "get", "kaist").err
    assert not list(host.folder.rglob(".*"))


def test_offline_it_says_where_the_files_go(cli, host):
    host.server.shutdown()
    host.server.server_close()
    for command in (["data", "get", "kaist"], ["bench", "--method", "gap-tv", "--data", "kaist"]):
        result = cli(*command)
        assert result.status and f"put the files under {host.folder}" in result.err
    assert f"scene01.mat\t{host.folder / 'test/scene01.mat'}" in cli("data", "files", "kaist").out


def test_published_rows_show_only_beside_the_same_test(cli, host):
    cli("data", "get", "kaist")
    bench = ("bench", "--method", "gap-tv", "--stages", 1, "--data", "kaist")
    report = json.loads(cli(*bench, "--json").out)
    assert report["protocol"]["mask"] == str(host.folder / "mask.mat") and len(report["results"]) == 1
    rows = {row["method"]: (row["psnr"], row["definition"]) for row in report["published"]}
    assert (rows["PGDUDST-9"], rows["LRDUN-3"]) == ((39.82, "not stated"), (39.44, "mst-python"))
    assert "not measured here" in cli(*bench).out
    np.save("other.npy", ck.generate_mask(32, 32, 1))
    for change in (["--noise", "shot:11"], ["--step", 1], ["--scenes", 1], ["--mask", "other.npy"]):
        assert "Published" not in cli(*bench, *change).out
        assert "do not compare" in cli(*bench, *change, "--published").err


def test_the_catalogue_agrees_with_the_real_files(data):
    mask = data / "masks/simulation_256.mat"
    assert matches(mask, DATASETS["kaist"].files()["mask.mat"]) and matches(
        mask, DATASETS["cave"].files()["mask.mat"]
    )
    assert mask_digest(ck.SingleDisperser(ck.read(mask))) == published.FIELD_MASK
    for file, digest in DATASETS["captures"].files().items():
        assert matches(data / ("masks/real_660.mat" if file == "mask.mat" else f"captures/{file}"), digest)
    listed = {file for file in DATASETS["cave"].files() if file.startswith(("train", "val", "test"))}
    assert listed == {file.relative_to(data / "cave").as_posix() for file in data.glob("cave/*/*/*.png")}
    url = DATASETS["cave"].url("test/flowers_ms/flowers_ms_01.png")
    assert url.endswith("/data/complete_ms_data/flowers_ms/flowers_ms/flowers_ms_01.png")
