"""A fitted detector, and its two files: JSON and safetensors."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn

from abstraction.detection.gaussians import StepGaussians
from abstraction.detection.references import References
from abstraction.errors import AbstractionError
from abstraction.fingerprint import fingerprint
from abstraction.layers import Layer
from abstraction.scores import as_logits

FORMAT_VERSION = 1
Method = Literal["gaussian", "stsim", "ttsim"]
Answers = Literal["logits", "probabilities", "other"]


class Facts(msgspec.Struct, kw_only=True):
    method: Method
    threshold: float
    """A higher score is flagged."""
    weights: str
    """The model's fingerprint."""
    layer: Layer
    answers: Answers
    has_postprocess: bool = False
    """Whether the class scores were read by a function of the user's."""
    project: dict[str, Any] = {}
    """How the command line loads the model and reads inputs."""
    format: int = FORMAT_VERSION


class _Version(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Detector:
    scorer: StepGaussians | References
    facts: Facts

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.scorer.tensors().items()}
        (folder / "detector.safetensors").write_bytes(safetensors.torch.save(tensors))
        (folder / "detector.json").write_bytes(msgspec.json.format(msgspec.json.encode(self.facts)))

    @classmethod
    def load(cls, folder: str | Path, device: torch.device | str = "cpu") -> "Detector":
        try:
            text = (Path(folder) / "detector.json").read_text("utf-8-sig")
            if (version := msgspec.json.decode(text, type=_Version).format) > FORMAT_VERSION:
                raise AbstractionError(
                    f"The detector in {folder} has format {version}, which is too new. Upgrade tracefuzz."
                )
            facts = msgspec.json.decode(text, type=Facts)
            tensors = safetensors.torch.load_file(Path(folder) / "detector.safetensors", str(device))
            if facts.method == "gaussian":
                return cls(StepGaussians(**tensors), facts)
            return cls(References.from_tensors(tensors, facts.method), facts)
        except AbstractionError:
            raise
        except (OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
            raise AbstractionError(
                f"{folder} holds no detector, or a damaged one ({error}). Make one with 'tracefuzz detect fit'."
            ) from error

    def require(self, model: nn.Module) -> None:
        if fingerprint(model) != self.facts.weights:
            raise AbstractionError(
                "This detector was fitted to other weights, so its scores would mean nothing. Fit a new one."
            )

    def logits(self, scores: Tensor | list[str]) -> Tensor | None:
        return logits_of(scores, self.facts.answers)


def logits_of(scores: Tensor | list[str], answers: Answers) -> Tensor | None:
    return None if answers == "other" or isinstance(scores, list) else as_logits(scores, answers == "probabilities")


def threshold_for(benign_scores: Tensor, false_alarms: float) -> float:
    """The score that about that share of further benign inputs will pass, and on average no more."""
    rank = math.ceil((len(benign_scores) + 1) * (1 - false_alarms) - 1e-9)
    if rank > len(benign_scores):
        raise AbstractionError(
            f"A false-alarm rate of {false_alarms:g} takes at least {math.ceil(1 / false_alarms) - 1:,} held-out "
            f"inputs to calibrate, and there are {len(benign_scores):,}. "
            "Give more with --calibrate, or allow more false alarms."
        )
    return float(benign_scores.kthvalue(rank).values)
