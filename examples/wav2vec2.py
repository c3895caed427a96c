"""Speech recognition: facebook/wav2vec2-base-960h, unedited."""

from torch import Tensor, nn
from transformers import AutoModelForCTC, AutoTokenizer
from transformers.modeling_outputs import CausalLMOutput

NAME = "facebook/wav2vec2-base-960h"
TOKENIZER = AutoTokenizer.from_pretrained(NAME)


def load() -> nn.Module:
    return AutoModelForCTC.from_pretrained(NAME)


def preprocess(waves: Tensor) -> Tensor:
    return nn.functional.layer_norm(waves, waves.shape[1:], eps=1e-7)


def decode(output: CausalLMOutput) -> list[str]:
    return TOKENIZER.batch_decode(output.logits.argmax(-1))
