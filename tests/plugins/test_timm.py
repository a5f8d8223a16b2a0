import sys

import pytest
import torch

import cassikit as ck
from cassikit_timm.denoiser import TimmDenoiser


@pytest.mark.parametrize("backbone", ["resnet18", "convnext_atto", "mobilenetv3_small_050"])
def test_the_backbone_is_trained_as_the_encoder(backbone):
    pytest.importorskip("timm")
    operator = ck.SingleDisperser(torch.rand(13, 21), bands=5)
    method = ck.build(framework="hqs", denoiser="timm", stages=1, bands=5, options={"backbone": backbone})
    cube = method(operator(torch.rand(2, 5, 13, 21)), operator)
    cube.square().sum().backward()
    assert cube.shape == (2, 5, 13, 21)
    assert all(p.grad is not None for p in method.parameters())


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("resnet_18", "nearest: resnet18"),
        ("local-dir:resnet18", "not a timm model"),
        ("vit_tiny_patch16_224", "convolutional"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused(backbone, message):
    pytest.importorskip("timm")
    with pytest.raises(ck.CassiError, match=message):
        TimmDenoiser(3, backbone=backbone)


def test_without_timm_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(ck.CassiError, match="pip install timm"):
        TimmDenoiser(3)
