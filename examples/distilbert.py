"""Text: DistilBERT fine-tuned on SST-2, unedited."""

from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TOKENIZER = AutoTokenizer.from_pretrained(NAME)


def load() -> nn.Module:
    return AutoModelForSequenceClassification.from_pretrained(NAME)


def preprocess(texts: list[str]) -> BatchEncoding:
    return TOKENIZER(texts, padding=True, truncation=True, return_tensors="pt", return_token_type_ids=False)
