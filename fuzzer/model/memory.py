import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stops glibc from handing every batch's memory back to the system, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if not mallopt(_MMAP_THRESHOLD, 2**27):
            mallopt(_MMAP_THRESHOLD, 2**25)  # The most that glibc took before 2.35.
        mallopt(_TRIM_THRESHOLD, 2**28)
