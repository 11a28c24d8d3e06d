"""Real allocators give memory back to the kernel and take it again, in heavy processes under one parent.

Each child answers a line with a checksum of all that it holds. glibc's malloc works in forks of this process, and
jemalloc, Go and Node in programs of their own.
"""

import ctypes
import multiprocessing
import os
import random
import subprocess
import sys
import time
import zlib

from rounds import rounds

libc = ctypes.CDLL(None)


class Heap:
    def __init__(self):
        self.chance = random.Random(0)
        self.small = [self.chance.randbytes(20_000) for _ in range(400)]  # below the threshold for mmap
        self.large = [bytearray(self.chance.randbytes(3 << 20)) for _ in range(2)]

    def churn(self, seed):
        self.chance.seed(seed)
        start = self.chance.randrange(300)
        del self.small[start : start + 100]
        libc.malloc_trim(0)  # MADV_DONTNEED inside the heap, and brk at its top
        time.sleep(0.01)
        zeros = [bytes(20_000) for _ in range(50)]  # calloc
        self.small += [*zeros, *(self.chance.randbytes(20_000) for _ in range(50))]
        buffer = self.chance.choice(self.large)
        del buffer[1 << 20 :]  # realloc, and so mremap
        time.sleep(0.01)
        buffer += self.chance.randbytes(4096) * self.chance.randrange(512, 1024)
        return zlib.crc32(b"%r" % [zlib.crc32(part) for part in (*self.small, *self.large)])


def churn(seed):
    return heap.churn(seed)


def start(*command, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen(command, env=os.environ | environment, **pipes)


heap = Heap()
if sys.argv[1:] == ["child"]:
    for line in sys.stdin:
        print(churn(int(line)))
    sys.exit()

context = multiprocessing.get_context("fork")
with context.Pool(1) as lasting:
    jemalloc = {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:20"}
    children = {
        "jemalloc": start(sys.executable, sys.argv[0], "child", **jemalloc),
        "go": start("./collector"),
        "go with MADV_FREE": start("./collector", GODEBUG="madvdontneed=0"),
        "node": start("node", "--expose-gc", "programs/collector.js"),
    }
    for number in rounds():
        for child in children.values():
            print(number, file=child.stdin)
        with context.Pool(1) as passing:  # forked from a parent that may have been restored
            print("workers", lasting.apply(churn, [-number]), passing.apply(churn, [number + 1000]))
        print("parent", churn(number + 2000))
        for name, child in children.items():
            print(name, int(child.stdout.readline()))
    print("ended", [child.communicate() and child.returncode for child in children.values()])
