"""Designing a mask."""

import numpy as np
import pytest
import torch
from PIL import Image

import cassikit as ck
from cassikit.training.apertures import Aperture

SMALL = {"method": "gap-tv", "stages": 3, "bands": 6, "data": "train", "val": "val"}


@pytest.fixture
def scenes(cli):
    for seed, name in enumerate(["train/a", "train/b", "val/c"]):
        ck.write(f"{name}.npy", ck.generate_scene(32, 64, np.linspace(450, 650, 6), seed).transpose(1, 2, 0))


def test_the_file_is_binary_with_whole_elements_and_scores_what_is_said(scenes):
    designed = ck.design_mask(**SMALL, out="mask.bmp", size=(32, 128), element=2, open_share=0.25, steps=6)
    assert Image.open("mask.bmp").mode == "1"
    mask = ck.read("mask.bmp")
    np.testing.assert_array_equal(mask > 0, np.kron(designed.mask[::2, ::2], np.ones((2, 2))))
    assert designed.mask.mean() == 0.25 and designed.psnr > designed.random_psnr
    (row,) = ck.bench("gap-tv", stages=3, bands=6, data="val", mask=mask[:, :64]).results
    assert row.psnr == pytest.approx(designed.psnr, abs=0.01)


def test_the_design_turns_with_the_dispersion(scenes):
    right = ck.design_mask(**SMALL, size=(20, 30), steps=1).mask
    np.testing.assert_array_equal(
        ck.design_mask(**SMALL, size=(30, 20), direction="down", steps=1).mask, right.T
    )


def test_an_elements_gradient_is_the_sum_over_its_pixels():
    aperture = Aperture(ck.SingleDisperser(torch.ones(4, 4), 100), 2, 0.5)
    rows, columns = aperture.tile_shape
    scores, weights = torch.rand(rows, columns, requires_grad=True), torch.rand(4 * rows, 2 * columns)
    (aperture.mask(scores, *weights.shape) * weights).sum().backward()
    torch.testing.assert_close(scores.grad, weights.view(2, rows, 2, columns, 2).sum((0, 2, 4)))
    assert 2 * columns > 198


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--out", "a.jpg"], "must end in"), (["--out", "a.png", "--element", 0], "--element")],
)
def test_mistakes_are_explained(cli, flags, message):
    result = cli("mask", "design", *flags)
    assert result.status == 1 and message in result.err
