"""tracefuzz's Python interface. Each command is a function of the same name.

Names are imported on first use, so that reading a campaign does not wait for torch or Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fuzzer.commands.chain import chain
    from fuzzer.commands.check import check
    from fuzzer.commands.compare import compare
    from fuzzer.commands.coverage import coverage
    from fuzzer.commands.demo import demo
    from fuzzer.commands.detect import detect_fit, detect_score
    from fuzzer.commands.export import export
    from fuzzer.commands.init import init
    from fuzzer.commands.mark import mark
    from fuzzer.commands.repair import repair
    from fuzzer.commands.replay import replay
    from fuzzer.commands.report import report
    from fuzzer.commands.run import resume, run, shrink
    from fuzzer.commands.similarity import similarity
    from fuzzer.commands.status import history, status
    from fuzzer.errors import CampaignError, UserError
    from fuzzer.model.calling import Padded
    from fuzzer.store.records import Status

_HOMES = {
    "CampaignError": "errors",
    "Padded": "model.calling",
    "Status": "store.records",
    "UserError": "errors",
    "chain": "commands.chain",
    "coverage": "commands.coverage",
    "similarity": "commands.similarity",
    "detect_fit": "commands.detect",
    "detect_score": "commands.detect",
    "check": "commands.check",
    "compare": "commands.compare",
    "demo": "commands.demo",
    "export": "commands.export",
    "history": "commands.status",
    "init": "commands.init",
    "mark": "commands.mark",
    "repair": "commands.repair",
    "replay": "commands.replay",
    "report": "commands.report",
    "resume": "commands.run",
    "run": "commands.run",
    "shrink": "commands.run",
    "status": "commands.status",
}

__all__ = [
    "CampaignError",
    "Padded",
    "Status",
    "UserError",
    "chain",
    "check",
    "compare",
    "coverage",
    "demo",
    "detect_fit",
    "detect_score",
    "export",
    "history",
    "init",
    "mark",
    "repair",
    "replay",
    "report",
    "resume",
    "run",
    "shrink",
    "similarity",
    "status",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fuzzer' has no attribute {name!r}")
    return getattr(import_module(f"fuzzer.{_HOMES[name]}"), name)
