"""The budget is for the whole step, however that is cut into graphs, and `total_budget` for all that training holds."""

import copy

import pytest
import torch
from rig import Block, Chain, Language, Pair, rows, text, train
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_meter import observe, peak_of

import lowtide

pytestmark = pytest.mark.filterwarnings("error::lowtide.BudgetWarning")


class Stack(nn.Module):
    def __init__(self, call=lambda block, x: block(x)):
        super().__init__()
        self.blocks, self.call = nn.ModuleList(Block() for _ in range(8)), call

    def forward(self, x):
        for block in self.blocks:
            x = self.call(block, x)
        return x.square().mean()


def broken(block, x):
    torch._dynamo.graph_break()
    return block(x)


def check_steps(pair, step, budget, tolerance=0):
    """The first step is measured too."""
    for _ in range(3):
        assert pair.peak(step) <= budget
        pair.check(step, tolerance)


@pytest.mark.parametrize("as_percentage", [False, True])
def test_graph_breaks(as_percentage):
    step = train(rows(2048).requires_grad_())
    budget = Pair(Stack()).peak(step, eager=True) // 2
    pair = Pair(Stack(broken), fullgraph=False, budget="50%" if as_percentage else budget, exact=True)
    check_steps(pair, step, budget * (1.05 if as_percentage else 1))
    # Later steps are planned together, and so repeat less than a checkpoint for each block would.
    assert observe(lambda: step(pair.compiled))[1] < 1.15 * observe(lambda: step(pair.eager))[1]


def test_blocks_that_are_compiled_one_by_one_and_skipped_at_random():
    pair = Pair(Stack(lambda block, x: x if torch.rand(()) < 0.2 else block(x)))
    pair.compiled = pair.model
    for block in pair.model.blocks:
        block.compile(backend="lowtide", dynamic=True, options={"budget": "20MB", "exact": True})
    for count in 2048, 1500, 2200:
        check_steps(pair, train(rows(count).requires_grad_()), 20_000_000)


def test_a_checkpoint_around_compiled_blocks_still_saves():
    pair, step = Pair(Stack(lambda block, x: checkpoint(block, x, use_reentrant=False))), train(rows(2048))
    pair.compiled = pair.model
    for block in pair.model.blocks:
        block.compile(backend="lowtide", options={"exact": True})
    pair.check(step)
    assert pair.peak(step) <= 1.1 * pair.peak(step, eager=True)


def test_two_forward_passes_before_one_backward_pass():
    pair, x = Pair(Chain(), budget="7MiB", exact=True), rows()
    check_steps(pair, lambda model: (model(x) * model(x)).backward(), 7 << 20)


def test_a_later_graph_may_change_an_input_of_an_earlier_one():
    class Changing(Stack):
        def forward(self, x):
            x = x + 1
            torch._dynamo.graph_break()
            y = self.blocks[1](self.blocks[0](x * 2))
            torch._dynamo.graph_break()
            return self.blocks[3](self.blocks[2](x.add_(y))).mean()

    check_steps(Pair(Changing(), fullgraph=False, budget="12MB", exact=True), train(rows(2048)), 12_000_000)


def test_what_eager_mode_saves_between_graphs_is_counted_and_told():
    def partly_eager(block, x):
        return block(x) + torch.compiler.disable(lambda x: x.sin().sin().sin().sin())(x)

    pair = Pair(Stack(partly_eager), fullgraph=False, budget="24MB", exact=True)
    with pytest.warns(lowtide.BudgetWarning, match="run in eager mode"):
        check_steps(pair, train(rows(2048).requires_grad_()), 24_000_000, tolerance=1e-5)


def test_a_miss_in_a_later_graph_promises_nothing_for_the_whole_step():
    def hoarding(block, x):
        return torch.compiler.disable(lambda x: x.repeat(1, 16).sin()[:, :32] + x)(block(x))

    pair = Pair(Stack(hoarding), fullgraph=False, budget="12MB", exact=True)
    with pytest.warns(lowtide.BudgetWarning), pytest.raises(lowtide.BudgetError, match="step may need more"):
        pair.compiled(rows(2048))


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def test_the_buckets_of_ddp(one_rank):
    class Wide(nn.Sequential):
        def forward(self, x):
            return super().forward(x).mean()

    model = Wide(*(nn.Sequential(nn.Linear(512, 512), nn.GELU()) for _ in range(6)))
    pair, step = Pair(model), train(torch.randn(1024, 512))
    wrapped = DistributedDataParallel(model, bucket_cap_mb=1)
    for _ in range(2):
        step(wrapped)
    options = {"budget": "24MB", "exact": True, "on_plan": pair.plans.append}
    pair.compiled = torch.compile(wrapped, backend="lowtide", options=options)
    check_steps(pair, step, 24_000_000)
    assert len(pair.plans) > 1 and pair.peak(step, eager=True) > 24_000_000


def test_fsdp2(one_rank):
    model, x = Stack(), rows(2048)
    eager = copy.deepcopy(model)
    for module in *model.blocks, model:
        fully_shard(module)
    model.compile(backend="lowtide", options={"budget": "20MB", "exact": True})
    for seed in range(3):
        for call in model, eager:
            call.zero_grad()
            torch.manual_seed(seed)
            peak = peak_of(lambda call=call: call(x).backward())
            assert (peak <= 20_000_000) == (call is model)
        for ours, theirs in zip(model.parameters(), eager.parameters(), strict=True):
            assert torch.equal(ours.grad.full_tensor(), theirs.grad)


class Returning(Chain):
    def forward(self, x):
        return super().forward(x), x.repeat(1, 6).sin()


def test_results_that_the_caller_drops_make_room():
    pair, x = Pair(Returning(), budget="17MiB", exact=True), rows()

    def dropping(model):
        model(x)[0].backward()

    def holding(model):
        loss, other = model(x)
        loss.backward()
        return other

    for step in dropping, dropping, holding, holding:
        assert pair.peak(step) <= 17 << 20
        pair.check(step)


def adamw(model_of, options, accumulation=1, steps=3):
    """The peak of whole steps, with the model made while it is measured; and the plans."""
    plans = []

    def run():
        model = model_of()
        optimizer, batch = torch.optim.AdamW(model.parameters()), text()
        if options:
            model.compile(backend="lowtide", options={**options, "on_plan": plans.append})
        for _ in range(steps):
            for _ in range(accumulation):
                model(*batch).backward()
            optimizer.step()
            optimizer.zero_grad()

    return peak_of(run), plans


def heavy():
    return Language(nn.Sequential(nn.Linear(16, 400), *(nn.Linear(400, 400) for _ in range(4)), nn.Linear(400, 16)))


@pytest.mark.parametrize("accumulation", [1, 2])
def test_a_total_budget_bounds_whole_steps(accumulation):
    peak, plans = adamw(heavy, {"total_budget": "20MB"}, accumulation)
    assert peak <= 20_000_000 < adamw(heavy, None)[0]
    weights = sum(weight.nbytes for weight in heavy().parameters())
    assert plans[0].split["weights"] == weights and "optimizer state" in str(plans[0])
    assert any(plan.split.get("gradients so far") == weights for plan in plans) == (accumulation > 1)


def test_a_total_budget_out_of_reach_shows_the_split():
    with pytest.raises(lowtide.BudgetError, match=r"lowest total_budget(.|\n)*weights .*optimizer state") as missed:
        adamw(heavy, {"total_budget": "4MB"})
    torch.compiler.reset()
    assert adamw(heavy, {"total_budget": missed.value.lowest_bytes})[0] <= missed.value.lowest_bytes


def test_auto_takes_what_is_free(monkeypatch):
    from lowtide._torch.run import resident

    assert resident._free_on_host() > 1 << 20
    monkeypatch.setattr(resident, "_free_on_host", lambda: 20_000_000)
    assert adamw(heavy, {"total_budget": "auto"})[0] <= 23_000_000 < adamw(heavy, None)[0]


def test_an_optimizers_step_that_cannot_fit_is_told():
    model = nn.Linear(1000, 1000)
    optimizer = torch.optim.AdamW(model.parameters())
    model = torch.compile(model, backend="lowtide", options={"total_budget": "18MB"})
    with pytest.warns(lowtide.BudgetWarning, match="optimizer's step"):
        for _ in range(2):
            model(torch.randn(2, 1000)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()


def test_a_percentage_out_of_reach_fails_in_the_first_step_though_more_graphs_might_have_followed():
    output = Pair(Chain(end=torch.sin), budget="5%", exact=True).compiled(rows())
    with pytest.raises(lowtide.BudgetError):
        output.sum().backward()
