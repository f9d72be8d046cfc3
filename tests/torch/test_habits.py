"""What training loops do besides one forward and one backward pass."""

import gc
import weakref

import pytest
import torch
from rig import Block, Chain, Pair, rows, train
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_meter import observe

import lowtide

pytestmark = pytest.mark.filterwarnings("error::lowtide.BudgetWarning")

TIGHT = {"budget": "7MiB", "exact": True}


def stateful():
    return Chain(lambda: nn.Sequential(nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(0.2)))


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.left, self.right = Chain(end=torch.tanh), nn.Linear(32, 32), nn.Linear(32, 4)

    def forward(self, x):
        hidden = self.trunk(x)
        return {"loss": self.left(hidden).mean(), "side": self.right(hidden), "best": hidden.argmax(), "x": x[:2]}


def test_outputs_without_a_gradient_cost_nothing_and_give_none():
    pair, step = Pair(Heads(), **TIGHT), train(rows(), loss=lambda output: output["loss"])
    pair.check(step)
    pair.check_memory(step)
    assert pair.model.right.weight.grad is None and len(pair.plans) == 1


@pytest.mark.parametrize("loss", [lambda out: out["side"].sum(), lambda out: out["loss"] + out["side"].std()])
def test_a_wrong_guess_at_the_outputs_in_use_is_put_right(loss):
    pair, step = Pair(Heads(), **TIGHT), train(rows(), loss=loss)
    for _ in range(3):
        pair.check(step)
    assert len(pair.plans) == 3 and pair.peak(step) <= 7 << 20


def test_retain_graph_gives_the_same_again_within_the_budget():
    pair, x = Pair(stateful(), budget="9MiB", exact=True), rows()

    def step(model):
        loss = model(x)
        loss.backward(retain_graph=True)
        (2 * loss).backward()

    pair.check(step)
    assert pair.peak(step) <= 9 << 20


def test_a_second_backward_pass_needs_retain_graph():
    loss = Pair(Chain()).compiled(rows(8))
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_changed_output_is_computed_again_and_a_changed_input_is_refused():
    pair, x = Pair(Chain(end=torch.sigmoid), exact=True), rows(8)
    pair.compiled(x).mul_(2).sum().backward()
    (pair.eager(x) * 2).sum().backward()
    assert torch.equal(pair.model.layers[0][0].weight.grad, pair.eager.layers[0][0].weight.grad)
    output = pair.compiled(x)
    x.zero_()
    with pytest.raises(lowtide.LowtideError, match="inplace"):
        output.sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_between_steps(mode):
    pair, x = Pair(stateful(), budget="9MiB", exact=True), rows()

    def step(model):
        model.train()(x).backward()
        with mode():
            return model(x) + model.eval()(x)

    pair.check(step)
    pair.check(step)


def test_autocast():
    pair, x = Pair(Chain(), budget="4MiB", exact=True), rows()

    def step(model):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x)
        loss.backward()
        return loss

    pair.check(step)
    pair.check_memory(step)


def test_accumulation_with_tied_and_frozen_weights():
    model, batches = Chain(), [rows() for _ in range(3)]
    model.layers[5][0].weight = model.layers[2][0].weight
    model.layers[:2].requires_grad_(False)
    pair = Pair(model, **TIGHT)

    def step(model):
        for x in batches:
            (model(x) / 3).backward()

    pair.check(step)
    earlier_gradients = sum(p.grad.nbytes for p in model.parameters() if p.requires_grad)
    assert pair.peak(step) - earlier_gradients <= pair.plans[0].peak_bytes


def test_gradients_that_autograd_would_copy_are_counted():
    class Shared(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b, self.c = (nn.Parameter(torch.randn(512, 512)) for _ in range(3))

        def forward(self):
            return (self.a + self.b).sin().sum() + self.c.sum()

    pair = Pair(Shared(), budget="1GB")
    pair.check(train())
    pair.check_memory(train())


def test_a_float_that_changes():
    class Scaled(Chain):
        def forward(self, x, scale):
            return super().forward(x * scale)

    pair = Pair(Scaled(), exact=True)
    for scale in (step / 7 for step in range(1, 12)):
        pair.check(train(rows(8), scale))


def test_checkpoints_that_are_already_there():
    class Checkpointed(Chain):
        def forward(self, x):
            return checkpoint(self.layers, x, use_reentrant=False).mean()

    pair, step = Pair(Checkpointed(lambda: nn.Dropout(0.1)), **TIGHT), train(rows())
    pair.check(step)
    pair.check_memory(step)


def test_checkpoints_are_not_lost_without_a_budget():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            for block in self:
                x = checkpoint(block, x, use_reentrant=False)
            return x.square().mean()

    pair = Pair(Checkpointed(*(Block() for _ in range(6))), dynamic=True, exact=True)
    step = train(rows(1024).requires_grad_())
    pair.check(step)
    assert pair.peak(step) <= pair.peak(step, eager=True)


def test_an_unknown_op_runs_once():
    calls = []

    @torch.library.custom_op("tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(x.shape)
        return x + torch.rand(())

    counted.register_fake(torch.empty_like)
    counted.register_autograd(lambda _, gradient: gradient)

    class Counted(nn.Module):
        def forward(self, x):
            return counted(nn.functional.dropout(x))

    model = Chain()
    model.layers[3].append(Counted())
    Pair(model, **TIGHT).check(train(rows()))
    assert len(calls) == 2


def test_a_size_that_depends_on_data_is_refused():
    with pytest.raises(lowtide.LowtideError, match="depends on data"):
        Pair(Chain(end=lambda x: x[x > 0].sum())).compiled(rows(8))


def test_a_forward_pass_that_is_dropped_leaves_nothing_behind():
    model = Pair(Chain(end=torch.sigmoid), budget="1GB").compiled
    model(rows(8))
    gc.collect()
    gc.disable()
    try:
        storage = weakref.ref(model(rows(8)).untyped_storage())
        assert storage() is None
    finally:
        gc.enable()


def test_the_first_step_may_run_under_the_profiler_and_keeps_the_budget():
    pair, step = Pair(Chain(), **TIGHT), train(rows())
    assert 0 < observe(lambda: step(pair.compiled))[0] <= 7 << 20
    pair.check_memory(step)
