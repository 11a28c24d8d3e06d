"""Memory that is kept as the pages in which each process differs from a template."""

import os
import random
import signal
from pathlib import Path

import pytest

import deltabox
from skips import by_design
from support import execute, processes_of, value, wait_until

MIB = 2**20

PART = """
import mmap, os, random, sys, zlib
PAGE = 4096
regions = []

def add(pages, chance):
    regions.append(mmap.mmap(-1, pages * PAGE, mmap.MAP_PRIVATE))
    regions[-1].write(chance.randbytes(PAGE + 1) * (pages * PAGE // (PAGE + 1)))

def change(chance):
    region = chance.choice(regions)
    pages = len(region) // PAGE
    first = chance.randrange(pages)
    count = min(chance.choice([1, 3, 600, pages]), pages - first)
    match chance.choice(["write", "write", "zero", "same", "drop", "resize", "add", "remove"]):
        case "write":
            region[first * PAGE : (first + count) * PAGE : PAGE] = chance.randbytes(count)
        case "zero":
            region[first * PAGE : (first + count) * PAGE] = bytes(count * PAGE)
        case "same":
            region[first * PAGE : (first + count) * PAGE] = region[first * PAGE : (first + count) * PAGE]
        case "drop":
            region.madvise(mmap.MADV_DONTNEED, first * PAGE, count * PAGE)
        case "resize":
            region.resize(chance.choice([first + 1, min(pages + count, 3000)]) * PAGE)
        case "add" if len(regions) < 4:
            add(chance.choice([2, 1200]), chance)
        case "remove" if len(regions) > 1:
            regions.remove(region), region.close()

def answer(seed):
    if seed:
        change(random.Random(seed))
    return zlib.crc32(repr([zlib.crc32(region) for region in regions]).encode())

def serve(requests, answers):
    while request := os.read(requests, 64):
        os.write(answers, b"%d" % answer(int(request)))
    os._exit(0)

add(2500, random.Random(os.getpid()))
"""

FAMILY = f"""
{PART}
children = []

def start(forked):
    (requests, ask), (hear, answers) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        if forked:
            serve(requests, answers)
        os.set_inheritable(requests, True), os.set_inheritable(answers, True)
        os.execv(sys.executable, [sys.executable, "-S", "-c", {PART!r} + f"serve({{requests}}, {{answers}})"])
    os.close(requests), os.close(answers)
    children.append((pid, ask, hear))

def end():
    pid, ask, hear = children.pop(0)
    os.kill(pid, 9), os.waitpid(pid, 0), os.close(ask), os.close(hear)

def answers(seed=0):
    for n, (_, ask, _) in enumerate(children):
        os.write(ask, b"%d" % (seed and seed + 1 + n))
    return [answer(seed), *(int(os.read(hear, 64)) for _, _, hear in children)]
"""


@pytest.fixture(params=["tracked", "untracked"])
def kernel_store(request, tmp_path, monkeypatch):
    """With writes found as this kernel allows, or as before Linux 6.7."""
    if request.param == "untracked":
        monkeypatch.setenv("DELTABOX_NEVER_TRACK_WRITES", "1")
    with deltabox.Store(tmp_path / "store") as store:
        yield store


@pytest.fixture
def lone_box(tmp_path):
    with deltabox.Store(tmp_path / "store", spares=False) as store:
        yield deltabox.Sandbox(store=store, engine="fork")


def memory_holders(store):
    """Its processes that have 8 MiB or more and are in no sandbox, less the helper."""

    def status(pid, name):
        return Path(f"/proc/{pid}/status").read_text().partition(f"{name}:")[2].partition("\n")[0].split()

    levels = len(status("self", "NSpid")) + 1
    return {
        pid
        for pid in processes_of(store)
        if len(status(pid, "NSpid")) == levels
        and status(pid, "Threads") == ["1"]
        and int(status(pid, "RssAnon")[0]) > 8192
    }


def tracks_writes(box):
    box.checkpoint()
    return " uw " in value(box, "open('/proc/self/smaps').read()")


@pytest.mark.parametrize("seed", range(int(os.environ.get("DELTABOX_TEST_SEEDS", "1"))))
def test_a_family_has_its_memory_whatever_it_has_been_through(kernel_store, seed):
    chance, box = random.Random(seed), deltabox.Sandbox(store=kernel_store, engine="fork")
    execute(box, FAMILY + "start(True), start(False)")
    saved = {}
    for turn in range(1, 41):
        match chance.randrange(8):
            case 0:
                execute(box, f"len(children) < 3 and start({chance.random() < 0.6})")
            case 1:
                execute(box, "children and end()")
        expected = value(box, f"answers({seed * 1000 + turn * 10})")
        saved[checkpoint := box.checkpoint()] = expected
        if chance.random() < 0.3:
            checkpoint.persist()
        if chance.random() < 0.1:
            chance.choice(list(saved)).evict()
        if len(saved) > 5:
            del saved[oldest := next(iter(saved))]
            oldest.release()
        if chance.random() < 0.4:
            box.rollback(target := chance.choice(list(saved)))
            assert value(box, "answers()") == saved[target], turn
    for checkpoint, expected in list(saved.items())[-2:]:
        checkpoint.evict()
        box.rollback(checkpoint)
        assert value(box, "answers()") == expected


def test_workers_share_their_pages_after_a_rollback(kernel_store):
    box = deltabox.Sandbox(store=kernel_store, engine="fork")
    execute(box, FAMILY + "add(10_000, random.Random(1)); [start(True) for _ in range(3)]")
    expected = value(box, "answers()")
    own = """
        [int(open(f"/proc/{pid}/smaps_rollup").read().split("Private_Dirty:")[1].split()[0]) for pid, _, _ in children]
    """
    for _ in range(2):
        box.rollback(box.checkpoint())
        assert value(box, "answers()") == expected
        assert max(value(box, own)) < 8 * 1024


def test_a_restored_parent_has_not_had_its_children_s_memory(lone_box):
    execute(lone_box, FAMILY + "import resource; start(False), start(False), start(False), answers()")
    peak = "resource.getrusage(resource.RUSAGE_SELF).ru_maxrss"
    before = value(lone_box, peak)
    lone_box.rollback(lone_box.checkpoint())
    assert value(lone_box, peak) < before + 4096


def test_small_steps_make_no_new_template(lone_box):
    execute(lone_box, FAMILY + "start(False), start(False), answers()")
    lone_box.checkpoint()
    holders = memory_holders(lone_box.store)
    for n in range(5):
        execute(lone_box, f"regions[0][{n} * PAGE] ^= 1; answers()")
        lone_box.checkpoint()
    lone_box.store.settle()
    assert holders and memory_holders(lone_box.store) == holders


def test_a_checkpoint_does_not_build_on_a_template_that_was_killed(lone_box):
    execute(lone_box, FAMILY + "start(False), start(False)")
    expected = value(lone_box, "answers()")
    anchors = memory_holders(lone_box.store)
    lone_box.checkpoint()
    lone_box.store.settle()
    [template] = memory_holders(lone_box.store) - anchors
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{template}").exists())
    lone_box.rollback(lone_box.checkpoint())
    assert value(lone_box, "answers()") == expected


def test_a_persist_reads_only_what_was_written(tmp_path):
    with deltabox.Store(tmp_path / "store", spares=False) as store:
        box = deltabox.Sandbox(store=store, engine="fork")
        execute(box, PART + "add(10_000, random.Random(1))")
        if not tracks_writes(box):
            pytest.skip(by_design("the kernel cannot track writes"))

        def bytes_read():
            files = [Path(f"/proc/{pid}/io") for pid in processes_of(store)]
            return sum(int(file.read_text().split()[1]) for file in files if os.access(file, os.R_OK))

        first = bytes_read()
        box.checkpoint().persist()
        second = bytes_read()
        expected = value(box, "regions[1][5 * PAGE] ^= 1; answer(0)")
        (checkpoint := box.checkpoint()).persist()
        assert bytes_read() - second < 4 * MIB < 40 * MIB < second - first
        checkpoint.evict()
        box.rollback(checkpoint)
        assert value(box, "answer(0)") == expected


FLAGS = """
def flags(region):
    start = ctypes.addressof(ctypes.c_char.from_buffer(region))
    text = open("/proc/self/smaps").read().partition(f"\\n{start:x}-")[2]
    return sorted({"dd", "rr", "nh", "nr", "dc"} & set(text.partition("VmFlags:")[2].partition("\\n")[0].split()))
"""


def test_flags_of_an_old_mapping_follow_its_changes(lone_box):
    execute(lone_box, f"import ctypes, mmap\n{FLAGS}")
    execute(
        lone_box,
        """
        libc = ctypes.CDLL(None)
        libc.mmap.argtypes = [ctypes.c_void_p, *[ctypes.c_long] * 5]
        libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
        def replace(more):
            libc.mmap(0x30000000, len(region), 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x10 | more, -1, 0)
            region[0] = b"x"
        def advise(advice):
            assert libc.madvise(0x30000000, len(region), advice) == 0
        region = (ctypes.c_char * (1 << 20)).from_address(0x30000000)
        replace(0)
        """,
    )
    for change, expected in (
        ("advise(mmap.MADV_DONTDUMP)", ["dd"]),
        ("advise(mmap.MADV_RANDOM); advise(mmap.MADV_DODUMP)", ["rr"]),
        ("replace(0x4000)", ["nr"]),
        ("advise(mmap.MADV_DONTFORK)", ["dc", "nr"]),
        ("advise(mmap.MADV_DOFORK)", ["nr"]),
    ):
        lone_box.checkpoint()
        execute(lone_box, change)
        lone_box.rollback(lone_box.checkpoint())
        assert value(lone_box, "flags(region), region[0]") == (expected, b"x"), change


def test_a_dropped_page_of_a_file_shows_the_file_again(lone_box):
    source = """
        import mmap
        with open("data", "wb") as file:
            file.write(b"f" * 65536)
        with open("data", "rb") as file:
            region = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        region[:] = b"p" * 65536
    """
    execute(lone_box, source)
    lone_box.rollback(lone_box.checkpoint())
    execute(lone_box, "region.madvise(mmap.MADV_DONTNEED, 4096, 4096)")
    checkpoint = lone_box.checkpoint()
    for _ in range(2):
        lone_box.rollback(checkpoint)
        assert value(lone_box, "region[:12288:4096]") == b"pfp"
        checkpoint.evict()


def test_memory_that_goes_back_into_a_huge_reservation(box):
    """As Chromium's allocator does. The kernel would charge for all of it, if it were grown out of writable memory."""
    execute(
        box,
        """
        import ctypes, mmap
        libc, ballast = ctypes.CDLL(None), b"x" * (32 << 20)
        libc.mmap.restype, libc.mmap.argtypes = ctypes.c_long, [ctypes.c_long] * 6
        PRIVATE, FIXED = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, 0x10

        def remap(size, protection):
            assert libc.mmap(start, size, protection, PRIVATE | FIXED, -1, 0) == start

        start = libc.mmap(1 << 45, 1 << 42, 0, PRIVATE, -1, 0)
        remap(1 << 20, mmap.PROT_READ | mmap.PROT_WRITE)
        ctypes.memset(start, 1, 1 << 20)
        """,
    )
    box.checkpoint()
    execute(box, "remap(1 << 42, 0)")
    box.rollback(box.checkpoint())
    assert value(box, "f'{start:x}-{start + (1 << 42):x} ---p' in open('/proc/self/maps').read()")
