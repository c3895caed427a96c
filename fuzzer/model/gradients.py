"""What a search may have differentiated."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from abstraction import Trace


class Objective(NamedTuple):
    values: Callable[[Tensor, Tensor, Trace | None], Tensor]
    """From some rows of the recipes, their outputs and any `neurons` signal, to `[rows, passes]`."""
    passes: int = 1
    """Each value takes one backward pass."""

    @property
    def cost(self) -> int:
        """In executions: a backward pass counts as two."""
        return 1 + 2 * self.passes

    def of(self, rows: Tensor) -> "Objective":
        """For a batch that consists of those rows."""
        return self._replace(values=lambda within, *seen: self.values(rows[within], *seen))
