import torch


def keep_freed_memory() -> None:
    """Stops glibc from handing every batch's memory back to the system, only to fault it in again.

    It keeps blocks as large as the largest that it has seen freed, up to 32 MiB. Elsewhere this does nothing.
    """
    torch.empty(2**25 - 2**17, dtype=torch.uint8)
