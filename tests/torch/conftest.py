"""Tests of the PyTorch backend. `tests/torch/run` sets them up and runs them."""

import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_num_threads(1)
