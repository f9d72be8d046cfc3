"""Other people's models, unmodified, under half of their eager peak."""

import accelerate
import lightning
import pytest
import torch
import torchvision
import transformers
from rig import Chain, Pair, rows, train
from torch_meter import peak_of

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


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.chain = Chain()

    def forward(self, x):
        return self.chain(x)

    def training_step(self, batch):
        loss = self(batch)
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def with_lightning(model, batches):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet).fit(model, batches)


def with_accelerate(model, batches):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, optimizer = accelerator.prepare(model, model.configure_optimizers())
    for batch in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(batch))
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.parametrize("fit", [with_lightning, with_accelerate])
def test_training_loops_of_libraries(fit):
    pair, batches = Pair(Regression()), [rows(count) for count in (8192, 7000, 6000, 8000)]
    pair.model.compile(backend="lowtide", dynamic=True, options={"budget": "6MiB", "exact": True})
    ours, eager = (peak_of(lambda model=model: fit(model, iter(batches))) for model in (pair.model, pair.eager))
    earlier_gradients = sum(weight.nbytes for weight in pair.model.parameters())
    assert ours - earlier_gradients <= 6 << 20 < eager
    assert all(map(torch.equal, pair.model.parameters(), pair.eager.parameters()))
