import pytest
import torch

import cassikit as ck
from cassikit.data.folder import find_scenes
from cassikit.methods.method import mask_digest
from cassikit.metrics import psnr
from cassikit_lrdun.network import Modulation, householder


def test_the_published_weights_give_the_authors_score(data):
    method = ck.import_weights(data / "checkpoints/lrdun_3stg_simulation.safetensors", "lrdun")
    operator = ck.SingleDisperser(ck.read(data / "masks/simulation_256.mat"))
    flowers = next(scene for scene in find_scenes(data / "cave/test") if "flowers" in scene.name)
    truth = torch.from_numpy(flowers.load(operator.wavelengths, 2))
    assert psnr(ck.Runner(method)(operator(truth[None]), operator)[0], truth) == pytest.approx(37.2, abs=0.1)
    assert method.card["mask_sha256"] == mask_digest(operator)


def test_the_weights_for_real_captures_are_recognised_and_keep_the_frames_units(data):
    method = ck.import_weights(data / "checkpoints/lrdun_3stg_real.safetensors", "lrdun")
    operator = ck.SingleDisperser(ck.read(data / "masks/real_660.mat"))
    assert method.card["mask_sha256"] == mask_digest(operator)
    assert "do not redistribute" in method.card["terms"]
    frame = 4095 * torch.from_numpy(ck.read(min((data / "captures").glob("*.mat"))))[None, 280:400]
    strip = operator.rows(slice(280, 400))
    assert (strip(ck.Runner(method)(frame, strip, unknown_units=True)) - frame).norm() < 0.2 * frame.norm()


@pytest.mark.parametrize(
    ("told", "truth"), [({"trained_for": "simulation"}, "--trained-for real"), ({"stages": 9}, "--stages 3")]
)
def test_a_flag_that_contradicts_the_authors_file_is_refused(data, told, truth):
    with pytest.raises(ck.CassiError, match=f"authors' file for {truth}"):
        ck.import_weights(data / "checkpoints/lrdun_3stg_real.safetensors", "lrdun", **told)


def test_as_another_method_the_checkpoint_is_refused_by_its_tensors(data):
    with pytest.raises(ck.CassiError, match=r"does not fit hdnet: head\.weight is missing"):
        ck.import_weights(data / "checkpoints/lrdun_3stg_real.safetensors", "hdnet")


@pytest.mark.parametrize("shape", [(2, 28, 11), (1, 5, 5), (1, 1, 1)])
def test_the_exportable_qr_has_lapacks_signs(shape):
    columns = torch.randn(shape, dtype=torch.double)
    torch.testing.assert_close(householder(columns), torch.linalg.qr(columns).Q)


@pytest.mark.parametrize("shape", [(2, 16, 23, 29), (1, 5, 3, 8), (3, 35, 12, 17)])
def test_the_modulation_kernel_matches_torch(shape):
    layer, image = Modulation(shape[1]), torch.randn(shape)
    for parameter in layer.parameters():
        parameter.data.normal_(0, 0.2)
    with torch.no_grad():
        ours = layer(image)
        normed = layer.double().norm(image.double())
        expected = image + layer.project(layer.depthwise(layer.gate(normed)) * layer.value(normed))
    torch.testing.assert_close(ours.double(), expected, atol=1e-5, rtol=1e-4)
