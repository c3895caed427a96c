"""The named methods: each picks a search, what guides it, and whose mutation budget applies."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fuzzer.search.auto import AutoSearch
from fuzzer.search.deepstellar import DeepStellarSearch
from fuzzer.search.gradients.attacks import Bim, DeepFool, Fgsm
from fuzzer.search.gradients.deepxplore import DeepXplore
from fuzzer.search.gradients.dlfuzz import DLFuzz
from fuzzer.search.gradients.test4deep import Test4Deep
from fuzzer.search.random import RandomSearch
from fuzzer.search.search import Search
from fuzzer.search.testrnn import TestRnnSearch
from mutators import Mutator
from mutators.dense import GradientMutator, NoiseMutator


@dataclass(frozen=True)
class Strategy:
    search: type[Search]
    guide: tuple[str, ...] = ("btcov",)
    paper: str | None = None
    """Whose mutation budget applies; None for tracefuzz's own."""
    mutators: Mapping[str, type[Mutator]] = field(default_factory=dict)
    """By input kind, where it does not use the kind's own."""


_NOISE = dict.fromkeys(("image", "video"), NoiseMutator)
_GRADIENT = dict.fromkeys(("image", "video", "audio"), GradientMutator)

STRATEGIES = {
    "auto": Strategy(AutoSearch),
    "random": Strategy(RandomSearch),
    "deepstellar": Strategy(DeepStellarSearch, paper="deepstellar"),
    "deeptest": Strategy(DeepStellarSearch, ("unrolled_nc",), "deepstellar"),
    "testrnn": Strategy(TestRnnSearch, ("layer_nc", "bc", "sc", "tc+", "tc-"), "testrnn", _NOISE),
    "test4deep": Strategy(Test4Deep, ("nc",), "test4deep", _GRADIENT),
    "dlfuzz": Strategy(DLFuzz, ("nc",), "dlfuzz", _GRADIENT),
    "deepxplore": Strategy(DeepXplore, ("nc",), "deepxplore", _GRADIENT),
    "fgsm": Strategy(Fgsm, paper="fgsm", mutators=_GRADIENT),
    "bim": Strategy(Bim, paper="bim", mutators=_GRADIENT),
    "deepfool": Strategy(DeepFool, paper="deepfool", mutators=_GRADIENT),
}
