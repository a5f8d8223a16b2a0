import hashlib
import http.server
import re
import threading
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import cassikit as ck
from cassikit.importing.checkpoints import read_checkpoint
from cassikit.importing.convert import Published
from cassikit.importing.renaming import Renamer


def u_net_checkpoint(stages):
    """Random tensors, laid out as the MST collection saves GAP-Net."""
    layers = {"upsample2.0": (128, 64, 2, 2), "upsample1.0": (64, 32, 2, 2), "conv_last": (28, 32, 1, 1)}
    pairs = {"down1": (28, 32), "down2": (32, 64), "down3": (64, 128), "up2": (128, 64), "up1": (64, 32)}
    for name, (inputs, width) in pairs.items():
        layers[f"dconv_{name}.d_conv.0"] = width, inputs, 3, 3
        layers[f"dconv_{name}.d_conv.2"] = width, width, 3, 3
    tensors = {}
    for stage in range(1, stages + 1):
        for name, shape in layers.items():
            tensors[f"module.unet{stage}.{name}.weight"] = torch.randn(shape) / 50
            tensors[f"module.unet{stage}.{name}.bias"] = torch.randn(shape["upsample" in name]) / 50
    return tensors


@pytest.fixture
def checkpoint(tmp_path):
    torch.save(u_net_checkpoint(2), tmp_path / "model.pth")
    return tmp_path / "model.pth"


def test_the_command_finds_the_stage_count_and_keeps_the_authors_settings(cli, checkpoint):
    result = cli("weights", "import", checkpoint, "--method", "gap-net", "--out", "w.safetensors")
    method = ck.load("w.safetensors")
    assert result.status == 0
    assert "simulation mask" in result.err
    assert (method.spec.stages, method.spec.scaling, method.network.legacy) == (2, "fixed", True)
    assert method.card["wavelengths"][::27] == [453.3, 648.1]
    theirs = torch.load(checkpoint)["module.unet2.dconv_up2.d_conv.2.weight"]
    assert torch.equal(method.network.denoisers[1].module.decoder[0][1].weight, theirs)


def test_the_assumed_mask_is_a_warning(checkpoint, caplog):
    ck.import_weights(checkpoint, "gap-net")
    assert [record.levelname for record in caplog.records if "simulation mask" in record.message] == [
        "WARNING"
    ]


def test_the_commands_in_the_manual_have_real_flags(cli):
    pages = (Path(__file__).parents[2] / "docs" / f"{page}.md" for page in ("baselines", "checkpoints"))
    commands = re.findall("^cassikit (.*)", "".join(page.read_text("utf-8") for page in pages), re.M)
    assert commands
    for command in commands:
        assert cli(*command.split(), "--help").status == 0, command


def test_a_misfit_is_refused_with_the_tensors_that_differ(tmp_path):
    tensors = u_net_checkpoint(2) | {"module.unet1.conv_last.bias": torch.zeros(31), "extra": torch.zeros(1)}
    del tensors["module.unet2.conv_last.weight"]
    torch.save(tensors, tmp_path / "model.pth")
    with pytest.raises(ck.CassiError) as refusal:
        ck.import_weights(tmp_path / "model.pth", "gap-net", tmp_path / "w.safetensors")
    for problem in (
        "conv_last.weight is missing",
        "conv_last.bias is (31,), not (28,)",
        "extra is not expected",
    ):
        assert problem in str(refusal.value)
    assert not (tmp_path / "w.safetensors").exists()


def test_a_sibling_that_fits_is_named(tmp_path):
    gammas = {f"gamma{stage}": torch.tensor([stage / -10]) for stage in range(1, 10)}
    torch.save(u_net_checkpoint(9) | gammas, tmp_path / "model.pth")
    with pytest.raises(ck.CassiError, match="It fits --method admm-net"):
        ck.import_weights(tmp_path / "model.pth", "gap-net", stages=9)
    mu = ck.import_weights(tmp_path / "model.pth", "admm-net").network.mu
    assert torch.equal(mu, torch.cat(list(gammas.values())))


def test_weights_that_never_read_the_mask_serve_their_own_camera_alone(cli, tmp_path):
    # The importer passes over names that are already ours.
    tensors = ck.build("hdnet", bands=4, options={"blocks": 1}).network.state_dict()
    torch.save(tensors, tmp_path / "model.pth")
    mask = ck.generate_mask(12, 12)
    np.save(tmp_path / "mask.npy", mask)
    flags = "--set", "blocks=1", "--mask", "mask.npy", "--bands", 4, "--wavelengths", "500:560"
    assert (
        cli("weights", "import", "model.pth", "--method", "hdnet", "--out", "w.safetensors", *flags).status
        == 0
    )
    method = ck.load("w.safetensors")
    assert method.card["wavelengths"] == [500, 520, 540, 560]
    assert method.misfit(ck.SingleDisperser(mask, 4)) is None
    assert "cassikit train --weights" in method.misfit(ck.SingleDisperser(ck.generate_mask(12, 12, 1), 4))


def test_the_average_is_taken_past_buffers_and_shared_parameters(tmp_path):
    shared = nn.Linear(3, 3)
    model = nn.Sequential(OrderedDict(a=shared, norm=nn.BatchNorm1d(3), b=shared, c=nn.Linear(3, 3)))
    averages = [parameter.detach() + 1 for parameter in model.parameters()]
    torch.save(
        {"model": model.state_dict(), "ema": {"shadow_params": averages}, "epoch": 3}, tmp_path / "m.pth"
    )
    tensors = read_checkpoint(tmp_path / "m.pth")
    assert list(tensors) == list(model.state_dict())
    for name, tensor in model.state_dict(keep_vars=True).items():
        assert torch.equal(tensors[name], tensor + isinstance(tensor, nn.Parameter))

    torch.save({"model": model.state_dict(), "ema": {"shadow_params": averages[1:]}}, tmp_path / "m.pth")
    with pytest.raises(ck.CassiError, match="`ema` list does not match"):
        read_checkpoint(tmp_path / "m.pth")


def test_a_whole_pickled_model_is_never_loaded(tmp_path):
    torch.save(nn.Linear(2, 2), tmp_path / "model.pth")
    with pytest.raises(ck.CassiError, match="could run code"):
        read_checkpoint(tmp_path / "model.pth")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("absent.pth", "--method", "gap-net", "--out", "w.safetensors"), "No such file"),
        (("cut.pth", "--method", "gap-net", "--out", "w.safetensors"), "damaged"),
        (("list.pth", "--method", "gap-net", "--out", "w.safetensors"), "no named tensors"),
        (("model.pth", "--method", "twist", "--out", "w.safetensors"), "no importer"),
        (("model.pth", "--method", "gap-net", "--out", "model.pth"), "must end in .safetensors"),
        (
            ("model.pth", "--method", "gap-net", "--out", "w.safetensors", "--bands", 31),
            "needs that camera's --mask",
        ),
        (
            ("model.pth", "--method", "gap-net", "--out", "w.safetensors", "--trained-for", "real"),
            "Only the simulation",
        ),
        (
            ("model.pth", "--method", "gap-net", "--out", "w.safetensors", "--trained-for", "rael"),
            "--trained-for: ",
        ),
    ],
)
def test_mistakes_get_a_message(cli, checkpoint, arguments, message):
    checkpoint.with_name("cut.pth").write_bytes(checkpoint.read_bytes()[:1000])
    torch.save([1, 2], checkpoint.with_name("list.pth"))
    result = cli("weights", "import", *arguments)
    assert result.status == 1
    assert message in result.err


def test_renaming_drops_joins_and_reshapes():
    theirs = {"g2": torch.ones(1), "g1": torch.zeros(1), "dead": torch.ones(1), "fc": torch.ones(2, 3)}
    renamed = Renamer((r"g\d", "g"), ("dead", None), ("fc", "conv"))(
        theirs, {"conv": torch.empty(2, 3, 1, 1)}
    )
    assert renamed.keys() == {"g", "conv"}
    assert renamed["g"].tolist() == [0, 1]
    assert renamed["conv"].shape == (2, 3, 1, 1)


@pytest.fixture
def published(checkpoint, monkeypatch, tmp_path):
    """Describes the checkpoint at an address on a loopback server, which is busy at first."""
    monkeypatch.setenv("CASSIKIT_WEIGHTS", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    refusals = [429]

    class BusyOnce(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(refusals.pop()) if refusals else super().do_GET()

    handler = partial(BusyOnce, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        digest = hashlib.sha256(checkpoint.read_bytes()).hexdigest()
        source = Published("gap-net", f"http://127.0.0.1:{server.server_port}/model.pth", digest, "Cite us.")
        entries = ck.get_registry().entries["weights"]
        monkeypatch.setitem(entries, "ours", entries["lrdun-real"]._replace(value=ck.Download("", source)))
        yield source
        server.shutdown()


def test_a_download_shows_its_terms_and_is_kept(published, checkpoint, caplog):
    assert ck.load(weights="ours").spec.stages == 2
    assert "Cite us." in caplog.text
    checkpoint.unlink()
    assert ck.load(weights="ours").card["checkpoint_sha256"] == published.sha256


def test_a_changed_download_is_thrown_away(published, checkpoint, tmp_path):
    torch.save(u_net_checkpoint(1), checkpoint)
    with pytest.raises(ck.CassiError, match="not the pinned one"):
        ck.load(weights="ours")
    assert not list((tmp_path / "cache").iterdir())


def test_a_failed_download_says_where_to_put_the_file(published, checkpoint):
    moved = checkpoint.rename(checkpoint.with_name("moved"))
    with pytest.raises(ck.CassiError, match="save that file as") as refusal:
        ck.load(weights="ours")
    moved.rename(str(refusal.value).split("save that file as ")[1].removesuffix("."))
    assert ck.load(weights="ours").name == "gap-net"
