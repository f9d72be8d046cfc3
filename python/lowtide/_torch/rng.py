"""The state of a device's random generator."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch


def get_state(device: torch.device) -> torch.Tensor:
    return torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)


def _set_states(states: Mapping[torch.device, torch.Tensor]) -> None:
    for device, state in states.items():
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def rewound(states: Mapping[torch.device, torch.Tensor]) -> Iterator[None]:
    """Draws from these states, and then leaves the generators as they were."""
    present = {device: get_state(device) for device in states}
    _set_states(states)
    try:
        yield
    finally:
        _set_states(present)
