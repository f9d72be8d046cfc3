"""One trace and few plans serve batches of every size."""

import pytest
import torch
from rig import Chain, Pair, rows, train

import lowtide
from lowtide import _binary
from lowtide._torch.plan import progress

pytestmark = pytest.mark.filterwarnings("error::lowtide.BudgetWarning")


def traces():
    return torch._dynamo.utils.counters["aot_autograd"]["ok"]


def test_longer_batches_plan_again_but_seldom_and_without_tracing():
    pair, before = Pair(Chain(), dynamic=True, budget="600KB", exact=True, effort="low"), traces()
    for count in (*range(300, 640, 20), 305, 2):
        pair.check(train(rows(count)))
        assert pair.peak(train(rows(count))) <= 600_000
    assert traces() == before + 1 and 2 <= len(pair.plans) <= 6


def test_the_largest_batch_is_planned_for_at_the_start():
    options = {"dynamic": True, "largest_batch": 8192, "exact": True}
    with pytest.raises(lowtide.BudgetError):
        Pair(Chain(), budget="1MiB", **options).compiled(rows(10))
    pair = Pair(Chain(), budget="6MiB", **options)
    for count in 10, 8192, 500:
        pair.check(train(rows(count)))
    assert len(pair.plans) == 1 and pair.peak(train(rows())) <= 6 << 20
    torch.compiler.reset()
    with pytest.warns(lowtide.BudgetWarning, match="dynamic=True"):
        Pair(Chain(), budget="6MiB", largest_batch=8192).compiled(rows(10))


def test_sizes_may_be_operands_and_results():
    class Sized(Chain):
        def forward(self, x, start):
            return super().forward(x[start:] * len(x) ** -0.5 + torch.arange(len(x) - start)[:, None]), 2 * len(x)

    pair = Pair(Sized(), dynamic=True, exact=True)
    for count, start in (20, 3), (17, 2), (30, 9):
        pair.check(train(rows(count), start, loss=lambda output: output[0] * output[1]))


def test_plans_are_kept_on_disk(tmp_path, monkeypatch):
    runs, run = [], _binary.run
    monkeypatch.setattr(_binary, "run", lambda *arguments: runs.append(1) or run(*arguments))

    def plans_made(**options):
        torch.compiler.reset()
        runs.clear()
        Pair(Chain(), budget="6MiB", exact=True, **options).check(train(rows()))
        return len(runs)

    assert plans_made() > 0 and plans_made() == 0 and plans_made(cache=False) > 0
    for path in (tmp_path / "plans").iterdir():
        path.write_bytes(path.read_bytes()[:100])
    assert plans_made() > 0 and plans_made() == 0
    (tmp_path / "file").touch()
    assert plans_made(cache=tmp_path / "file") > 0


def test_a_long_compile_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    for is_wanted in True, False:
        torch.compiler.reset()
        Pair(Chain(), progress=is_wanted).compiled(rows(8))
        assert ("lowtide: planning" in capsys.readouterr().err) == is_wanted


@pytest.mark.filterwarnings("ignore:Error detected")
def test_a_backward_pass_whose_sizes_depend_on_data_runs_in_eager_mode_and_says_so():
    class Masked(Chain):
        def forward(self, x, mask):
            y = self.layers(x)
            y[mask] = self.layers[0][0].bias.exp()[:16]
            return y.square().sum()

    mask = (torch.randperm(8 * 32) < 16).view(8, 32)
    with pytest.warns(lowtide.BudgetWarning, match="nonzero.*eager mode"):
        Pair(Masked(), fullgraph=False, budget="1MB").check(train(rows(8), mask))


def test_dynamo_giving_up_is_told():
    pair = Pair(Chain(), fullgraph=False, dynamic=False, budget="1MB")
    with torch._dynamo.config.patch(recompile_limit=1), pytest.warns(lowtide.BudgetWarning, match="too often"):
        for count in 8, 9:
            pair.check(train(rows(count)))
