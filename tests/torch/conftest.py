"""Tests of the PyTorch backend. `tests/torch/run` sets them up and runs them."""

import pytest
import torch
import transformers  # noqa: F401 (before the backend, which then keeps its logging from breaking graphs)


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    monkeypatch.setenv("LOWTIDE_CACHE", str(tmp_path / "plans"))
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_num_threads(1)
