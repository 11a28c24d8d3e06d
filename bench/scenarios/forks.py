"""N forks, until each has read an inherited 64 MiB."""

import asyncio

import deltabox

from ..baselines.bare import BareProcess
from ..harness import Bench, Samples
from ..workloads import heap

# memchr over a heap that has no zero: the quickest way to read every byte, so that forking is not drowned.
READ = "heap.find(0)"


def run(bench: Bench) -> None:
    counts, rounds = bench.pick([1, 4, 16, 64], quick=[4, 64]), bench.pick(15, quick=2)
    lines = {"DeltaBox forks": [], "bare os.fork()": []}
    with bench.sandbox(heap(64)) as box, BareProcess(heap(64), bench.directory()) as process:
        start = box.checkpoint()
        for count in counts:
            measured = asyncio.run(_fork_and_read(box.store, start, count, rounds))
            bare = process.forks(rounds, count, READ)
            lines["DeltaBox forks"].append(measured.p50)
            lines["bare os.fork()"].append(bare.p50)
    name = "64 forks until each has read 64 MiB"
    bench.timing(name, measured)
    bench.timing("64 bare forks doing the same", bare)
    bench.target(name, measured.p50 / bare.p50, "× bare forks", at_most=1.5)
    bench.plot("forks", "forks, each reading 64 MiB", counts, lines, log=True)


async def _fork_and_read(store: deltabox.Store, start: deltabox.Checkpoint, count: int, rounds: int) -> Samples:
    samples = Samples()
    store.settle()
    for _ in range(rounds):
        with samples.timing():
            forks = await start.aio.fork(count)
            answers = await asyncio.gather(*(fork.aio.run_code(READ) for fork in forks))
        assert [answer.text for answer in answers] == ["-1"] * count
        for fork in forks:
            fork.close()
        store.settle()
    return samples
