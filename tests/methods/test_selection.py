"""Specs, the registry, and choosing and assembling methods."""

import itertools
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
import tomli_w
import torch
from hypothesis import given
from hypothesis import strategies as st

import cassikit as ck
from cassikit.cli.flags import parse_overrides
from cassikit.methods.assembly import complete
from cassikit.plugin.registry import Registry

PAIRS = itertools.product(ck.get_registry().names("framework"), ck.get_registry().names("denoiser"))


class Blur(torch.nn.Module):
    def __init__(self, channels, *, size: int = 3):
        super().__init__()
        self.conv = torch.nn.Conv2d(channels, channels, size, padding=size // 2)

    def forward(self, cube):
        return self.conv(cube)


class Offers:
    def __init__(self, name):
        self.name = name

    @ck.hookimpl
    def cassikit_denoisers(self):
        return {self.name: Blur}


def test_every_plugin_loads():
    assert ck.get_registry().failures == {}


@pytest.mark.parametrize(("framework", "denoiser"), list(PAIRS))
def test_every_denoiser_runs_in_every_framework(framework, denoiser):
    model = ck.build(framework=framework, denoiser=denoiser, stages=2, bands=7).eval()
    operator = ck.SingleDisperser(torch.rand(19, 22), bands=7, step=1.5, direction="up")
    with torch.no_grad():
        cube = model(operator(torch.rand(1, 7, 19, 22)), operator)
    assert cube.shape == (1, 7, 19, 22)
    assert cube.isfinite().all() and cube.std() > 0


def test_a_class_needs_no_packaging_and_its_weights_load_again(tmp_path):
    model = ck.build(framework="pgduf", denoiser=Blur, stages=5, options={"size": 5})
    ck.save_weights(model, tmp_path / "mine.safetensors")
    loaded = ck.load(weights=tmp_path / "mine.safetensors", denoiser=Blur)
    operator = ck.SingleDisperser(torch.rand(8, 8))
    y = operator(torch.rand(1, 28, 8, 8))
    assert loaded.spec.denoiser.options == {"size": 5}
    assert torch.equal(loaded(y, operator), model(y, operator))


def test_two_plugins_that_claim_a_name_are_both_named():
    registry = Registry({"first": Offers("blur"), "second": Offers("blur"), "third": Offers("other")})
    with pytest.raises(ck.CassiError, match="'first' and 'second' both claim the denoiser 'blur'"):
        registry.get("denoiser", "blur")
    assert registry.get("denoiser", "other") is Blur


def test_a_misspelt_hook_is_an_error():
    class Plugin:
        @ck.hookimpl
        def cassikit_denoiser(self):
            return {}

    with pytest.raises(Exception, match="unknown hook 'cassikit_denoiser'"):
        Registry({"mine": Plugin()})


def test_a_broken_plugin_is_named_and_the_rest_work(registry, tmp_path, monkeypatch, caplog):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[cassikit]\nbroken = no_such_module\n")
    monkeypatch.syspath_prepend(tmp_path)
    ck.get_registry.cache_clear()
    assert "dst" in ck.get_registry().names("denoiser")
    assert "'broken' failed to load: ModuleNotFoundError" in caplog.text


def test_autoloading_can_be_limited(registry, monkeypatch):
    monkeypatch.setenv("CASSIKIT_PLUGINS", "pgdudst")
    ck.get_registry.cache_clear()
    assert ck.get_registry().names("denoiser") == ["dst", "mixs2"]


@pytest.mark.parametrize("plugin", sorted({point.name for point in entry_points(group="cassikit")}))
def test_each_plugin_builds_its_methods_when_loaded_alone(registry, monkeypatch, plugin):
    monkeypatch.setenv("CASSIKIT_PLUGINS", plugin)
    ck.get_registry.cache_clear()
    for name in ck.get_registry().names("method"):
        assert complete(ck.Selection(name).spec(), {}).bands == 28


@pytest.mark.parametrize(
    "name",
    ["gap-tv", "desci", "twist", "admm-net", "gap-net", "dauhst", "dgsmp", "lrdun", "pgdudst", "default"],
)
def test_every_unfolding_shows_every_stage(name):
    method, operator = ck.build(name, stages=3).eval(), ck.SingleDisperser(torch.rand(16, 16))
    y = operator(torch.rand(1, 28, 16, 16))
    with torch.no_grad():
        stages = method(y, operator, every_stage=True)
        torch.testing.assert_close(stages[-1], method(y, operator))
    assert len(stages) == 3 and not torch.equal(stages[0], stages[1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "pgdudts"}, "Did you mean 'pgdudst'"),
        ({"framework": "pgduf", "denoiser": "dts"}, "Unknown denoiser 'dts'"),
        (
            {"method": "pgdudst", "options": {"denoiser.dense_blok": False}},
            "Did you mean 'denoiser.dense_block'",
        ),
        ({"method": "pgdudst", "options": {"width": 30}}, "width = 30 is not allowed.*multiple of 4"),
        ({"method": "default", "stages": 10**9}, "--stages.*not allowed"),
        ({"method": "pgdudst", "denoiser": "tv"}, "not both"),
        ({"method": "missing.toml"}, "Cannot read the spec missing.toml"),
        ({"weights": "missing.safetensors"}, "no such file"),
        ({"method": "gap-tv", "weights": "pgdudst"}, "carries its own spec"),
        ({"method": "pgdudst", "stages": 11}, "cassikit train --method pgdudst --stages 11 --data"),
        ({"weights": "pgdudst", "options": {"dense_block": False}}, "does not fit.*dense.* is not expected"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ck.CassiError, match=message):
        ck.load(**arguments)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("framework = gap", "not valid UTF-8 TOML"),
        ('framework = "gap"', "give a framework and a denoiser"),
        ('framework = "gap"\ndenoiser = "tv"\nstage = 3', "Did you mean 'stages'"),
        ('framework = "gap"\ndenoiser = {name = "tv", wieght = 1}', "Did you mean 'weight'"),
        ('framework = "gap"\ndenoiser = "tv"\nversion = 2', "Upgrade cassikit"),
    ],
)
def test_bad_spec_files_are_explained(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ck.CassiError, match=f"mine.*{message}"):
        ck.load(tmp_path / "mine.toml")


def test_a_spec_saved_by_notepad_reads_the_same(tmp_path):
    (tmp_path / "mine.TOML").write_bytes(
        b'\xef\xbb\xbfframework = "gap"\r\ndenoiser = "tv"\r\nstages = 4\r\n'
    )
    assert ck.load(str(tmp_path / "mine.TOML")).spec.stages == 4


@given(st.integers(1, 9), st.floats(0.01, 5), st.booleans(), st.text(st.characters(codec="utf-8")))
def test_specs_survive_toml(tmp_path_factory, stages, weight, coupled, description):
    options = {"weight": weight, "coupled": coupled, "description": description}
    spec = ck.build("gap-tv", stages=stages, options=options).spec
    path = tmp_path_factory.getbasetemp() / "round-trip.toml"
    path.write_bytes(tomli_w.dumps(spec.given()).encode())
    assert ck.build(path).spec == spec


def test_overrides_are_toml_or_text():
    parsed = parse_overrides(["stages=5", "inception = false", "sigma=[1, 0.5]", "canvas=scene"])
    assert parsed == {"stages": 5, "inception": False, "sigma": [1, 0.5], "canvas": "scene"}


def test_a_pair_takes_the_shipped_weights_and_their_stage_count():
    shipped = ck.load("pgdudst")
    assert ck.load(framework="pgduf", denoiser="dst").weights_sha256 == shipped.weights_sha256 is not None
    assert ck.build(framework="pgduf", denoiser="dst").spec.stages == shipped.spec.stages


@pytest.mark.parametrize(
    ("bands", "step", "first", "last"), [(28, 2, 900, 1700), (4, 3, 450, 650), (100, 1, 430, 860)]
)
def test_default_is_chosen_beyond_its_training_since_it_still_wins(bands, step, first, last):
    wavelengths = torch.linspace(first, last, bands)
    operator = ck.SingleDisperser(ck.generate_mask(32, 64), bands, step, wavelengths=wavelengths)
    cube = torch.from_numpy(ck.generate_scene(32, 64, torch.linspace(450, 650, bands).tolist()))[None]
    method = ck.Selection().load_for(operator)
    assert method.name == "default"
    ours, other = (
        (ck.Runner(m)(operator(cube), operator) - cube).norm() for m in (method, ck.load("gap-tv"))
    )
    assert ours < other


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: ck.get_registry().get("operator", "dual-disperser")(torch.rand(8, 64)), "default"),
        (lambda: ck.get_registry().get("operator", "multi-shot")(torch.rand(2, 8, 64)), "default"),
        (lambda: ck.Operator(torch.rand(8, 64), optics=[ck.Blur(1)]), "gap-tv"),
        (lambda: ck.SingleDisperser(torch.rand(64, 1)), "gap-tv"),
    ],
    ids=["dual disperser", "two shots", "blur alone", "one pixel wide"],
)
def test_weights_are_chosen_only_for_the_kinds_of_camera_that_they_met(make, expected):
    assert ck.Selection().load_for(make()).name == expected


def test_importing_is_light_and_changes_no_setting():
    script = """
import os, sys
import cassikit.cli.app
assert not {"torch", "numpy"} & set(sys.modules)
import torch, cassikit as ck
def settings():
    return dict(os.environ), torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()
before = settings()
ck.get_registry()
assert not {"numba", "timm", "matplotlib", "colour", "torch._dynamo"} & set(sys.modules)
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_mask_per_band_with_no_dispersion_is_a_dual_disperser():
    assert ck.Selection().load_for(ck.SingleDisperser(torch.rand(28, 8, 8), step=0)).name == "gap-tv"


def test_a_scene_far_narrower_than_its_dispersion_gets_a_classical_method():
    assert ck.Selection().load_for(ck.SingleDisperser(torch.rand(68, 20), 64, 3)).name == "gap-tv"
    assert ck.Selection().load_for(ck.SingleDisperser(torch.rand(68, 20), 28, 2, "down")).name == "default"
