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
    """Bytes of PSS and of page tables. Tasks that share an address space each report all of it, so one is asked."""

    def compare(one, other):
        return {0: 0, 1: -1}.get(_LIBC.syscall(_SYS_KCMP, one, other, _KCMP_VM, 0, 0), 1)

    by_space = functools.cmp_to_key(compare)
    pss = tables = 0
    for _, (pid, *_) in itertools.groupby(sorted(pids, key=by_space), by_space):
        with contextlib.suppress(*_GONE):
            pss += _bytes(f"/proc/{pid}/smaps_rollup", "Pss")
            tables += _bytes(f"/proc/{pid}/status", "VmPTE")
    return pss, tables


def _bytes(path, field):
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(path).read_text(), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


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
