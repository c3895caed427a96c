from pathlib import Path


def is_occupied(folder: Path) -> bool:
    """Whether a file, or a folder with something in it, is where a new folder is wanted."""
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
