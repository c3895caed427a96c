"""What a detector sees of some inputs."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstraction import Trace
from abstraction.detection.detector import Answers, logits_of
from abstraction.detection.gaussians import Seen
from abstraction.detection.references import References
from fuzzer.analysis.inputs import run_source
from fuzzer.data.media import MEDIA
from fuzzer.data.source import Block, Source, reading
from fuzzer.errors import UserError
from fuzzer.model.runner import Reading, Runner
from fuzzer.store.records import Sizes

Speak = Callable[[str], tuple[Any, int]]
"""From a text to its samples, as floats in -1..1 or int16, and their rate."""

_MOST_BYTES_OF_TRACES = 2**25


class Watcher:
    def __init__(self, runner: Runner, sizes: Sizes, answers: Answers, speak: Speak | None = None) -> None:
        self._runner, self._sizes, self._answers, self._speak = runner, sizes, answers, speak
        self._spoken: dict[str, Trace] = {}

    def watch(self, source: Source) -> Iterator[tuple[Block, Seen, Any]]:
        """Each block with its traces and its outputs."""
        most = max(_MOST_BYTES_OF_TRACES // self._sizes.trace_bytes, 1)
        for block, execution in run_source(self._runner, self._sizes, source, [Reading()], most):
            yield block, Seen(execution.summaries[0], logits_of(execution.outputs, self._answers)), execution.outputs

    def similarities(self, references: References, source: Source) -> Tensor:
        seen = self.watch(source)
        return torch.cat([references.similarity(each, self.spoken(references, outputs)) for _, each, outputs in seen])

    def spoken(self, references: References, transcripts: Any) -> Trace | None:
        """The paths of the transcripts, read aloud."""
        if self._speak is None:
            return None
        config, audio = self._runner.target.project.config, MEDIA["audio"]
        for text in set(transcripts) - self._spoken.keys():
            with reading(f"what the speaking function gave for {text!r}", "It must return samples and their rate."):
                samples, rate = (
                    self._speak(text) if text.strip() else (np.zeros(config.sample_rate or 0), config.sample_rate)
                )
                clip = np.asarray(samples)[None]
                items = audio.from_array(
                    clip, audio.form_of(clip, config.model_copy(update={"sample_rate": rate})), config
                )
            execution = self._runner.run_items(items, [Reading()])
            if execution.errors:
                raise UserError(f"The model fails on {text!r}, read aloud: {execution.errors[0]}. Pad it with silence.")
            self._spoken[text] = references.path(execution.summaries[0])
        return Trace.concatenate([self._spoken[text] for text in transcripts])
