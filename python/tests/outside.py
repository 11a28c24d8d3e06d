"""Measures a store's processes from outside, through /proc alone."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
from pathlib import Path

from support import wait_until

_LIBC = ctypes.CDLL(None, use_errno=True)
_SYS_KCMP, _KCMP_VM = 312, 1
_PR_SET_CHILD_SUBREAPER = 36
_GONE = (FileNotFoundError, ProcessLookupError)


def children(pid):
    """Zombies too."""
    found = set()
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(*_GONE):
            found.update(map(int, listing.read_text().split()))
    return found


def family(pid):
    members = [pid]
    for member in members:
        with contextlib.suppress(*_GONE):
            members += children(member)
    return members


def memory(pids):
    """Bytes of PSS, less the page cache that the kernel can take back, and bytes of page tables.

    Tasks that share an address space each report all of it, so only one of them is asked.
    """

    def compare(one, other):
        return {0: 0, 1: -1}.get(_LIBC.syscall(_SYS_KCMP, one, other, _KCMP_VM, 0, 0), 1)

    by_space = functools.cmp_to_key(compare)
    pss = tables = 0
    for _, (pid, *_) in itertools.groupby(sorted(pids, key=by_space), by_space):
        with contextlib.suppress(*_GONE):
            pss += _bytes(f"/proc/{pid}/smaps_rollup", "Pss_Anon|Pss_Shmem")
            tables += _bytes(f"/proc/{pid}/status", "VmPTE")
    return pss, tables


def _bytes(path, fields):
    return 1024 * sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)))


def helper_of(pid):
    """A program's nearest descendant that is init of a PID namespace, or None."""
    for child in family(pid)[1:]:
        with contextlib.suppress(*_GONE):
            if re.search(r"^NSpid:.*\d\s+1$", Path(f"/proc/{child}/status").read_text(), re.MULTILINE):
                return child
    return None


def entries(pids, directory):
    """How many these processes have in all, in `fd` or in `task`."""
    count = 0
    for pid in pids:
        with contextlib.suppress(*_GONE):
            count += len(os.listdir(f"/proc/{pid}/{directory}"))
    return count


@contextlib.contextmanager
def no_survivors():
    """Adopts whatever the block's programs leave behind, so that nothing slips away, and waits for all of it to end."""
    before = children(os.getpid())

    def orphans():
        return children(os.getpid()) - before

    def all_have_ended():
        for pid in orphans():
            os.waitpid(pid, os.WNOHANG)
        return not orphans()

    assert _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
        wait_until(all_have_ended, orphans)
    finally:
        _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)
