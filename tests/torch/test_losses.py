"""Every common loss is chunked between any two tokens, by one plan for every length."""

import pytest
import torch
from rig import Pair, train
from torch import nn
from torch.nn import functional

WORDS = 2000


class Head(nn.Linear):
    def __init__(self, loss):
        super().__init__(16, WORDS)
        self.loss = loss

    def forward(self, x, target):
        return self.loss(super().forward(x), target)


def entropy(logits, target):
    return functional.cross_entropy(logits.reshape(-1, WORDS), target.reshape(-1))


def chosen(logits, target):
    return logits.log_softmax(-1).gather(-1, target[..., None]).squeeze(-1)


def preference(logits, target):
    better, worse = chosen(logits, target).sum(-1)
    return -functional.logsigmoid(0.01 * (better - worse))


def policy(logits, target):
    ratio = ((now := chosen(logits[:, :-1] / 0.7, target[:, 1:])) - now.detach()).exp()
    counts = target[:, 1:] > 100
    return -(torch.min(ratio, ratio.clamp(0.8, 1.2)) * counts).sum() / counts.sum()


def distillation(logits, target):
    return functional.kl_div(logits.log_softmax(-1), (2 * logits.detach()).softmax(-1), reduction="batchmean")


LOSSES = {
    "preference": preference,
    "policy": policy,
    "distillation": distillation,
    "shifted and capped": lambda z, y: entropy((z / 3).tanh()[..., :-1, :].contiguous(), y[:, 1:]),
    "shifted and transposed": lambda z, y: functional.cross_entropy(z[:, :-1].transpose(1, 2), y[:, 1:]),
    "logsumexp": lambda z, y: (z.logsumexp(-1) - z.gather(-1, y[..., None])[..., 0]).mean(),
    "accuracy": lambda z, y: entropy(z, y) + (z.argmax(-1) == y).float().mean(),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_takes_less_than_the_logits_of_one_sequence(name):
    pair = Pair(Head(LOSSES[name]), dynamic=True, budget="3MB")
    for length in 500, 371:
        step = train(torch.randn(2, length, 16), torch.randint(WORDS, (2, length)))
        pair.check(step, tolerance=1e-4)
        assert pair.peak(step) <= 3_000_000
    assert len(pair.plans) == 1 and pair.did("chunk")


def test_one_sequence_that_is_transposed():
    pair = Pair(Head(lambda z, y: functional.cross_entropy(z.transpose(1, 2), y)), budget="3MB")
    pair.check(train(torch.randn(1, 1000, 16), torch.randint(WORDS, (1, 1000))), tolerance=1e-4)


def test_shifted_logits_that_are_also_returned():
    pair = Pair(Head(lambda z, y: (entropy(z[:, :-1], y[:, 1:]), z, z.clone())), budget="19MB")
    inputs = torch.randn(2, 500, 16), torch.randint(WORDS, (2, 500))

    def step(model):
        loss, logits, copy = model(*inputs)
        loss.backward()
        copy.detach().zero_()
        return logits

    pair.check(step, tolerance=1e-4)
    assert pair.did("chunk")
