"""What to try next."""

from fuzzer.search.search import Evaluate, Evaluation, Search
from fuzzer.search.strategies import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Evaluate", "Evaluation", "Search", "Strategy"]
