import copy

import pytest
import torch
from torch import nn

import cassikit as ck


@pytest.fixture
def problem(camera, scene):
    operator = camera.operator().rows(slice(0, 32))
    cube = torch.from_numpy(scene[:32]).permute(2, 0, 1)[None]
    return cube, operator(cube), operator


def test_the_score_is_the_error_at_pixels_that_were_hidden(problem):
    cube, y, operator = problem
    seen = []

    def a_tenth_too_bright(frames, camera):
        seen.append((frames, camera.valid))
        return 1.1 * cube

    assert ck.held_out_score(a_tenth_too_bright, y, operator) == pytest.approx(20, abs=0.01)
    ((frames, valid),) = seen
    assert valid.mean() == pytest.approx(0.97, abs=0.001)
    assert torch.equal(frames, y * valid)


def test_the_score_ranks_cameras_and_methods(problem):
    _, y, operator = problem
    good, poor = ck.load("gap-tv"), ck.load("gap-tv", stages=3)
    best = ck.held_out_score(good, y, operator)
    assert best > ck.held_out_score(poor, y, operator) + 1
    assert best > ck.held_out_score(good, y, operator.replace(mask=operator.mask.roll(1, 0))) + 1


class Blur(nn.Module):
    """A denoiser that starts far too dim."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, cube):
        return self.gain * nn.functional.avg_pool2d(cube, 3, 1, 1, count_include_pad=False)


def test_adapting_raises_the_score_and_leaves_the_original_alone(problem):
    _, y, operator = problem
    method = ck.build(framework="gap", denoiser=Blur, stages=1)
    before = copy.deepcopy(method.state_dict())
    adapted = ck.adapt(method, y, operator)
    assert ck.held_out_score(adapted, y, operator, 1) > ck.held_out_score(method, y, operator, 1) + 0.1
    torch.testing.assert_close(method.state_dict(), before)
    with pytest.raises(ck.CassiError, match="needs a learned method"):
        ck.adapt(ck.load("gap-tv"), y, operator)
