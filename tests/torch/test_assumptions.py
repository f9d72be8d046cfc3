"""Places where PyTorch does more than a graph shows, and a plan could give wrong results without a word."""

import pytest
import torch
from rig import Chain, Language, Pair, rows, text, train
from torch import nn
from torch.nn import functional
from torch.testing._internal.two_tensor import TwoTensor

import lowtide


class Custom(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.weight, self.total = function, nn.Parameter(torch.randn(32, 32)), nn.Buffer(torch.ones(32))

    def forward(self, x):
        return self.function(self, x, x @ self.weight)


def total(outputs):
    return sum(output.sum() for output in outputs)


@torch.library.custom_op("tests::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return torch.rand_like(x)


@torch.library.custom_op("tests::count", mutates_args=["counter"])
def count(counter: torch.Tensor) -> torch.Tensor:
    return counter.add_(1) * 2


noise.register_fake(torch.empty_like)
count.register_fake(torch.empty_like)


class Jitter(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.rand(32) * gradient


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda self, x, y: [y * self.total.add_(y.detach().mean(0))], id="buffer"),
        pytest.param(lambda self, x, y: [(x * 1).mul_(y), y * torch.tensor([0.5] * 32)], id="constant"),
        pytest.param(lambda self, x, y: [y[:4], y.t(), self.weight[0]], id="aliases"),
        pytest.param(lambda self, x, y: [(y + y.t()).sin(), (x.exp() - y[0]).cos()], id="operands that overlap"),
        pytest.param(lambda self, x, y: [torch.linalg.inv(self.weight)], id="solver"),
        pytest.param(lambda self, x, y: [(torch.fft.rfft(y).conj() * torch.fft.rfft(x)).imag.sin()], id="complex"),
        pytest.param(lambda self, x, y: [torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))], id="branch"),
        pytest.param(lambda self, x, y: [torch.randn(3), y * torch.randn_like(y)][1:], id="unused draw"),
        pytest.param(lambda self, x, y: [y * count(self.total)], id="op that writes"),
    ],
)
def test_unusual_graphs(function):
    pair = Pair(Custom(function), exact=True, effort="low")
    pair.check(train(rows(32), loss=total), tolerance=1e-6)


def test_outputs_and_gradients_that_are_equal_do_not_share_storage():
    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Parameter(torch.randn(32, 32)), nn.Parameter(torch.randn(1024))

        def forward(self, x):
            return (self.a * x + self.b.view(32, 32) * x).sin().sum(), x.new_zeros(4), x.new_zeros(4)

    pair, x = Pair(Twins(), budget="1GB"), rows(32)

    def step(model):
        for _ in range(2):
            loss, first, second = model(x)
            loss.backward()
        first.add_(1)
        return second

    pair.check(step)


def test_an_output_that_is_a_view_may_be_changed_before_the_backward_pass():
    def function(self, x, y):
        return y.sigmoid().view(-1)

    pair, x = Pair(Custom(function), exact=True), rows(8)
    pair.compiled(x).mul_(2).sum().backward()
    (pair.eager(x) * 2).sum().backward()
    assert torch.equal(pair.model.weight.grad, pair.eager.weight.grad)


def test_an_unknown_op_draws_the_same_when_the_backward_pass_starts_over():
    pair = Pair(Custom(lambda self, x, y: [y.sum(), y * noise(x)]), exact=True)
    pair.check(train(rows(8), loss=total))


def test_an_unknown_op_may_keep_its_operand():
    seen = []

    @torch.library.custom_op("tests::keep", mutates_args=())
    def keep(x: torch.Tensor) -> torch.Tensor:
        seen.append(x)
        return x.sum()

    keep.register_fake(lambda x: x.new_empty(()))
    x = rows()
    torch.compile(lambda x: keep(y := x.exp()) * y, backend="lowtide", fullgraph=True)(x)
    assert torch.equal(seen[0], x.exp())


runs = []


@torch.library.custom_op("tests::scale_rows", mutates_args=())
def scale_rows(x: torch.Tensor, count: torch.Tensor, shift: torch.Tensor, *, by: float) -> list[torch.Tensor]:
    runs.append(by)
    return [torch.cat([x[:count] * by, x[count:]]), shift.t().contiguous()]


def scale_rows_backward(ctx, tangents):
    """It reads data, and its second gradient is a view of a tangent."""
    count = ctx.count.item()
    scaled = torch.cat([tangents[0][:count] * ctx.by, tangents[0][count:]]) if count else tangents[0]
    return scaled, None, tangents[1].t()


scale_rows.register_fake(lambda x, count, shift, by: [torch.empty_like(x), shift.new_empty(shift.t().shape)])
scale_rows.register_autograd(
    scale_rows_backward,
    setup_context=lambda ctx, inputs, keyword_only_inputs, output: vars(ctx).update(
        keyword_only_inputs, count=inputs[1]
    ),
)


@pytest.mark.filterwarnings("ignore:Error detected", "error::lowtide.BudgetWarning")
@pytest.mark.parametrize(("fullgraph", "dynamic"), [(False, None), (True, True)])
def test_an_op_whose_backward_pass_reads_data_stays_in_the_plan(fullgraph, dynamic):
    class Routed(Chain):
        def forward(self, x, count):
            y, weight = scale_rows(self.layers[:4](x), count, self.layers[0][0].weight.exp(), by=0.5)
            return self.layers[4:](y @ weight).mean()

    pair = Pair(Routed(), fullgraph, dynamic, budget="9MiB", exact=True)
    for count in 100, 0:
        step = train(rows(), torch.tensor(count))
        pair.check(step)
        runs.clear()
        assert pair.peak(step) <= 9 << 20 and len(runs) == 1
    assert len(pair.plans) == 1 and pair.peak(step, eager=True) > 16 << 20


def test_a_copy_is_dropped_only_where_nobody_can_tell(tmp_path):
    def function(self, x, y):
        inner = y.sin()
        return (x.clone() * inner.clone().clone()).sum(), inner.cos().clone(), (shown := y.exp()), shown.clone()

    pair = Pair(Custom(function), exact=True)

    def step(model):
        loss, _, shown, copy = model(x := rows(8))
        shown.detach().zero_()
        loss.backward()
        return x, copy

    pair.check(step)
    pair.plans[0].save_graph(path := tmp_path / "step.ron")
    assert path.read_text().count('op: "aten.clone.default"') == 3


def test_the_backward_pass_draws_no_sooner_than_it_runs():
    pair = Pair(Custom(lambda self, x, y: Jitter.apply(y)), exact=True)
    pair.check(train(rows(8), loss=lambda y: (y * torch.rand(32)).sum()))


def test_inputs_that_overlap_and_are_changed():
    def add(a, b):
        a.add_(1)
        return a * b

    compiled = torch.compile(add, backend="lowtide", fullgraph=True)
    for first, second in (0, 4), (0, 2), (3, 5), (1, 2):
        ours, theirs = torch.arange(12.0), torch.arange(12.0)
        got, want = (call(x[first:][:4], x[second:][:4]) for call, x in ((compiled, ours), (add, theirs)))
        assert torch.equal(got, want) and torch.equal(ours, theirs)


def test_windows_on_one_tensor_share_a_plan():
    class Forecast(nn.BatchNorm1d):
        def forward(self, x, target):
            return functional.mse_loss(super().forward(x), target)

    pair, series = Pair(Forecast(32), exact=True), rows(16)
    for start in range(3):
        pair.check(train(series[start:][:8], series[start + 1 :][:8]))
    assert len(pair.plans) == 1


def test_an_input_with_gaps_that_is_changed():
    def function(self, x, y):
        x[1:].t().mul_(2)
        return (y.detach() * self.total + x @ self.weight).sum()

    pair, whole = Pair(Custom(function), exact=True), torch.randn(9, 64)
    pair.check(lambda model: [train((x := whole.clone())[1:, ::2])(model), x])


def test_a_part_that_autocast_leaves_alone_has_its_gradients_in_full_precision():
    def function(self, x, y):
        with torch.autocast("cpu", enabled=False):
            return (y.float() @ self.weight).sum()

    pair, x = Pair(Custom(function), exact=True), rows(8)

    def step(model):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x)
        loss.backward()

    pair.check(step)


def test_autocast_around_the_backward_pass_does_not_reach_the_plan():
    pair, x = Pair(Custom(lambda self, x, y: y.sin().sum()), exact=True), rows(8)
    loss = pair.compiled(x)
    with torch.autocast("cpu", torch.bfloat16):
        loss.backward()
    pair.eager(x).backward()
    assert torch.equal(pair.model.weight.grad, pair.eager.weight.grad)


def test_second_derivatives_are_refused():
    pair, x = Pair(Custom(lambda self, x, y: y.sin().sum()), exact=True), rows(8).requires_grad_()
    with pytest.raises(lowtide.LowtideError, match="create_graph"):
        torch.autograd.grad(pair.compiled(x), x, create_graph=True)


def test_a_view_of_the_bits_survives_chunking():
    def coarsen(x):
        return x * (x.detach().view(torch.int32) + (1 << 23)).view(torch.float32)

    pair = Pair(Language(coarsen), budget="3MB")
    pair.check(train(*text()), tolerance=1e-5)
    assert pair.did("chunk")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_many_chunks_add_up_in_half_precision(dtype):
    class Wide(nn.Linear):
        def forward(self, x):
            return (super().forward(x).sigmoid() / 1024).sum()

    pair, step = Pair(Wide(8, 512, dtype=dtype), budget="200KB"), train(torch.rand(16384, 8, dtype=dtype))
    pair.check(step, tolerance=1e-2)
    assert pair.did("chunk") and pair.peak(step) <= 200_000


def test_an_element_type_that_graph_files_lack():
    x = rows(8)
    narrowed = torch.compile(lambda x: x.to(torch.complex32), backend="lowtide", fullgraph=True)(x)
    assert torch.equal(narrowed.real, x.half())


def test_a_subclass_of_tensor():
    def step(x, scale):
        return (x.sin() * scale.add_(1)).sum()

    x, scale = (TwoTensor(torch.zeros(4), torch.zeros(4)) for _ in range(2))
    torch.compile(step, backend="lowtide", fullgraph=True)(x.requires_grad_(), scale).backward()
    assert x.grad.b.tolist() == scale.b.tolist() == [1] * 4


def test_statistics_that_a_schema_leaves_out_are_not_updated_twice():
    pair = Pair(Custom(lambda self, x, y: [y * torch.batch_norm_update_stats(x, self.total, None, 0.5)[0]]), exact=True)
    pair.check(train(rows(8), loss=total))
    assert "runs once and in order: aten.batch_norm_update_stats" in " ".join(str(pair.plans[0]).split())
