"""`default`: its lamp, cameras, efforts and σ."""

import pytest
import torch
from scipy.stats import spearmanr

import cassikit as ck
from cassikit.metrics import psnr
from cassikit_default import lamp as lamp_module
from cassikit_default.basis import Basis
from cassikit_default.lamp import band_gains
from cassikit_default.views import VIEWS

NM = torch.tensor(ck.Camera.wavelengths)
TUBE = 0.03 + sum(torch.exp(-0.5 * ((NM - line) / 4) ** 2) for line in (489, 546, 612))


def scene(seed=0):
    return torch.from_numpy(ck.generate_scene(64, 96, NM.tolist(), seed))[None]


def score(cube, operator, y=None, method="default", effort="normal"):
    run = ck.Runner(ck.load(method), effort=effort)
    return psnr(run(operator(cube) if y is None else y, operator)[0], cube[0])


def shots(count):
    return [ck.SingleDisperser(ck.generate_mask(64, 96, seed), step=1.5) for seed in range(count)]


@pytest.mark.parametrize("count", [1, 2])
def test_the_true_estimate_gives_the_true_gains_past_dead_pixels(count):
    basis, operator = Basis(4, 28, NM), ck.Stack(*shots(count))
    operator = operator.replace(valid=(torch.rand(operator.frame_shape) > 0.05).float())
    coefficients = torch.cat([1 + torch.rand(1, 1, 64, 96), 0.1 * torch.randn(1, 3, 64, 96)], 1)
    gains = 1 + 0.01 * torch.randn(28)
    y = operator(basis.cube(coefficients) * gains[:, None, None])
    torch.testing.assert_close(band_gains(y, operator, basis, coefficients, 0), gains, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("lamp", "least_gain"), [(TUBE, 8), (torch.ones(28), -0.2)], ids=["tube", "flat"])
def test_it_gains_under_a_tube_and_costs_nothing_under_flat_light(lamp, least_gain, monkeypatch):
    cube, operator = scene() * lamp[:, None, None], ck.SingleDisperser(ck.generate_mask(64, 96))
    y = ck.Noise("shot", 12)(operator(cube))
    fitted = score(cube, operator, y)
    monkeypatch.setattr(lamp_module, "STAGES", ())
    assert fitted > score(cube, operator, y) + least_gain


def test_the_tint_is_a_power_of_the_spectrum_and_outlasts_a_new_lamp():
    spectrum = torch.tensor([-1.0, 0.5, 1, 4, 9, 25])
    basis = Basis(3, 6, spectrum).tinted(spectrum, 0.5)
    expected = torch.tensor([0.5, 0.5, 1, 4, 9, 25]).sqrt()
    torch.testing.assert_close(basis.matrix[:, 0], expected / expected.mean())
    relit = basis.relit(torch.tensor([1.0, 3, 1, 3, 1, 3]))
    lit = expected * relit.lamp
    torch.testing.assert_close(relit.matrix[:, 0], lit / lit.mean())


def test_the_tint_gains_under_coloured_light():
    cube, operator = scene() * (0.02 + ((NM - 450) / 200) ** 4)[:, None, None], shots(1)[0]
    y, method = operator(cube), ck.load("default")
    tinted = psnr(ck.Runner(method)(y, operator)[0], cube[0])
    method.network.tint = 0
    assert tinted > psnr(ck.Runner(method)(y, operator)[0], cube[0]) + 0.5


def test_each_frame_of_a_batch_has_its_own_lamp_mask_and_dead_pixels():
    cubes, method = torch.cat([scene(0), scene(1) * TUBE[:, None, None]]), ck.load("default")
    masks, valid = torch.rand(2, 1, 64, 96), (torch.rand(2, 64, 150) > 0.02).float()
    both, second = (ck.SingleDisperser(masks[part], valid=valid[part]) for part in (slice(2), slice(1, 2)))
    with torch.no_grad():
        together = method(both(cubes), both, every_stage=True)[-1, 1:]
        torch.testing.assert_close(together, method(second(cubes[1:]), second), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("height", "width", "bands"), [(1, 40, 28), (2, 1, 1), (9, 9, 3)])
def test_a_tiny_or_dark_frame_stays_finite(height, width, bands):
    operator = ck.SingleDisperser(torch.rand(height, width), bands)
    for cube in (torch.rand(1, bands, height, width), torch.zeros(1, bands, height, width)):
        assert ck.Runner(ck.load("default"))(operator(cube), operator).isfinite().all()


def test_each_further_measurement_helps():
    cube, (first, *others) = scene(), shots(4)
    clear = torch.ones(64, 96)
    rgb = [ck.Operator(clear, gain=torch.exp(-0.5 * ((NM - nm) / 30) ** 2)) for nm in (610, 540, 470)]
    more = [[], others[:1], others, [ck.Operator(clear)], rgb]
    one, two, four, grey, colour = (score(cube, ck.Stack(first, *cameras)) for cameras in more)
    assert one + 4 < two + 2 < four
    assert one + 4 < grey + 2 < colour


@pytest.mark.parametrize(
    "make",
    [
        lambda: ck.get_registry().get("operator", "dual-disperser")(ck.generate_mask(64, 150)),
        lambda: ck.SingleDisperser(ck.generate_mask(64, 96), gain=TUBE + 0.1),
        lambda: ck.SingleDisperser(ck.generate_mask(64, 96), step=0.5, direction="up"),
    ],
    ids=["dual disperser", "known lamp", "small step"],
)
def test_it_is_chosen_for_other_cameras_and_beats_gap_tv(make):
    assert ck.load("default").untrained_for(make()) is None
    assert score(scene(), make()) > score(scene(), make(), method="gap-tv") + 1


def test_more_effort_gives_a_better_cube():
    fast, normal, best = (score(scene(), shots(1)[0], effort=effort) for effort in ("fast", "normal", "best"))
    assert fast < normal < best


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_is_undone_after_padding(view):
    images = torch.rand(1, 2, 5, 7)
    assert torch.equal(view.back(torch.nn.functional.pad(view(images), (0, 1, 0, 3)), (5, 7)), images)


@pytest.mark.parametrize("effort", ["fast", "normal", "best"])
def test_sigma_covers_and_ranks_the_errors_in_the_frames_units(effort):
    cube, operator = 1000 * scene(), ck.SingleDisperser(ck.generate_mask(64, 96), direction="left")
    run = ck.Runner(ck.load("default"), effort=effort)
    estimate, sigma = run(operator(cube), operator, with_sigma=True)
    errors = (estimate - cube).abs()
    torch.testing.assert_close(estimate, run(operator(cube), operator))
    assert 0.85 < (errors < 2 * sigma).float().mean() < 0.99
    assert spearmanr(sigma.norm(dim=1).ravel(), errors.norm(dim=1).ravel()).statistic > 0.55


def test_a_method_without_sigma_and_an_unknown_effort_are_refused():
    operator = shots(1)[0]
    with pytest.raises(ck.CassiError, match="gap-tv gives no uncertainty"):
        ck.Runner(ck.load("gap-tv"))(operator(scene()), operator, with_sigma=True)
    with pytest.raises(ck.CassiError, match="Did you mean 'best'"):
        ck.Runner(ck.load("default"), effort="bets")


def test_stray_light_where_the_mask_is_dark_gives_smaller_errors_and_bounded_spikes(monkeypatch):
    cube, run = scene(), ck.Runner(ck.load("default"))

    def errors(seed):
        operator = ck.SingleDisperser(ck.generate_mask(64, 96, seed, leak=0.02, blur=0))
        y = operator(cube)
        blurred = torch.nn.functional.avg_pool2d(y, 3, 1, 1).lerp(y, 0.6)
        return (run(blurred, operator) - cube).flatten()

    # One spike depends much on the mask.
    allowing = torch.stack([errors(seed) for seed in range(8)])
    assert allowing.abs().amax(1).mean() < 0.7
    monkeypatch.setattr("cassikit_default.adaptive.STRAY", 0)
    assert allowing.norm() < 0.98 * torch.stack([errors(seed) for seed in range(8)]).norm()
