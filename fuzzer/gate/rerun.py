"""Runs a suite's failures through a model, and judges them."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from fuzzer import parts
from fuzzer.data.source import in_groups
from fuzzer.errors import UserError, explain
from fuzzer.gate.suite import Case, Setting
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Execution, Runner
from fuzzer.model.target import Target, choose_device
from fuzzer.project import Project
from fuzzer.store.records import Answer, unpack
from mutators import Batch, Item

_AT_ONCE, _CHUNK = 1024, 64
_SECONDS_TO_LOAD, _SECONDS_TO_HANG = 600, 30


class Outcome(NamedTuple):
    fails: bool
    predicted: Answer
    error: str | None
    doubt: str | None
    """Why it counts as failing whatever the mutant's own answer is."""


@torch.inference_mode()
def rerun(target: Target, setting: Setting, cases: Sequence[Case]) -> Iterator[Outcome]:
    positions = {position: origin for origin, position in enumerate(setting.originals)}
    originals = [unpack(original.input) for original in setting.originals.values()]
    example = Batch.of(originals[:1], target.device)
    target.place_lengths(example)
    # Nothing is known of how a new model takes padding, so only inputs of one shape share a batch.
    is_batched = setting.batching != "alone" and setting.form.medium in ("image", "video", "tabular")
    runner = Runner(target, example, "padded" if is_batched else "alone", target.project.config.batch_size or _CHUNK)
    with full_precision():
        try:
            before = runner.run_items(originals)
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"The model fails on the originals: {explain(error)}. Check 'preprocess'.") from error
        outputs = before.outputs
        labels = [original.label for original in setting.originals.values()]
        _require_same_sort(target, labels, outputs)
        oracle = parts.build_oracle(target.project, labels, outputs, target.device)
        wrong = oracle.wrong_originals(outputs).nonzero()[:, 0].tolist()
        doubts = dict.fromkeys(wrong, "the model now gets its original wrong") | _drifted(target, setting, outputs)
        verdict = oracle.verdict(outputs, torch.arange(len(labels), device=target.device), list(before.errors))
        broken = dict.fromkeys(
            (verdict.outcome < 0).nonzero()[:, 0].tolist(), "On its original, the model raises or gives NaN"
        )
        for group in in_groups(cases, _AT_ONCE):
            items = [case.read() for case in group]
            deaths = {row: _dies(target, items[row]) for row, case in enumerate(group) if case.is_deadly}
            execution: Execution = runner.run_items([originals[0] if deaths.get(r) else i for r, i in enumerate(items)])
            errors = execution.errors | {row: death for row, death in deaths.items() if death}
            origins = torch.tensor([positions[case.seed] for case in group], device=target.device)
            verdict = oracle.verdict(execution.outputs, origins, list(errors))
            # A campaign gives a tie the benefit of the doubt. A gate must not, or a constant model would pass it.
            failed = (
                verdict.failed
                | verdict.margin.isnan()
                | (verdict.margin <= 0) & (target.project.config.oracle == "classes")
            )
            rows = zip(failed.tolist(), verdict.outcome.tolist(), oracle.answers(execution.outputs), strict=True)
            for row, (fails, outcome, answer) in enumerate(rows):
                trouble = errors.get(row, "The output is not finite") if outcome < 0 else None
                origin = positions[group[row].seed]
                trouble, doubt = trouble or broken.get(origin), None if fails else doubts.get(origin)
                yield Outcome(bool(fails or trouble or doubt), None if trouble else answer, trouble, doubt)


def _drifted(target: Target, setting: Setting, outputs: Any) -> dict[int, str]:
    """A number is judged beside the new output for its original, which must not have gone astray itself."""
    config, doubts = target.project.config, {}
    for origin, original in enumerate(setting.originals.values() if config.oracle == "numbers" else ()):
        label, earlier, output = torch.tensor(original.label), torch.tensor(original.answer), outputs[origin].cpu()
        allowed = (earlier - label).abs().max() + (config.tolerance or 0)
        if output.numel() != earlier.numel() or (output - label).abs().max() > allowed:
            doubts[origin] = "the output for its original has grown worse by more than the tolerance"
    return doubts


def _require_same_sort(target: Target, labels: list[Answer], outputs: object) -> None:
    config = target.project.config
    if config.oracle not in ("classes", "numbers", "transcripts"):
        return
    width = max(outputs.shape[1] // (1 + len(config.peers)), 2) if isinstance(outputs, torch.Tensor) else 0
    is_too_narrow = config.oracle == "classes" and any(isinstance(label, int) and label >= width for label in labels)
    if is_too_narrow or (config.oracle == "transcripts") != (width == 0):
        raise UserError(f"This model's output does not have the campaign's {config.oracle}. Check 'postprocess'.")


def _dies(target: Target, item: Item) -> str | None:
    """Tries an input that once ended a worker in a process of its own."""
    patience = target.project.config.timeout or _SECONDS_TO_HANG
    with TemporaryDirectory() as folder:
        (Path(folder) / "case").write_bytes(pickle.dumps((target.project, item, patience)))
        command = [sys.executable, "-m", __name__, f"{folder}/case"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS_TO_LOAD + patience)
        except subprocess.TimeoutExpired:
            return "The process was lost: it hung while loading the model"
    return f"The process was lost: {done.stderr[:1500]}" if done.returncode else None


def _try_once(project: Project, item: Item, patience: float) -> None:
    import faulthandler

    faulthandler.enable(all_threads=False)
    target = Target(project, choose_device(project.config.device))
    batch = Batch.of([item], target.device)
    faulthandler.dump_traceback_later(patience, exit=True)
    target.place_lengths(batch)
    target.outputs(batch)


if __name__ == "__main__":
    _try_once(*pickle.loads(Path(sys.argv[1]).read_bytes()))
