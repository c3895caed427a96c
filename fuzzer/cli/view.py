"""A campaign's figures for people."""

import time
from types import TracebackType
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from fuzzer.store.records import Status

if TYPE_CHECKING:
    from fuzzer.commands.check import Check
    from fuzzer.commands.compare import Comparison

_MOST_LAYERS_LISTED, _MOST_WORKERS_LISTED = 14, 16
_MOST_REMARKS = 40
_SECONDS_BETWEEN_LINES = 5.0
_RATE_WINDOW_SECONDS = 3.0


def summary(status: Status, rate: float | None = None) -> Table:
    coverage = (f"{name} {value:.1%}{'*' * (name in status.guide)}" for name, value in status.coverage.items())
    left_out = f" ({status.seeds_left_out:,} more left out)" if status.seeds_left_out else ""
    natural = f"; {status.natural_faults:,} need no chosen pixels" if status.natural_faults < status.faults else ""
    natural += f"; in {status.error_faults:,} the model raises, crashes or gives NaN" if status.error_faults else ""
    rows = {
        "Executions": f"{status.executions:,} in {_clock(status.seconds)}, {_rate(rate or status.rate)} a second",
        "Faults": f"{status.faults:,}, in {status.seeds_broken:,} of {status.seeds:,} seeds{left_out}{natural}",
        "Failures": f"{status.failures:,} seen, {status.stored:,} stored"
        + f", {status.shrunk:,} made by shrinking" * bool(status.shrunk),
        "Coverage": "  ".join(coverage),
        "Last new": f"fault or coverage {_clock(status.quiet_seconds)} ago",
        "Queue": f"{status.queue:,} tests, guided by *, over {status.abstraction.states:,} states "
        f"and {status.abstraction.transitions:,} transitions",
        "Workers": _workers(status),
    }
    return _table(rows)


def _workers(status: Status) -> str:
    """The slowest first, because those are the ones to look into."""
    workers = sorted(status.workers, key=lambda worker: worker.rate)[:_MOST_WORKERS_LISTED]
    lines = [
        f"{worker.number}: {_rate(worker.rate)} a second on {worker.device} of {worker.node}, pid {worker.pid}"
        + (f", replaced {worker.restarts} time{'s' * (worker.restarts > 1)}" if worker.restarts else "")
        for worker in sorted(workers, key=lambda worker: worker.number)
    ]
    more = len(status.workers) - len(workers)
    return "\n".join(lines + [f"and {more} quicker ones, which --json lists"] * bool(more)) or "none yet"


def checked(check: "Check") -> Table:
    left_out = f"; {check.seeds_left_out:,} more are left out" if check.seeds_left_out else ""
    left_out += f"; {check.seeds_untried:,} more were not tried, to save time" if check.seeds_untried else ""
    reading = "".join(f", {name.replace('_', ' ')} {value}" for name, value in check.reading.items())
    names = [name.partition(",")[0] for name in check.classes or ()]
    failures = {
        "classes": f"another of its {max(check.outputs or 0, 2)} classes wins"
        + (f" ({', '.join(names[:5])}{', ...' * (len(names) > 5)})" if names else ""),
        "disagreement": "the model and its peers disagree",
        "numbers": f"the output moves by more than {check.tolerance or 0:.4g}",
        "transcripts": f"the word error rate is above {check.tolerance or 0:g}",
    }
    batching = {
        "padded": "inputs share batches freely",
        "equal": "only equally long inputs share a batch, because padding changes this model's results",
        "alone": "one input at a time, which is slow: this model's results depend on the rest of the batch",
    }
    # A deep model has hundreds; the outermost are the ones worth naming.
    outermost = sorted(
        check.layers, key=lambda layer: (layer.name != check.layer, layer.steps < 2, layer.name.count("."))
    )
    listed = [layer for layer in check.layers if layer in outermost[:_MOST_LAYERS_LISTED]]
    layers = [
        f"{'*' if layer.name == check.layer else ' '} {layer.name} ({layer.type}, {layer.steps} x {layer.width})"
        for layer in listed
    ]
    if len(listed) < len(check.layers):
        layers.append(f"  and {len(check.layers) - len(listed)} more, which --json lists")
    remarks = check.remarks[:_MOST_REMARKS]
    if len(remarks) < len(check.remarks):
        remarks.append(f"and {len(check.remarks) - len(remarks)} more, which --json lists")
    return _table(
        {
            "Seeds": f"{check.seeds:,} {'labelled' if check.labelled else 'unlabelled'}{left_out}",
            "Kind": f"{check.kind}{reading}",
            "Operators": "\n".join([", ".join(check.operators), *remarks]),
            "Fails when": failures.get(check.oracle, f"{check.oracle} says so"),
            "Runs": f"on {check.device}; {batching[check.batching]}",
            "Traces": f"{check.layer}; 'layer' can name another of these (steps x width):\n" + "\n".join(layers),
        }
    )


def compared(comparison: "Comparison") -> Table:
    """Means, with the standard deviation between runs."""
    counts = dict.fromkeys(("faults", "natural_faults", "failures", "executions"), 0)
    table = Table(
        "", *(Column(Text(name), justify="right") for name in comparison.strategies), box=None, pad_edge=False
    )
    for key, digits in (counts | dict.fromkeys([*comparison.criteria, "distance", "change"], 3)).items():
        spreads = (contender.figures.get(key) for contender in comparison.strategies.values())
        cells = (
            f"{each.mean:,.{digits}f}" + f" ± {each.deviation:,.{digits}f}" * (len(each.runs) > 1) if each else ""
            for each in spreads
        )
        table.add_row(Text(key.replace("natural_", "natural ")), *cells)
    return table


def _table(rows: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    for name, text in rows.items():
        table.add_row(Text(name, style="bold"), Text(text))
    return table


class LiveView:
    """Redraws in place on a terminal. Elsewhere it prints a plain line every few seconds."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._recent: list[Status] = []
        self._first: Status | None = None
        self._drawn_at = 0.0

    def __enter__(self) -> "LiveView":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, stack: TracebackType | None) -> None:
        self._live.stop()

    def show(self, status: Status) -> None:
        if self._first is None:
            self._first, self._drawn_at = status, time.monotonic() - _SECONDS_BETWEEN_LINES + 1
            if status.dashboard:
                self._console.print(f"Ray dashboard: {status.dashboard} (its token: ray get-auth-token)")
        self._recent = [*(s for s in self._recent if s.seconds >= status.seconds - _RATE_WINDOW_SECONDS), status]
        is_terminal = self._console.is_terminal
        if time.monotonic() - self._drawn_at < (0.25 if is_terminal else _SECONDS_BETWEEN_LINES):
            return
        self._drawn_at = time.monotonic()
        since = self._recent[0] if len(self._recent) > 1 else self._first
        elapsed = status.seconds - since.seconds
        rate = (status.executions - since.executions) / elapsed if elapsed else 0.0
        left = _seconds_left(status, rate)
        if is_terminal:
            self._live.start()
            self._live.update(self._panel(status, rate, left, status.seconds - self._first.seconds), refresh=True)
        else:
            guide = ", ".join(f"{name} {status.coverage[name]:.1%}" for name in status.guide)
            self._console.print(
                f"{_clock(status.seconds)}  {status.executions:,} executions, {_rate(rate)} a second, {guide}, "
                f"{status.faults:,} faults, {_clock(left)} left"
            )

    @staticmethod
    def _panel(status: Status, rate: float, left: float | None, spent: float) -> RenderableType:
        bar = Table.grid(padding=(0, 2))
        done = spent / (spent + left) if left is not None and spent else 0.0
        bar.add_row(ProgressBar(total=1, completed=done, width=44), f"{_clock(left)} left")
        return Group(summary(status, rate), bar)


def _seconds_left(status: Status, rate: float) -> float | None:
    estimates = []
    if status.budget.seconds is not None:
        estimates.append(status.budget.seconds - status.seconds)
    if status.budget.executions is not None and rate:
        estimates.append((status.budget.executions - status.executions) / rate)
    return max(min(estimates), 0) if estimates else None


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 10 else f"{rate:.1f}"


def _clock(seconds: float | None) -> str:
    if seconds is None:
        return "?"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
