"""What to try next."""

from fuzzer.search.search import Arena, Evaluate, Evaluation, Search
from fuzzer.search.strategies import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Arena", "Evaluate", "Evaluation", "Search", "Strategy"]
