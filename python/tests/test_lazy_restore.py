"""A process that runs before its pages have arrived can do anything with them."""

import os

import pytest

from skips import by_design

SETUP = """
import ctypes, mmap, os, random, zlib
MIB = 1 << 20
pattern = random.Random(1).randbytes(MIB)
def region(size):
    made = mmap.mmap(-1, size * MIB + 4096, flags=mmap.MAP_PRIVATE)
    for n in range(size):
        made.write(pattern[n:] + pattern[:n])
    return made
def address(of):
    return ctypes.addressof(ctypes.c_char.from_buffer(of))
# Pages arrive from the lowest address up, and each mapping lies below the one before.
dropped, moved, shrunk, guarded, forked, ballast = (region(size) for size in (8, 8, 8, 8, 8, 160))
whole = zlib.crc32(forked[: 8 * MIB])
"""

MEDDLE = """
with open('/proc/self/smaps') as smaps:
    was_lazy = ' um ' in smaps.read()
dropped.madvise(mmap.MADV_DONTNEED, MIB, MIB)
before = address(moved)
moved.resize(64 * MIB)
shrunk.resize(MIB)
shrunk.resize(2 * MIB)
assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(guarded) + 3 * 4096), 4096, mmap.PROT_READ) == 0
child = os.fork()
if child == 0:
    os._exit(zlib.crc32(forked[: 8 * MIB]) != whole)
forked[:4] = b'mine'
"""

CHECK = """
assert dropped[:MIB] == pattern and dropped[MIB : 2 * MIB] == bytes(MIB) and dropped[2 * MIB] == pattern[2]
assert address(moved) != before and zlib.crc32(moved[: 8 * MIB]) == whole and moved[8 * MIB :] == bytes(56 * MIB)
assert shrunk[:] == pattern + bytes(MIB)
assert zlib.crc32(guarded[: 8 * MIB]) == whole
assert forked[:MIB] == b'mine' + pattern[4:] and ballast[159 * MIB] == pattern[159]
"""
NO_ACCESS = "this user may not use /dev/userfaultfd"


def execute(box, source):
    execution = box.run_code(source, timeout=60)
    assert execution.error is None, execution.error.traceback
    return execution.text


@pytest.mark.skipif(
    not os.access("/dev/userfaultfd", os.W_OK), reason=NO_ACCESS if os.geteuid() == 0 else by_design(NO_ACCESS)
)
def test_memory_can_be_dropped_moved_and_forked_before_it_arrives(box):
    execute(box, SETUP)
    start = box.checkpoint()
    for _ in range(20):  # on a busy machine the pages can all be there before the interpreter's turn
        start.evict()
        box.rollback(start)
        execute(box, MEDDLE)
        after = box.checkpoint()
        assert execute(box, CHECK + "os.waitpid(child, 0)[1]") == "0"
        box.rollback(after)
        execute(box, CHECK)
        if execute(box, "was_lazy") == "True":
            return
        after.release()
    pytest.fail("no rollback was lazy")
