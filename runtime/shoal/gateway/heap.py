"""Tuning the allocator of a process that relays large frames."""

from shoal.launch import linux
from shoal.model.settings import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc would return each frame's pages, and faulting in new ones costs more than the copy."""
    if mallopt := getattr(linux.libc(), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 8 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)


def return_freed_memory() -> None:
    """Also the holes in the heap, which glibc keeps however large they are."""
    if malloc_trim := getattr(linux.libc(), "malloc_trim", None):
        malloc_trim(0)
