"""A worker: it mutates, runs and judges whole batches on one device."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from abstraction import Abstraction, Layer, Trace
from fuzzer import parts
from fuzzer.engine.blackbox import BlackBox, Suspects
from fuzzer.engine.examiner import Examiner
from fuzzer.engine.ledger import Notice
from fuzzer.engine.messages import Briefing, Crash, Job, Result
from fuzzer.engine.pace import Pace
from fuzzer.engine.scout import Scout
from fuzzer.engine.shrink_job import ShrinkJob
from fuzzer.engine.triage import Triage
from fuzzer.errors import CampaignError, UserError
from fuzzer.measures import DISTANCE_EDGES
from fuzzer.model.calling import stacked_outputs
from fuzzer.model.gradients import Objective
from fuzzer.model.precision import full_precision
from fuzzer.model.runner import Execution, Runner, widened
from fuzzer.model.target import Target
from fuzzer.oracles import Verdict
from fuzzer.search import Arena, Evaluation
from fuzzer.store.records import WorkerStatus, unpack
from mutators import Batch, Recipes
from mutators.recipes import rows_where

# Where only equally long inputs share a forward pass, mutants of one original are the likeliest to.
_LITTER = 16
# A model whose chunks are no larger gains little from batching.
_HEAVY_CHUNK = 8


class _BudgetSpent(Exception):
    """Ends a search that asks for more than its job has left."""


class Worker:
    @torch.inference_mode()
    def __init__(
        self, briefing: Briefing, target: Target, must_repeat: bool = False, black_box: BlackBox | None = None
    ) -> None:
        manifest, project, device = briefing.manifest, target.project, target.device
        originals = [unpack(value) for value in briefing.originals]
        example = Batch.of(originals[:1], device)
        target.place_lengths(example)
        target.trace(Layer(**manifest.layer), example)
        self._pace = Pace.of(manifest.sizes, device.type, project.config.batch_size)
        self._mutator = parts.build_mutator(project, originals, device, manifest.material)
        labels = [seed.label for seed in manifest.seeds]
        outputs = stacked_outputs(briefing.outputs, device)
        oracle = parts.build_oracle(project, labels, outputs, device)
        abstraction = Abstraction.from_bytes(briefing.profile, device)
        self._examiner = Examiner(
            Runner(target, example, manifest.batching, self._pace.chunk),
            self._mutator,
            oracle,
            abstraction,
            parts.build_criteria(project, abstraction),
            manifest.config["guide"],
        )
        sizes = {name: (len(criterion.weights),) for name, criterion in self._examiner.criteria.items()}
        if (self._mutator.revision, self._mutator.width) != manifest.recipe_layout or sizes != {
            name: weights.shape for name, weights in manifest.weights.items()
        }:
            raise UserError(
                "The mutator or a criterion has changed since the campaign started, so what is stored would be "
                "misread. Put back the code that it started with, or start a new campaign."
            )
        self._usual_pace = self._pace = self._pace.holding(4 * self._mutator.width, device.type)
        self._triage = Triage(manifest, self._examiner)
        self._scout = Scout(self._examiner)
        self._is_scouting, self._must_repeat = project.config.scouting, must_repeat
        self._seed = project.config.seed
        self._generator = torch.Generator(device)
        litter = _LITTER if manifest.batching == "equal" and not example.has_one_shape else self._mutator.litter
        self._mutator.litter = min(litter, self._pace.chunk)
        self._arena = Arena(
            self._mutator,
            self._generator,
            oracle,
            outputs,
            briefing.leads,
            self._triage.solved,
            options=parts.search_options(project, self._mutator),
            guides={name: self._examiner.criteria[name] for name in manifest.config["guide"]},
            uncovered=self._triage.uncovered.open,
            neurons=target.neurons,
        )
        self._search = parts.strategy(project).search(self._arena)
        self.is_wary = False
        self._edges = torch.tensor(DISTANCE_EDGES, device=device)
        self._seconds_each, self._black_box = 0.0, black_box

    def status(self) -> WorkerStatus:
        return WorkerStatus(os.getpid(), platform.node(), str(self._mutator.device))

    @torch.inference_mode()
    def run(self, job: Job) -> Result:
        self._triage.learn(msgspec.msgpack.decode(job.news, type=list[Notice]))
        # The count keeps a resumed campaign from repeating draws, even if a job number comes round again.
        entropy = np.random.SeedSequence([self._seed, job.number, job.executions_so_far])
        self._generator.manual_seed(int(entropy.generate_state(1, np.uint64)[0]))
        self._job, self._result = job, Result(job.number, job.worker)
        if job.to_shrink:
            self._shrink(job)
            return self._result
        self._arena.share = job.share
        self._by_distance = torch.zeros_like(self._edges, dtype=torch.int64)
        try:
            while allowance := self._allowance():
                before = self._result.executions
                size = min(self._pace.batch_after(job.executions_so_far + before), allowance)
                self._search.step(self._triage.queue, self._evaluate, size)
                if self._result.executions == before:
                    raise UserError(f"{type(self._search).__name__}.step must evaluate at least one mutant.")
                if job.executions - self._result.executions < (self._result.executions - before) / 2:
                    break  # Scraps are slow to run, so they go back into the budget.
        except _BudgetSpent:
            pass
        self._result.leads = self._search.new_leads()
        self._result.failures_by_distance = self._by_distance.tolist()
        return self._result

    @torch.inference_mode()
    def try_alone(self, suspects: Suspects) -> None:
        """Runs each by itself, to see which of them ends this process."""
        recipes = Recipes(*(torch.tensor(part, device=self._mutator.device) for part in suspects))
        for row in range(len(recipes)):
            self._examiner.runner.run_alone(self._render(recipes[row : row + 1]))
            if self._mutator.device.type == "cuda":
                torch.cuda.synchronize()  # Or its error would come during the next one's turn.

    @torch.inference_mode()
    def record(self, job: Job, crash: Crash) -> Result:
        """Spends a job on one finding that cannot be run."""
        self._triage.learn(msgspec.msgpack.decode(job.news, type=list[Notice]))
        recipes = Recipes(*(torch.tensor(part, device=self._mutator.device) for part in crash.mutant))
        execution = self._examiner.blank(crash.error)
        verdict = self._examiner.judge(execution, recipes)
        verdict.outcome.fill_(crash.outcome)
        result = Result(job.number, job.worker, executions=1, failures=1)
        self._triage.offer(
            self._examiner.write_up(recipes, self._mutator.render(recipes), execution, verdict)[0], result
        )
        return result

    def _shrink(self, job: Job) -> None:
        shrinking = ShrinkJob(self._examiner, self._arena, self._render, self._pace.batch)
        for finding in shrinking.run(job.to_shrink, job.executions):
            self._triage.offer(finding, self._result)

    def _render(self, recipes: Recipes) -> Batch:
        # Copying dense recipes off a GPU would slow it down, so that waits until a worker has been lost.
        if self._black_box is not None and (
            recipes.parameters.is_cpu or self.is_wary or recipes.parameters.nbytes < 2**24
        ):
            self._black_box.hold(recipes.origins.cpu().numpy(), recipes.parameters.cpu().numpy())
        return self._mutator.render(recipes)

    def _allowance(self) -> int:
        """How many more executions the job has room and time for."""
        left = self._job.executions - self._result.executions
        if self._job.deadline is None:
            return left
        seconds = self._job.deadline - time.time()
        if seconds <= 0:
            return 0
        return min(left, int(seconds / self._seconds_each) + 1) if self._seconds_each else left

    def _evaluate(self, recipes: Recipes, objective: Objective | None = None) -> Evaluation:
        if objective is not None and not self._result.executions and self._allowance() < objective.cost:
            objective = None  # The very last of a budget goes to forward passes, so that it is met exactly.
        pieces = list(self._run_pieces(recipes, objective))
        if not pieces:
            raise _BudgetSpent
        if len(pieces) == 1:
            return pieces[0]
        return Evaluation(
            torch.cat([piece.rows for piece in pieces]),
            Execution.concatenate([Execution(piece.outputs) for piece in pieces]).outputs,
            Verdict(*map(torch.cat, zip(*(piece.verdict for piece in pieces), strict=True))),
            torch.cat([piece.queued for piece in pieces]),
            lambda name: Trace.concatenate([piece.summary(name) for piece in pieces]),
            torch.cat([piece.gradients for piece in pieces if piece.gradients is not None]) if objective else None,
        )

    def _run_pieces(self, recipes: Recipes, objective: Objective | None) -> Iterator[Evaluation]:
        cost = objective.cost if objective else 1
        recipes = recipes[: (self._job.executions - self._result.executions) // cost]
        for group in self._mutator.groups(recipes) if len(recipes) else ():
            while len(group) and (allowance := self._allowance() // cost):
                size = min(allowance, self._pace.batch)
                rows, group = group[:size], group[size:]
                yield self._run_piece(recipes[rows], rows, objective and objective.of(rows))

    def _run_piece(self, recipes: Recipes, rows: Tensor, objective: Objective | None) -> Evaluation:
        started, before = time.perf_counter(), self._result.executions
        if (is_retired := self._triage.is_retired) is not None:
            if is_retired.all():
                raise CampaignError("Mutants of every original crash or hang the worker. They are stored as failures.")
            recipes = Recipes(recipes.origins, recipes.parameters * ~is_retired[recipes.origins, None])
        batch = self._render(recipes)
        # Scouting is decided by the clock, so it has no place in a run that must repeat.
        may_scout = self._is_scouting and not (self._must_repeat and self._job.deadline is None)
        is_rough = may_scout and self._scout.wants_turn()
        execution, verdict, queued = (self._run_roughly if is_rough else self._run_exactly)(recipes, batch, objective)
        cost, kept = objective.cost if objective else 1, sum(summary.states.nbytes for summary in execution.summaries)
        if objective or not self._search.needs_gradient:
            self._pace = self._usual_pace.holding(kept // (cost * len(recipes)), self._mutator.device.type)
        backward = (cost - 1) * len(recipes)
        self._result.executions += backward
        self._result.backward += backward
        if len(failed := rows_where(verdict.failed)):
            bins = torch.bucketize(self._mutator.distance(recipes[failed]).float(), self._edges[:-1])
            self._by_distance.index_add_(0, bins, torch.ones_like(bins))
        seconds = time.perf_counter() - started
        self._seconds_each = seconds / (self._result.executions - before)
        if may_scout:
            # By the step, because one batch may hold much longer inputs than the next.
            steps = int(execution.summaries[0].steps.sum()) * cost
            self._scout.clock(is_rough, seconds, steps)
            self._scout.calibrate(recipes, batch, objective, execution, verdict)
        gradients = None if execution.gradients is None else widened(execution.gradients, self._mutator.width)
        return Evaluation(
            rows, execution.outputs, verdict, queued, partial(self._examiner.summary, execution), gradients
        )

    def _run_exactly(
        self, recipes: Recipes, batch: Batch, objective: Objective | None = None, is_confirming: bool = False
    ) -> tuple[Execution, Verdict, Tensor]:
        with full_precision() if is_confirming else nullcontext():
            execution = self._examiner.run(batch, objective)
        verdict = self._examiner.judge(execution, recipes)
        return execution, verdict, self._triage.sift(recipes, batch, execution, verdict, self._result, is_confirming)

    def _run_roughly(
        self, recipes: Recipes, batch: Batch, objective: Objective | None
    ) -> tuple[Execution, Verdict, Tensor]:
        """Whatever might be stored, or lies near the oracle's boundary, is run again exactly, and counts once."""
        execution = self._scout.run(batch, objective)
        verdict = self._examiner.judge(execution, recipes)
        passes, suspects = self._triage.shortlist(recipes, execution, verdict)
        again = sorted({*passes, *suspects, *self._scout.doubts(verdict)})
        rows, queued = torch.tensor(again, dtype=torch.int64), torch.zeros_like(verdict.failed)
        self._result.executions += len(recipes) - len(rows)
        self._result.failures += int(verdict.failed.sum() - verdict.failed[rows].sum())
        # A heavy model is about as quick on one input as on many, and then this run confirms a failure too.
        one_by_one = self._pace.chunk <= _HEAVY_CHUNK
        for part in [[row] for row in again] if one_by_one else [again] * bool(again):
            rows = torch.tensor(part)
            exact, settled, queued[rows] = self._run_exactly(recipes[rows], batch[part], is_confirming=len(part) == 1)
            rough: tuple[Any, ...] = (execution.outputs, *verdict)
            for whole, values in zip(rough, (exact.outputs, *settled), strict=True):
                whole[rows] = values
        return execution, verdict, queued
