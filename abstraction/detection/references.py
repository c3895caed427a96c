"""DeepStellar's detector: a trace's mean similarity to references for its prediction, and a linear classifier."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from abstraction.detection.gaussians import Seen
from abstraction.profile import Abstraction
from abstraction.similarity import Measure, paired_similarity, similarity_matrix
from abstraction.trace import Trace

PER_CLASS = 50


@dataclass(frozen=True)
class References:
    abstraction: Abstraction
    measure: Measure
    paths: Trace
    classes: Tensor
    """Each path's. There are none for speech, whose reference is made from each transcript."""
    line: Tensor
    """The classifier's slope and intercept."""

    @classmethod
    def of(cls, abstraction: Abstraction, measure: Measure, paths: Trace, classes: Tensor) -> "References":
        """Keeps the first few of each class. It scores by similarity alone until it is `trained`."""
        ordered, order = classes.sort(stable=True)
        kept = order[torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered) < PER_CLASS]
        return cls(abstraction, measure, paths[kept], classes[kept], torch.tensor([-1.0, 0.0]))

    def trained(self, benign: Tensor, adversarial: Tensor) -> "References":
        """From both kinds' similarities."""
        from sklearn.linear_model import LogisticRegression

        similarities, is_adversarial = (
            torch.cat([benign, adversarial]),
            [False] * len(benign) + [True] * len(adversarial),
        )
        classifier = LogisticRegression(C=1e4, class_weight="balanced").fit(similarities[:, None], is_adversarial)
        return replace(self, line=torch.tensor([classifier.coef_.item(), classifier.intercept_.item()]))

    def path(self, trace: Trace) -> Trace:
        return self.abstraction.locate(self.abstraction.project(trace))

    def similarity(self, seen: Seen, spoken: Trace | None = None) -> Tensor:
        """`spoken` has the path of each input's transcript, read aloud. A class without references gives 0."""
        paths = self.path(seen.trace)
        if spoken is not None:
            return paired_similarity(paths, spoken, self.measure).float()
        assert seen.logits is not None, "without a class, an input needs a spoken reference"
        predicted = seen.logits.argmax(1)
        rows = torch.isin(self.classes, predicted).nonzero()[:, 0]
        if not len(rows):
            return torch.zeros(len(paths))
        is_own = (predicted[:, None] == self.classes[rows]).cpu()
        return (similarity_matrix(paths, self.paths[rows], self.measure) * is_own).sum(1) / is_own.sum(1).clamp(min=1)

    def score(self, seen: Seen, spoken: Trace | None = None) -> Tensor:
        """The classifier's probability that each input is adversarial."""
        slope, intercept = self.line.tolist()
        return (self.similarity(seen, spoken) * slope + intercept).sigmoid().to(seen.trace.states.device)

    def tensors(self) -> dict[str, Tensor]:
        own = {"paths": self.paths.states, "steps": self.paths.steps, "classes": self.classes, "line": self.line}
        return self.abstraction.tensors() | own

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], measure: Measure) -> "References":
        paths = Trace(tensors["paths"], tensors["steps"])
        return cls(Abstraction.from_tensors(tensors), measure, paths, tensors["classes"], tensors["line"])
