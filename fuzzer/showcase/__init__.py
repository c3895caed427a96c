"""The demo's model, and the project that it is written into."""
