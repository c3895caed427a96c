"""What to try next."""

from fuzzer.model.gradients import Objective
from fuzzer.search.search import Arena, Evaluate, Evaluation, Search, SearchOptions
from fuzzer.search.strategies import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "Arena", "Evaluate", "Evaluation", "Objective", "Search", "SearchOptions", "Strategy"]
