"""The named methods: each picks a search, what guides it, and whose mutation budget applies."""

from dataclasses import dataclass

from fuzzer.search.auto import AutoSearch
from fuzzer.search.deepstellar import DeepStellarSearch
from fuzzer.search.random import RandomSearch
from fuzzer.search.search import Search


@dataclass(frozen=True)
class Strategy:
    search: type[Search]
    guide: tuple[str, ...] = ("btcov",)
    paper: str | None = None
    """Whose mutation budget applies; None for tracefuzz's own."""


STRATEGIES = {
    "auto": Strategy(AutoSearch),
    "random": Strategy(RandomSearch),
    "deepstellar": Strategy(DeepStellarSearch, paper="deepstellar"),
}
