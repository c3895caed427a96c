"""A search: each original keeps the mutant that came nearest to failing, and that is mutated further."""

import torch

from fuzzer.search import Search


class Descent(Search):
    def __init__(self, arena):
        super().__init__(arena)
        everyone = torch.arange(len(self.mutator.originals), device=self.mutator.device)
        self.best = self.mutator.unchanged(everyone)
        self.margins = arena.oracle.verdict(arena.outputs, everyone).margin

    def step(self, queue, evaluate, size):
        origins = torch.randperm(len(self.best), generator=self.generator, device=self.mutator.device)[:size]
        mutants = self.mutator.mutate(self.best[origins], self.generator)
        evaluation = evaluate(mutants)  # This alone runs the model, counts and records.
        run, margins = evaluation.of(mutants), evaluation.verdict.margin
        is_nearer = margins < self.margins[run.origins]
        self.best.parameters[run.origins[is_nearer]] = run.parameters[is_nearer]
        self.margins[run.origins[is_nearer]] = margins[is_nearer]
