"""Fine-tunes a language model with LoRA through Trainer, on paragraphs of any length, under a memory budget.

It then does so again in eager mode, to compare the losses.

pip install ".[torch]" transformers accelerate peft
python examples/lora.py LICENSE-APACHE --budget 400MB
"""

import argparse
import tempfile
from pathlib import Path

import peft
import torch
import transformers


def finetune(args: argparse.Namespace, paragraphs: list[dict[str, list[int]]], budget: str | None) -> list[float]:
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(args.model, use_cache=False)
    model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_dropout=0.05, task_type="CAUSAL_LM"))
    if budget:
        options = {"budget": budget, "largest_batch": (args.batch, args.length), "on_plan": print}
        model.compile(backend="lowtide", dynamic=True, options=options)

    def pad(rows: list[dict[str, list[int]]]) -> dict[str, torch.Tensor]:
        tokens = [torch.tensor(row["input_ids"]) for row in rows]
        labels = torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=-100)
        return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}

    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=args.batch,
            max_steps=args.steps,
            learning_rate=1e-3,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, settings, data_collator=pad, train_dataset=paragraphs)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--budget", required=True)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=192, help="the most tokens that are taken of a paragraph")
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    texts = [" ".join(text.split()) for text in args.text.read_text("utf-8").split("\n\n")]
    tokens = [tokenizer(text, verbose=False).input_ids[: args.length] for text in texts]
    paragraphs = [{"input_ids": row} for row in tokens if len(row) > 1]
    if not paragraphs:
        parser.error(f"{args.text} has no paragraph of two tokens or more")

    curves = [finetune(args, paragraphs, budget) for budget in (args.budget, None)]
    print("step   lowtide     eager")
    for step, (ours, eager) in enumerate(zip(*curves, strict=True), 1):
        print(f"{step:4}  {ours:8.5f}  {eager:8.5f}")


if __name__ == "__main__":
    main()
