"""The `tracefuzz` command."""
