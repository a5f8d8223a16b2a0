import torch

from cassikit.training.soap import Soap


def test_it_beats_adam_where_the_inputs_are_correlated():
    inputs = torch.randn(256, 12) * torch.logspace(0, -2, 12) @ torch.linalg.qr(torch.randn(12, 12))[0]
    targets = inputs @ torch.randn(12, 6)

    def final_loss(optimizer_class):
        weight = torch.zeros(12, 6, requires_grad=True)
        optimizer = optimizer_class([weight], lr=0.05, weight_decay=0)
        for step in range(200):
            optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 200)
            optimizer.zero_grad()
            (loss := (inputs @ weight - targets).square().mean()).backward()
            optimizer.step()
        return loss

    assert final_loss(Soap) < final_loss(torch.optim.Adam) / 10


def test_on_a_vector_it_is_adam():
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    optimizers = Soap([ours], 0.1), torch.optim.Adam([theirs], 0.1, (0.9, 0.98), eps=1e-10)
    for _ in range(10):
        ours.grad = theirs.grad = torch.randn(5)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
