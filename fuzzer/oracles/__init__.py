"""When a model's output counts as a failure."""

from fuzzer.oracles.classes import ClassOracle
from fuzzer.oracles.oracle import Oracle, Verdict

ORACLES: dict[str, type[Oracle]] = {"classes": ClassOracle}

__all__ = ["ORACLES", "ClassOracle", "Oracle", "Verdict"]
