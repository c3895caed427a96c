"""The user's model: loading it, calling it, and running whole batches through it."""
