"""Several large processes of one tree come back from disk with their own memory, and share what they shared."""

from support import execute, value

SETUP = """
import mmap, multiprocessing, random, subprocess, sys, zlib
MIB = 1 << 20
data = mmap.mmap(-1, 16 * MIB, flags=mmap.MAP_PRIVATE)
data.write(random.Random(0).randbytes(15 * MIB))

def serve(pipe):
    while True:
        pipe.send(eval(pipe.recv()))

def start():
    mine, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True).start()
    return mine

def ask(pipe, request):
    pipe.send(request)
    return pipe.recv()

def shared():
    return next(int(line.split()[1]) << 10 for line in open("/proc/self/smaps_rollup") if "Shared_Dirty" in line)

def put(offset, contents):
    data[offset : offset + len(contents)] = contents

workers = [start() for _ in range(4)]
ask(workers[0], "put(MIB, b'written'), put(15 * MIB, b'new'), put(2 * MIB, bytes(8192))")
ask(workers[1], "data.madvise(mmap.MADV_DONTNEED, 3 * MIB, 8192), data.resize(14 * MIB)")
ask(workers[2], "put(0, random.Random(2).randbytes(12 * MIB))")
STRANGER = "import os, zlib; own = os.urandom(12 << 20)\\nwhile True: input(); print(zlib.crc32(own), flush=True)"
stranger = subprocess.Popen([sys.executable, "-c", STRANGER], stdin=-1, stdout=-1, text=True)

def digests():
    print(file=stranger.stdin, flush=True)
    return [zlib.crc32(data), stranger.stdout.readline(), *(ask(each, "zlib.crc32(data)") for each in workers)]
"""


def test_workers_come_back_from_disk_whole_and_sharing(box):
    execute(box, SETUP)
    for change in ("None", "put(5 * MIB, b'later')"):  # the second is stored as a change to what was read
        execute(box, f"ask(workers[3], {change!r})")
        before = value(box, "digests()")
        checkpoint = box.checkpoint()
        checkpoint.evict()
        for _ in ("cold", "warm"):
            execute(box, "put(0, b'lost'), ask(workers[3], 'put(0, bytes(MIB))')")
            box.rollback(checkpoint)
            assert value(box, "digests()") == before
            assert value(box, "min(ask(workers[which], 'shared()') for which in (0, 1, 3))") >= 13 << 20
