"""Other people's models, unmodified, under half of their eager peak."""

import pytest
import torch
import torchvision
import transformers
from rig import Pair, train

pytestmark = pytest.mark.filterwarnings("error::lowtide.BudgetWarning")

SIZES = {"vocab_size": 3000, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def check_half(model, step):
    budget = Pair(model).peak(step, eager=True) // 2
    pair = Pair(model, budget=budget)
    pair.check(step, tolerance=1e-5)
    assert pair.peak(step) <= pair.plans[-1].peak_bytes <= budget


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        (transformers.GPT2LMHeadModel, {"bos_token_id": 0, "eos_token_id": 0}),
        (transformers.BertForMaskedLM, {"intermediate_size": 128}),
        (transformers.LlamaForCausalLM, {"intermediate_size": 128}),
    ],
    ids=["gpt2", "bert", "llama"],
)
def test_transformers(kind, config):
    tokens = torch.randint(3000, (4, 128))
    model = kind(kind.config_class(**SIZES, **config))

    def step(model):
        output = model(input_ids=tokens, labels=tokens)
        output.loss.backward()
        return output.logits

    check_half(model, step)


def test_torchvision():
    model = torchvision.models.mobilenet_v3_small(num_classes=10, width_mult=0.25)
    target = torch.randint(10, (16,))
    check_half(model, train(torch.randn(16, 3, 64, 64), loss=lambda y: torch.nn.functional.cross_entropy(y, target)))
