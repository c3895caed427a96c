"""Pictures of what campaigns found."""
