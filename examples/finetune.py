"""Fine-tunes a language model on a text file under a memory budget, and again in eager mode to compare the losses.

pip install ".[torch]" transformers
python examples/finetune.py LICENSE-APACHE --budget 800MB
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def finetune(name: str, batches: torch.Tensor, budget: str | None) -> list[float]:
    model = AutoModelForCausalLM.from_pretrained(name).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    if budget:
        model = torch.compile(model, backend="lowtide", options={"budget": budget, "on_plan": print})

    torch.manual_seed(0)
    losses = []
    for batch in batches:
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--budget", required=True)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=256)
    args = parser.parse_args()

    words = " ".join(args.text.read_text("utf-8").split())
    tokens = torch.tensor(AutoTokenizer.from_pretrained(args.model)(words, verbose=False).input_ids)
    if len(tokens) <= args.length:
        parser.error(f"{args.text} has {len(tokens)} tokens, and needs more than {args.length}")
    torch.manual_seed(0)
    starts = torch.randint(len(tokens) - args.length, (args.steps, args.batch, 1))
    batches = tokens[starts + torch.arange(args.length)]

    curves = [finetune(args.model, batches, budget) for budget in (args.budget, None)]
    print("step   lowtide     eager")
    for step, (ours, eager) in enumerate(zip(*curves, strict=True), 1):
        print(f"{step:4}  {ours:8.5f}  {eager:8.5f}")


if __name__ == "__main__":
    main()
