"""One step of fine-tuning, with the usual loss for the oracle or with the user's own code."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from abstraction.scores import as_logits
from fuzzer.errors import UserError, explain
from fuzzer.model.runner import Runner
from fuzzer.repairing.examples import Example
from mutators import Batch
from mutators.batch import batchable

_WARM_UP, _MOST_SKIPPED = 0.02, 20
_RUNNING_STATISTICS = nn.modules.batchnorm._NormBase


def usual_rate(weights: int) -> float:
    """Smaller for a larger model: about 0.004 for a small RNN, and 0.0001 for a BERT.

    `weights` leaves out embeddings, which are only looked up.
    """
    return min(1 / math.sqrt(weights or 1), 0.004)


class Trainer:
    def __init__(
        self,
        runner: Runner,
        rate: float,
        loss: Callable[..., Tensor] | None,
        step: Callable[..., object] | None,
    ) -> None:
        self._runner, self._target, self._rate = runner, runner.target, rate
        self._loss, self._step = loss, step
        oracle, weights = self._target.project.config.oracle, list(self._target.model.parameters())
        if loss is None and step is None and oracle not in ("classes", "numbers"):
            raise UserError(f"There is no usual loss for the oracle {oracle!r}. Give your own, with --loss or --step.")
        # A model that was frozen as a whole was frozen for serving, not to protect some layers.
        self._weights: list[Tensor] = [w for w in weights if w.requires_grad] or [
            w.requires_grad_() for w in weights if w.is_floating_point()
        ]
        if not self._weights:
            raise UserError("The model has no weights that can be trained. Repair it before it is quantised or frozen.")
        if step is None and any(weight.dtype == torch.float16 for weight in self._weights):
            raise UserError("Weights in float16 cannot be fine-tuned safely. Load the model in float32 for its repair.")
        self._optimiser = torch.optim.Adam(self._weights, rate, foreach=True)
        self._has_learnt, self._skipped = False, 0

    @contextmanager
    def training(self) -> Iterator[None]:
        """Normalisation keeps its statistics, which batches of failures would skew."""
        model = self._target.model.train()
        for part in model.modules():
            if isinstance(part, _RUNNING_STATISTICS):
                part.eval()
        try:
            with torch.enable_grad():
                yield
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"A training step failed: {explain(error)}. If the model or its 'postprocess' passes no gradient, "
                "give your own --loss or --step."
            ) from error
        finally:
            model.eval()

    def learn(self, examples: Sequence[Example], progress: float) -> None:
        """The rate rises briefly, and falls to zero as `progress` reaches 1."""
        self._optimiser.param_groups[0]["lr"] = self._rate * min(0.05 + progress / _WARM_UP, 1, 1.5 * (1 - progress))
        self._optimiser.zero_grad()
        for batch, labels in self._batches(examples):
            if self._step is not None:
                self._step(self._target.model, self._target.prepare(batch), labels)
            else:
                (self._loss_of(batch, labels) * len(batch) / len(examples)).backward()
        if self._step is not None:
            return
        if nn.utils.clip_grad_norm_(self._weights, 1.0).isfinite():
            self._optimiser.step()
            self._has_learnt, self._skipped = True, 0
        elif (skipped := self._skipped + 1) < _MOST_SKIPPED and self._has_learnt:
            self._skipped = skipped
        else:
            raise UserError("The loss or its gradient is not finite. Check --loss, or lower --rate.")

    def _batches(self, examples: Sequence[Example]) -> Iterator[tuple[Batch, Any]]:
        """As the model can take them: of one shape, and padded only if that changes nothing."""
        device = self._target.device
        for group in batchable([example.input for example in examples]):
            batch = Batch.of([examples[row].input for row in group], device)
            for rows in self._runner.chunks(batch):
                labels = [
                    examples[row].label
                    for row in (group[rows] if isinstance(rows, slice) else [group[r] for r in rows])
                ]
                yield batch[rows], labels if isinstance(labels[0], str) else torch.tensor(labels, device=device)

    def _loss_of(self, batch: Batch, labels: Any) -> Tensor:
        raw = self._target.forward(self._target.prepare(batch))
        if self._loss is not None:
            return self._loss(raw[0], labels)
        outputs: Any = self._target.read(raw, batch)
        if self._target.project.config.oracle == "numbers":
            return mse_loss(outputs, labels.to(outputs).view_as(outputs))
        return cross_entropy(as_logits(outputs, bool(self._target.project.config.probabilities)), labels)
