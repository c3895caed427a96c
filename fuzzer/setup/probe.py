"""Finds out, with a few inputs, how the model can be run."""

import numpy as np
import torch
from torch import Tensor

from abstraction import AbstractionError, Layer, Trace
from abstraction.neurons import SCALED
from fuzzer.data.source import Block, Source
from fuzzer.errors import UserError, explain
from fuzzer.model.runner import Execution, Reading, Runner
from fuzzer.model.target import Target
from fuzzer.store.records import Batching, Sizes
from mutators import Batch, Item, Items, Mutator
from mutators.batch import batchable

_MOST_SHAPES_TRIED = 4
# Allowing for padding keeps every layer's output, where batches are sized for the traced one's.
_MOST_NEURONS_PER_UNIT = 16
_HINTS = {
    "image": ", or set 'size' or 'channels'",
    "video": ", or set 'size' or 'frames'",
    "audio": ". Lengths are passed only to a parameter named 'lengths'",
    "tabular": ", or name the columns that are no features under 'columns.label' and 'columns.ignore'",
}


def read_acceptable_seeds(target: Target, source: Source) -> Block:
    """The seeds, read in the first way that the model accepts. Those settings go into the target's project."""
    project = target.project
    seeds = source.read_all(project.config)
    refusal: UserError | None = None
    for settings in source.medium.readings(seeds.items, source, project.config):
        candidate = project.changed(**settings)
        block = source.read_all(candidate.config) if candidate.config != project.config else seeds
        try:
            _try_shapes(target, block.items)
        except UserError as error:
            refusal = refusal or error
        else:
            target.project = candidate
            return block
    assert refusal is not None
    raise refusal


def _try_shapes(target: Target, items: Items) -> None:
    groups = sorted(batchable(items), key=len, reverse=True)
    for rows in groups[:_MOST_SHAPES_TRIED]:
        target.place_lengths(Batch.of([items[rows[0]]], target.device))
        # One seed that makes the model raise is only left out; the model is at fault if several do.
        refusals = (_refusal(target, Batch.of([items[row]], target.device)) for row in rows[:3])
        if (first := next(refusals)) and all(refusals):
            raise first


def _refusal(target: Target, batch: Batch) -> UserError | None:
    kind = target.project.config.kind
    try:
        target.outputs(batch)
    except UserError as error:
        is_scalable = kind in ("image", "video")
        return UserError(f"{error} Or the model wants another 'size'.") if is_scalable else error
    except Exception as error:
        given = batch.for_model()
        shape = (
            f"float32 {['B', *given.shape[1:]]}".replace("'", "") if isinstance(given, Tensor) else "a list of strings"
        )
        if target.has_preprocess:
            return UserError(
                f"The model, or its pre- or postprocessing, fails on the seeds: {explain(error)}. "
                f"'preprocess' is called with {shape}, and must return the model's arguments{_HINTS.get(kind, '')}."
            )
        return UserError(
            f"The model does not take the seeds, which it is given as {shape}: {explain(error)}. "
            f"Name a 'preprocess' function that turns them into the model's own arguments{_HINTS.get(kind, '')}."
        )
    return None


def typical_seeds(target: Target, items: Items) -> list[Item]:
    """A few seeds that the model takes and that can share a batch: a fairly short one first, then the shortest."""
    largest = max(batchable(items), key=len)
    rows = sorted(largest, key=lambda row: len(items[row]))
    picks = dict.fromkeys(rows[int(quantile * len(rows))] for quantile in (0.33, 0.0, 0.1))
    working = [items[row] for row in picks if not _refusal(target, Batch.of([items[row]], target.device))]
    return working or [next(item for item in items if not _refusal(target, Batch.of([item], target.device)))]


def attach_tracer(target: Target, example: Batch) -> list[Layer]:
    _require_repeatable(target, example)
    try:
        return target.attach(example, target.project.config.layer)
    except (UserError, AbstractionError):
        raise
    except Exception as error:
        raise UserError(
            f"The model takes one input but not a batch of several: {explain(error)}. "
            "It must accept any batch size. If it keeps state between calls, name a 'reset' function."
        ) from error


def _require_repeatable(target: Target, example: Batch) -> None:
    first, *others = (Execution(target.outputs(example[:1])) for _ in range(4))
    if not all(agree(first, other, tolerance=1e-5) for other in others):
        raise UserError(
            "The model gives different outputs for the same input, so its failures would not repeat. "
            "If it keeps state between calls, name a 'reset' function. Otherwise turn off its randomness, "
            "such as dropout that ignores eval mode, or augmentation in 'preprocess'."
        )


def measure(target: Target, items: Items, fallback: Item) -> Sizes:
    """Of a seed of middling size."""
    example = sorted(items, key=lambda item: len(item) if isinstance(item, str) else item.size)[len(items) // 2]
    example = fallback if _refusal(target, Batch.of([example], target.device)) else example
    _, steps, width = target.run(Batch.of([example], target.device))[1]["h"].states.shape
    input_bytes = 4 * (len(example) if isinstance(example, str) else int(np.size(example)))
    work = max(target.weights_per_step * steps, 1)
    return Sizes(max(input_bytes, 1), 4 * steps * width, work, target.layer.role == "recurrent")


def _trial_mutants(mutator: Mutator) -> tuple[list[Item], list[Item]]:
    """A few mutants of the shortest seed that keep its length, and the shortest and longest that do not."""
    shortest = min(range(len(mutator.originals)), key=lambda origin: len(mutator.originals[origin]))
    recipes = mutator.unchanged(torch.full((32,), shortest, device=mutator.device))
    recipes = mutator.mutate(recipes, torch.Generator(mutator.device).manual_seed(0))
    mutants = [item for rows in mutator.groups(recipes) for item in mutator.render(recipes[rows]).items()]
    alike = [item for item in mutants if len(item) == len(mutator.originals[shortest])]
    resized = sorted((item for item in mutants if len(item) != len(mutator.originals[shortest])), key=len)
    return alike[:3], resized[:: max(len(resized) - 1, 1)]


def takes_one_size_only(target: Target, mutator: Mutator) -> bool:
    if not mutator.for_fixed_size() or len(set(map(len, mutator.originals))) > 1:
        return False
    return any(_refusal(target, Batch.of([item], target.device)) for item in _trial_mutants(mutator)[1])


def choose_batching(target: Target, typical: list[Item], mutator: Mutator) -> Batching:
    """The widest batching under which each input's output and trace are what they are when it runs alone."""
    # Seeds may all have one length, and their mutants not.
    others = [item for items in _trial_mutants(mutator) for item in items]
    example = Batch.of(typical, target.device)
    inputs = [item for item in (*typical, *others) if not _refusal(target, Batch.of([item], target.device))]
    inputs = [inputs[row] for row in batchable(inputs)[0]]
    batch = Batch.of(sorted(inputs, key=len, reverse=True), target.device)

    def run(batching: Batching) -> Execution:
        return Runner(target, example, batching, len(batch)).run(batch, [Reading()])

    alone = run("alone")
    # Without the runner, which would hide a refusal by halving the batch, and a wrong order by sorting it.
    # A model may insist on the longest input first; if it takes another order, it must get that right too.
    rows = list(range(len(batch)))
    shuffled = rows[1::2] + rows[::2]
    order = rows if _refusal(target, batch[shuffled]) else shuffled
    if order is shuffled or not _refusal(target, batch):
        outputs, signals = target.run(batch[order])
        if agree(alone[torch.tensor(order, device=target.device)], Execution(outputs, [signals["h"]]), target.rounding):
            return "padded"
    return "equal" if agree(alone, run("equal"), target.rounding) else "alone"


def allow_for_neurons(runner: Runner, originals: Items) -> None:
    """They are averaged over each layer's steps, and not in every layer can padding be told from the rest."""
    if runner.batching != "padded" or runner.example.has_one_shape:
        return
    target, longest = runner.target, max(originals, key=len)
    # Mutants may need far more padding than the seeds do.
    inputs = sorted([longest, longest[: len(longest) // 2 + 1], min(originals, key=len)], key=len, reverse=True)
    batch = Batch.of(inputs, target.device)
    alone = Runner(target, runner.example, "alone", 1).run(batch, [Reading(), Reading("neurons")])
    states, neurons = alone.summaries
    is_narrow = neurons.states.shape[1] <= _MOST_NEURONS_PER_UNIT * states.states.shape[2]
    if is_narrow and not alone.errors and len(states.steps.unique()) > 1 and not _refusal(target, batch):
        outputs, signals = target.run(batch, ["neurons"])
        together = Execution(outputs, [signals["h"], signals["neurons"]])
        # Scaled, so that a layer with large values hides nothing in the others.
        scaled = neurons.states[..., SCALED], signals["neurons"].states[..., SCALED]
        if agree(alone, together, target.rounding) and _close(*scaled, target.rounding):
            return
    runner.batching = "equal"


def agree(one: Execution, other: Execution, tolerance: float) -> bool:
    if isinstance(one.outputs, list) or isinstance(other.outputs, list):
        outputs_agree = one.outputs == other.outputs
    else:
        outputs_agree = _close(one.outputs, other.outputs, tolerance)
    traces = zip(one.summaries, other.summaries, strict=True)
    return outputs_agree and all(_same_trace(first, second, tolerance) for first, second in traces)


def _same_trace(one: Trace, other: Trace, tolerance: float) -> bool:
    return torch.equal(one.steps, other.steps) and _close(one.states[one.mask], other.states[other.mask], tolerance)


def _close(one: Tensor, other: Tensor, tolerance: float) -> bool:
    scale = float(one.nan_to_num(0, 0, 0).abs().max()) if one.numel() else 0.0
    return one.shape == other.shape and torch.allclose(one, other, 0, tolerance * scale, equal_nan=True)
