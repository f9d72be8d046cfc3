"""The budget holds, the prediction is right, and the results are eager mode's."""

import re

import pytest
import torch
from rig import Chain, Language, Pair, rows, text, train
from torch import nn
from torch.nn import functional
from torch_meter import observe

import lowtide


def convolutions():
    """Kernels with a workspace, results that nothing reads, and statistics that must be updated once."""
    blocks = [[nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)] for _ in range(6)]
    return nn.Sequential(*(layer for block in blocks for layer in block), nn.AdaptiveMaxPool2d(1))


def encoder(dropout):
    """Mostly views. Without dropout, attention is one kernel that is tagged as random all the same."""
    return nn.Sequential(*(nn.TransformerEncoderLayer(32, 2, 64, dropout, batch_first=True) for _ in range(3)))


def noisy():
    return Chain(lambda: nn.Sequential(nn.Tanh(), nn.Dropout(0.3)))


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (Chain, (8192, 32)),
        (noisy, (8192, 32)),
        (convolutions, (8, 8, 64, 64)),
        (lambda: encoder(0.0), (32, 64, 32)),
        (lambda: encoder(0.1), (32, 64, 32)),
    ],
    ids=["chain", "dropout", "batch norm", "fused attention", "attention with dropout"],
)
def test_recomputation_keeps_the_budget_and_every_bit(build, shape):
    class WithLoss(nn.Sequential):
        def forward(self, x):
            return super().forward(x).sin().mean()

    pair, step = Pair(WithLoss(build()), budget="55%", exact=True), train(torch.randn(shape))
    pair.check(step)
    pair.check(step)
    pair.check_memory(step)
    assert pair.did("recompute") and pair.did("in-place") and len(pair.plans) == 1
    assert pair.peak(step) < 0.65 * pair.peak(step, eager=True)


def test_repeats_happen_only_where_the_budget_needs_them():
    step, flops = train(rows()), []
    for budget in "1GB", "6MiB":
        pair = Pair(Chain(), budget=budget, exact=True)
        step(pair.compiled)
        flops.append(observe(lambda pair=pair: step(pair.compiled))[1])
    assert flops[0] == observe(lambda: step(pair.eager))[1] < flops[1]


@pytest.mark.parametrize("exact", [True, False])
def test_a_budget_out_of_reach_names_one_that_can_be_met(exact):
    step = train(*text())
    with pytest.raises(lowtide.BudgetError, match="within 1,000 bytes; the lowest budget that can be met") as missed:
        step(Pair(Language(), budget=1000, exact=exact).compiled)
    pair = Pair(Language(), budget=missed.value.lowest_bytes, exact=exact)
    pair.check(step, tolerance=1e-5)
    assert pair.peak(step) <= missed.value.lowest_bytes


def test_the_lowest_budget_is_not_inflated_by_a_tiny_request():
    pair, step = Pair(Chain(lambda: nn.Dropout(0.1)).double(), budget=1, exact=True), train(rows().double())
    with pytest.raises(lowtide.BudgetError) as missed:
        step(pair.compiled)
    assert missed.value.lowest_bytes < pair.peak(step, eager=True)


@pytest.mark.parametrize(
    "loss", [{}, {"reduction": "sum"}, {"weight": torch.linspace(1, 2, 2000)}], ids=["mean", "sum", "class weights"]
)
def test_a_loss_is_chunked_with_its_gradients_at_no_extra_flops(loss):
    pair, step = Pair(Language(**loss), budget="3MB"), train(*text(), loss=lambda value: value / 3)
    pair.check(step, tolerance=1e-5)
    pair.check_memory(step)
    assert pair.did("chunk")
    assert observe(lambda: step(pair.compiled))[1] == observe(lambda: step(pair.eager))[1]


def test_a_chunk_leaves_its_operands_intact():
    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(32, 512), nn.Linear(512, 32)

        def forward(self, x):
            x = functional.dropout(x).sin()
            return (self.down(self.up(x.tanh()).relu()).cumsum(0) * x).mean()

    pair = Pair(Wide(), budget="8MB")
    pair.check(train(rows()), tolerance=1e-5)
    assert pair.did("chunk") and pair.peak(train(rows())) <= 8_000_000


def test_a_backward_pass_that_is_not_linear_sees_the_real_tangent():
    class Clip(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.clamp(-0.1, 0.1)

    pair = Pair(Language(lambda x: Clip.apply(x)), budget="3MB")
    pair.check(train(*text(), loss=lambda value: value * 100), tolerance=1e-5)
    assert pair.did("chunk")


def test_a_loss_is_chunked_under_autocast():
    pair, inputs = Pair(Language(), budget="3MB"), text()

    def step(model):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(*inputs)
        loss.backward()

    pair.check(step, tolerance=2e-2)
    assert pair.did("chunk") and pair.peak(step) <= 3_000_000


def test_a_looser_budget_is_met_too():
    class Returning(Language):
        def forward(self, tokens, target):
            logits = functional.linear(self.words(tokens), self.words.weight)
            return functional.cross_entropy(logits.view(-1, 2000), target.view(-1)), logits

    step = train(*text(), loss=lambda output: output[0])
    with pytest.raises(lowtide.BudgetError, match=r"returns f32\[2, 500, 2000\].*test_budget.py.*lambda") as missed:
        step(Pair(Returning(), budget="6MB").compiled)
    for factor in 1, 1.3, 1.9, 2.1:
        torch.compiler.reset()
        pair = Pair(Returning(), budget=int(factor * missed.value.lowest_bytes))
        assert pair.peak(step) <= factor * missed.value.lowest_bytes


def test_a_missed_budget_may_only_warn():
    pair = Pair(Chain(), budget=1000, over_budget="warn", exact=True)
    with pytest.warns(lowtide.BudgetWarning, match="Going on with the smallest plan"):
        pair.check(train(rows()))
    pair.check(train(rows()))
    assert len(pair.plans) == 1 and pair.peak(train(rows())) <= pair.plans[0].peak_bytes


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_upsampling_keeps_every_bit_at_any_size(mode):
    pair = Pair(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Upsample(scale_factor=2, mode=mode)), dynamic=True, exact=True)
    for side in 14, 11:
        pair.check(train(torch.randn(2, 3, side, side), loss=lambda y: y.sin().sum()))
    assert len(pair.plans) == 1


def test_inductor_fuses_runs_and_the_budget_holds():
    model = Chain(lambda: nn.Sequential(nn.Tanh(), nn.SiLU()))
    model.layers = model.layers[:3]
    pair, step = Pair(model, budget="10MiB", inductor=True), train(rows())
    for _ in range(3):
        pair.check(step, tolerance=1e-5)
    with torch.profiler.profile() as run:
        step(pair.compiled)
    assert {"aten::mm", "aten::silu_backward"} & {event.name for event in run.events()} == {"aten::mm"}
    assert pair.peak(step) <= 10 << 20


def test_a_loss_outside_has_room():
    target = torch.randint(32, (8192,))
    pair = Pair(Chain(end=lambda x: x), budget="7MiB", exact=True)
    step = train(rows(), loss=lambda logits: functional.cross_entropy(logits, target))
    pair.check(step)
    pair.check_memory(step)


def test_the_report_and_the_graph_reach_the_user(tmp_path):
    pair = Pair(Chain(), budget="6MiB", exact=True, effort="low")
    train(rows())(pair.compiled)
    (plan,) = pair.plans
    assert "target torch" in str(plan) and "<iframe" in plan._repr_html_()
    assert re.search(r"layers\.\d.*rig\.py:\d+", str(plan))
    plan.save_graph(tmp_path / "step.ron")
    assert 'op: "aten.addmm.default"' in (tmp_path / "step.ron").read_text()
    again = lowtide.optimize(tmp_path / "step.ron", target="torch", budget="6MiB", skip="chunk", effort="low")
    assert again.peak_bytes == plan.peak_bytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": "lots"}, "not a size"),
        ({"budgte": 1}, "--budgte"),
        ({"binary": "absent"}, "cannot run absent"),
        ({"budget": 1, "total_budget": 2}, "not both"),
        ({"total_budget": "50%"}, "must be a size"),
        ({"over_budget": "shrug"}, "shrug"),
        ({"largest_batch": "big"}, "leading sizes"),
        ({"cache": 3}, "a folder"),
        ({"exact": True, "inductor": True}, "rules out"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(lowtide.LowtideError, match=message):
        Pair(Chain(), **options).compiled(rows(8))
