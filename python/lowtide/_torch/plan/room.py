"""What a ledger tells a piece of the budget."""

from dataclasses import dataclass, field
from typing import Protocol

from ..._commands import BudgetError

BETWEEN = "left for ops between graphs"
EAGER = "saved by eager mode"
EAGER_ADVICE = 'TORCH_LOGS="graph_breaks" shows what Dynamo could not compile; put torch.utils.checkpoint around that.'


class Surroundings(Protocol):
    """The rest of the step, as planning sees it."""

    def free(self, size: int) -> None: ...

    def tell_of_miss(self, error: BudgetError) -> None: ...


@dataclass(frozen=True)
class Room:
    budget: int
    taken: dict[str, int] = field(default_factory=dict)
    """What the rest of the step holds and cannot let go of, by kind."""
    expected: dict[str, int] = field(default_factory=dict)
    """What it is assumed to hold in later steps."""
    aim: float = 1.0
    """The share of the room that a new plan should keep to, so that it still fits when there is a little less."""
    is_binding: bool = True
    """False while a percentage is of a step that has not been seen to its end."""

    @property
    def bytes(self) -> int:
        return max(self.budget - sum(self.taken.values()), 0)

    @property
    def wanted(self) -> int:
        return max(int((self.bytes - sum(self.expected.values())) * self.aim), 0)


@dataclass(frozen=True)
class Share:
    """A piece's part of the budget, in a step that has others."""

    peak: int
    hold: int | None
    """The most that it may save for its backward pass, if that is limited."""
