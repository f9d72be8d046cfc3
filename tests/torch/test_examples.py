"""What the manual shows of the backend works as it is written."""

import copy
import re
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from rig import Chain, rows

REPO = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md"])
def test_the_snippet_gives_a_model_that_trains(page):
    blocks = re.findall(r"^```python\n(.*?)^```", (REPO / page).read_text("utf-8"), re.MULTILINE | re.DOTALL)
    snippet = next(block for block in blocks if "torch" in block)
    model, x = Chain(), rows(8)
    eager, names = copy.deepcopy(model), {"torch": torch, "model": model}
    exec(snippet, names)
    assert names["model"] is not model
    names["model"](x).backward()
    eager(x).backward()
    assert all(torch.equal(a.grad, b.grad) for a, b in zip(model.parameters(), eager.parameters(), strict=True))


@pytest.mark.parametrize("example", ["finetune.py", "lora.py"])
def test_an_example_has_the_losses_of_eager_mode(example, tmp_path, monkeypatch, capsys):
    text = REPO / "LICENSE-APACHE"
    words = tokenizers.ByteLevelBPETokenizer()
    words.train([str(text)], vocab_size=512, show_progress=False)
    words.save(str(tmp_path / "tokenizer.json"))
    config = transformers.GPT2Config(vocab_size=512, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)

    flags = f"--budget 70% --steps 2 --length 64 --model {tmp_path}"
    monkeypatch.setattr(sys, "argv", [example, str(text), *flags.split()])
    runpy.run_path(str(REPO / "examples" / example), run_name="__main__")
    report, _, table = capsys.readouterr().out.partition("step   lowtide     eager\n")
    _, ours, eager = zip(*(map(float, line.split()) for line in table.splitlines()), strict=True)
    assert "transformer.h.0" in report and "__dic" not in report
    assert "training step" in report and len(ours) == 2 and ours == pytest.approx(eager, abs=1e-4)


def test_the_check_for_gpus_passes_on_the_cpu(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", "--device", "cpu", "masked_scatter"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(REPO / "bench/gpu_check.py"), run_name="__main__")
