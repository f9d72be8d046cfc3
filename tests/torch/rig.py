"""Small models, and a compiled model beside its eager twin."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_meter import peak_of

import lowtide  # noqa: F401


class Chain(nn.Module):
    """Eight layers. On `rows()`, each activation takes 1 MiB."""

    def __init__(self, activation=nn.GELU, end=torch.mean):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(32, 32), activation()) for _ in range(8)))
        self.end = end

    def forward(self, x):
        return self.end(self.layers(x))


def rows(count=8192):
    return torch.randn(count, 32)


class Block(nn.Module):
    """Its inner activations are eight times its input."""

    def __init__(self):
        super().__init__()
        self.widen, self.narrow = nn.Linear(32, 256), nn.Linear(256, 32)

    def forward(self, x):
        return x + self.narrow(functional.dropout(functional.gelu(self.widen(x)), 0.1))


class Language(nn.Module):
    """Its logits dwarf all else, and its embedding is tied to its head."""

    def __init__(self, hook=lambda x: x, **loss):
        super().__init__()
        self.words, self.mix, self.hook, self.loss = nn.Embedding(2000, 16), nn.Linear(16, 16), hook, loss

    def forward(self, tokens, target):
        x = self.hook(functional.dropout(self.mix(self.words(tokens)).tanh(), 0.1))
        logits = functional.linear(x, self.words.weight).float()
        return functional.cross_entropy(logits.view(-1, 2000), target.view(-1), **self.loss)


def text():
    """With these, `Language` has 8 MB of logits. Some targets are ignored."""
    tokens, target = torch.randint(2000, (2, 2, 500))
    target[0, :170] = -100
    return tokens, target


class Pair:
    def __init__(self, model, fullgraph=True, dynamic=None, **options):
        self.model, self.eager, self.plans = model, copy.deepcopy(model), []
        options["on_plan"] = self.plans.append
        self.compiled = torch.compile(model, backend="lowtide", fullgraph=fullgraph, dynamic=dynamic, options=options)

    def check(self, step, tolerance=0):
        """Runs `step` on both, and compares what it returns, the gradients, the buffers and the next random number."""
        outcomes = []
        for call, model in (self.compiled, self.model), (self.eager, self.eager):
            model.zero_grad()
            torch.manual_seed(1)
            returned = step(call)
            outcomes.append([returned, torch.rand(1), *(p.grad for p in model.parameters()), *model.buffers()])
        for got, want in zip(*outcomes, strict=True):
            scale = float(want.detach().abs().max()) if tolerance and want is not None else 0
            torch.testing.assert_close(got, want, rtol=0, atol=tolerance * scale)

    def peak(self, step, eager=False):
        """The measured peak. Buffers are left as they were, so that the twins stay alike."""
        model = self.eager if eager else self.model
        state = copy.deepcopy(model.state_dict())
        model.zero_grad()
        peak = peak_of(lambda: step(model if eager else self.compiled))
        model.load_state_dict(state)
        return peak

    def check_memory(self, step):
        peak, plan = self.peak(step), self.plans[-1]
        assert peak <= plan.peak_bytes <= plan.report["budget"]["bytes"]
        assert peak == pytest.approx(plan.peak_bytes, rel=0.02)

    def did(self, name):
        """Whether a pass changed the latest plan."""
        return any(run["name"] == name and run["changed"] for run in self.plans[-1].report["passes"])


def train(*inputs, loss=lambda output: output):
    def step(model):
        output = model(*inputs)
        value = loss(output)
        value.backward()
        return value

    return step
