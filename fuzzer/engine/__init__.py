"""The head, the workers, and the loop between them."""
