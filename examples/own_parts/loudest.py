"""A criterion: which two units of the traced layer are the most active together."""

import torch

from abstraction import Criterion, Trace


class Loudest(Criterion):
    def __init__(self, abstraction):
        self.units = abstraction.components.shape[1]
        self.weights = torch.ones(self.units, self.units).fill_diagonal_(0).flatten().to(abstraction.components)

    def summarise(self, trace):
        return Trace(trace.states.topk(2).indices, trace.lengths)

    def features(self, summary):
        first, second = summary.states.unbind(2)
        return (first * self.units + second).masked_fill(~summary.mask, -1)
