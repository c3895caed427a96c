"""Fine-tuning a copy of the model on what a search of it finds."""
