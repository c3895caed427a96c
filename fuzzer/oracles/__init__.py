"""When a model's output counts as a failure."""

from fuzzer.oracles.classes import ClassOracle
from fuzzer.oracles.disagreement import DisagreementOracle
from fuzzer.oracles.numbers import NumberOracle
from fuzzer.oracles.oracle import Oracle, Verdict
from fuzzer.oracles.transcripts import TranscriptOracle

ORACLES: dict[str, type[Oracle]] = {"classes": ClassOracle, "numbers": NumberOracle, "transcripts": TranscriptOracle}

__all__ = ["ORACLES", "ClassOracle", "DisagreementOracle", "NumberOracle", "Oracle", "TranscriptOracle", "Verdict"]
