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


def test_the_held_out_score_hides_and_judges_no_pixel_of_a_side_image():
    operator = ck.Stack(ck.SingleDisperser(torch.rand(16, 16), 4), ck.Operator(torch.ones(16, 16), 4))
    cube = torch.rand(1, 4, 16, 16)
    y = operator(cube)
    y[:, 16:] *= 100

    def reconstruct(frame, camera):
        assert camera.valid[16:, :16].all() and not camera.valid[:16].all()
        return 0.9 * cube

    assert ck.held_out_score(reconstruct, y, operator) == pytest.approx(20, abs=1e-3)
