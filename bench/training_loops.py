"""Measures the PyTorch backend in whole training loops, on the CPU.

    pip install ".[torch]" torchvision transformers accelerate peft
    python bench/training_loops.py [TRIAL ...]

It prints the second table in docs/pytorch.md. Times are CPU seconds on one thread, the planner's included.
"""

import copy
import functools
import gc
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
import transformers
from common import cpu_seconds, parser_for, print_table
from torch.utils.checkpoint import checkpoint
from torch_meter import observe, peak_of

import lowtide

MB = 10**6

Rows = Iterator[tuple[str, str]]


def llama(layers: int, width: int, words: int) -> Any:
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": width * 43 // 16, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=words, num_hidden_layers=layers, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def warm_up() -> None:
    """Pays for imports beforehand."""
    tokens = torch.randint(64, (2, 8))
    for backend in "lowtide", "aot_eager":
        torch.compile(llama(1, 16, 64), backend=backend)(input_ids=tokens, labels=tokens).loss.backward()
    torch.compiler.reset()
    gc.freeze()


def trainer() -> Rows:
    """Fifty batches of random lengths, against the first of them alone."""
    budget = 40 * MB
    torch.manual_seed(0)
    rows = [torch.randint(1, 4000, (int(length),)) for length in torch.randint(40, 257, (100,))]

    def collate(batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        ids = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}

    def train(data: list[torch.Tensor], options: dict[str, Any] | None, dynamic: bool | None = True) -> Any:
        model, losses, peaks, seconds = llama(4, 128, 4000), [], [], []
        torch.compiler.reset()
        if options:
            model.compile(backend="lowtide", dynamic=dynamic, options={**options, "cache": False})

        class Trainer(transformers.Trainer):
            def training_step(self, *arguments: Any) -> torch.Tensor:
                def run() -> None:
                    transformers.Trainer.training_step(self, *arguments)

                # What the first of two runs takes beyond the second is compiling.
                times = []
                for _ in range(2):
                    times.append(cpu_seconds(run))
                    model.zero_grad()
                seconds.append(times[0] - times[1])
                peaks.append(peak_of(lambda: losses.append(transformers.Trainer.training_step(self, *arguments))))
                return losses[-1]

        with tempfile.TemporaryDirectory() as folder:
            settings = {"train_sampling_strategy": "sequential", "save_strategy": "no", "disable_tqdm": True}
            arguments = transformers.TrainingArguments(
                folder, per_device_train_batch_size=2, num_train_epochs=1, learning_rate=1e-3, use_cpu=True, **settings
            )
            run = Trainer(model=model, args=arguments, train_dataset=data, data_collator=collate)
            run.remove_callback(transformers.PrinterCallback)
            run.train()
        return torch.stack(losses), max(peaks), sum(seconds)

    wanted, eager_peak, _ = train(rows, None)
    for dynamic in True, None:
        plans: list[lowtide.Plan] = []
        _, _, one = train(rows[:2], {"budget": budget}, dynamic)
        losses, peak, every = train(rows, {"budget": budget, "on_plan": plans.append}, dynamic)
        yield f"Trainer, 50 ragged batches, dynamic={dynamic}", (
            f"compiles in {every:.1f} s, {every / one:.1f} times one length's {one:.1f} s, with {len(plans)} plans; "
            f"peak {peak / MB:.1f} MB of {budget / MB:.0f}, eager {eager_peak / MB:.1f}; "
            f"losses within {(losses - wanted).abs().max():.0e}"
        )  # fmt: skip


def compiling() -> Rows:
    """The best of three each, since one compile differs from the next by more than the backends do."""
    tokens = torch.randint(4000, (2, 256))

    def compile_seconds(backend: str, **options: Any) -> float:
        torch.compiler.reset()
        gc.collect()
        model = torch.compile(llama(32, 64, 4000), backend=backend, options=options or None)
        first, later = (cpu_seconds(lambda: model(input_ids=tokens, labels=tokens).loss.backward()) for _ in range(2))
        return first - later

    def in_turn() -> list[float]:
        with tempfile.TemporaryDirectory() as cache:
            ours = [compile_seconds("lowtide", budget="50%", cache=cache, progress=False) for _ in range(2)]
        return [*ours, compile_seconds("aot_eager")]

    first, cached, peer = map(min, zip(*(in_turn() for _ in range(3)), strict=True))
    for label, seconds in ("first", first), ("cached", cached):
        yield (
            f"32-layer Llama at 50%, {label}",
            f"{seconds:.1f} s, {seconds / peer:.2f} times `aot_eager`'s {peer:.1f} s",
        )


def total() -> Rows:
    """The peak includes the weights, since they are made while it is measured."""
    limit = 2000 * MB

    def train(batch: int, steps: int, options: dict[str, Any] | None) -> int:
        def run() -> None:
            model = llama(2, 256, 32000)
            optimizer = torch.optim.AdamW(model.parameters())

            def loss(tokens: torch.Tensor) -> torch.Tensor:
                return model(input_ids=tokens, labels=tokens).loss

            call = torch.compile(loss, backend="lowtide", options=options) if options else loss
            for _ in range(steps):
                call(torch.randint(32000, (batch, 512))).backward()
                optimizer.step()
                optimizer.zero_grad()

        gc.collect()
        return peak_of(run)

    eager = {batch: train(batch, 2, None) for batch in (8, 9)}
    yield "two-layer Llama, AdamW, eager", "; ".join(f"batch {n} takes {peak / MB:.0f} MB" for n, peak in eager.items())
    yield (
        f"the same, `total_budget` {limit // MB} MB",
        f"batch 36 takes {train(36, 10, {'total_budget': limit}) / MB:.0f} MB",
    )


def halved(name: str, model: Any, loss: Callable[[Any], torch.Tensor], share: float = 0.5, twin: Any = None) -> Rows:
    """Four steps, each with other random numbers, under a share of eager mode's peak."""

    def steps(model: Any) -> Iterator[tuple[int, int, list[torch.Tensor]]]:
        for seed in range(4):
            model.zero_grad()
            torch.manual_seed(seed)
            # Garbage that is freed while a step is measured would be taken off its peak.
            gc.collect()
            # FLOPs cannot be counted while it compiles.
            meter = observe if seed == 3 else lambda step: (peak_of(step), 0)
            peak, flops = meter(lambda: loss(model).backward())
            yield peak, flops, [weight.grad.clone() for weight in model.parameters() if weight.grad is not None]

    eager = list(steps(twin or copy.deepcopy(model)))
    budget = int(share * max(peak for peak, _, _ in eager))
    plans: list[lowtide.Plan] = []
    torch.compiler.reset()
    model.compile(backend="lowtide", options={"budget": budget, "on_plan": plans.append, "over_budget": "warn"})
    with warnings.catch_warnings(record=True) as caught:
        ours = list(steps(model))
    largest = max(float(gradient.abs().max()) for _, _, gradients in eager for gradient in gradients)
    pairs = [pair for got, want in zip(ours, eager, strict=True) for pair in zip(got[2], want[2], strict=True)]
    told = [warning for warning in caught if warning.category is lowtide.BudgetWarning]
    misses = sum(peak > budget for peak, _, _ in ours)
    yield name, (
        f"eager {budget / share / MB:.1f} MB, budget {budget / MB:.1f}, missed in {misses} steps; steps take "
        f"{', '.join(f'{peak / MB:.1f}' for peak, _, _ in ours)}; {ours[-1][1] / eager[-1][1] - 1:.0%} more FLOPs; "
        f"{len(plans)} plans, {len(told)} warnings; "
        f"gradients within {max(float((a - b).abs().max()) for a, b in pairs) / largest:.0e}"
    )  # fmt: skip


def experts() -> Rows:
    sizes = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4}
    tokens = torch.randint(1000, (4, 256))

    def mixtral(kind: str) -> Any:
        torch.manual_seed(0)
        more = {"num_hidden_layers": 4, "num_local_experts": 4, "use_cache": False, "experts_implementation": kind}
        return transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=1000, **more, **sizes))

    def loss(model: Any) -> torch.Tensor:
        return model(input_ids=tokens, labels=tokens).loss

    yield from halved("Mixtral with grouped products, in `bfloat16`", mixtral("grouped_mm").bfloat16(), loss)
    yield from halved("the same, in `float32`", mixtral("grouped_mm"), loss)
    yield from halved("Mixtral with a loop over experts", mixtral("eager"), loss)
    model = mixtral("eager")
    for layer in model.model.layers:
        layer.mlp.experts.forward = functools.partial(checkpoint, layer.mlp.experts.forward, use_reentrant=False)
    yield from halved("the same, with `checkpoint` around the loop", model, loss, twin=mixtral("eager"))


def whisper() -> Rows:
    layers = {"encoder_layers": 4, "decoder_layers": 2, "encoder_layerdrop": 0.2, "decoder_layerdrop": 0.1}
    sizes = {"d_model": 64, "encoder_attention_heads": 4, "decoder_attention_heads": 4, "encoder_ffn_dim": 256}
    words = {"vocab_size": 1000, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(decoder_ffn_dim=256, use_cache=False, **layers, **sizes, **words)
    sound, labels = torch.randn(2, 80, 3000), torch.randint(3, 1000, (2, 64))
    model = transformers.WhisperForConditionalGeneration(config)
    yield from halved("Whisper with layer drop", model, lambda model: model(input_features=sound, labels=labels).loss)


def detection() -> Rows:
    detectors = torchvision.models.detection
    backbone = detectors.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, trainable_layers=5, returned_layers=[2, 3, 4]
    )
    anchors = detectors.anchor_utils.AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    model = detectors.FCOS(backbone, num_classes=20, min_size=256, max_size=256, anchor_generator=anchors)
    images = list(torch.rand(4, 3, 256, 256))
    targets = [{"boxes": torch.tensor([[20.0, 30, 120, 200], [100, 90, 160, 140]]), "labels": torch.tensor([3, 7])}] * 4
    yield from halved("FCOS on ResNet-18", model, lambda model: sum(model(images, targets).values()), 0.7)


def sharded() -> Rows:
    """One rank, which gathers and frees its weights as any other would."""
    from torch.distributed.fsdp import fully_shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model, twin, tokens = llama(6, 128, 1000), llama(6, 128, 1000), torch.randint(1000, (4, 256))
    for module in *model.model.layers, model, *twin.model.layers, twin:
        fully_shard(module)
    yield from halved("Llama under FSDP2", model, lambda model: model(input_ids=tokens, labels=tokens).loss, twin=twin)
    torch.distributed.destroy_process_group()


TRIALS = {trial.__name__: trial for trial in (trainer, compiling, total, experts, whisper, detection, sharded)}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=", ".join(TRIALS))
    names = parser.parse_args().trials or list(TRIALS)
    if unknown := set(names) - set(TRIALS):
        parser.error(f"unknown trial {min(unknown)}")
    torch.set_num_threads(1)
    warm_up()
    print_table(("trial", "result"), (list(row) for name in names for row in TRIALS[name]()))


if __name__ == "__main__":
    main()
