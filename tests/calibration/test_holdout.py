import pytest
import torch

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


def test_the_score_ranks_cameras(problem):
    _, y, operator = problem
    method, moved = ck.load("gap-tv"), operator.replace(mask=operator.mask.roll(1, 0))
    assert ck.held_out_score(method, y, operator) > ck.held_out_score(method, y, moved) + 1
