"""Compares the two files drivers. It needs DeltaFS, so run it in the guest: `make bench-kernel`."""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import tempfile
import time

import deltabox

HOLD = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [os.open(f"file-{{number}}", os.O_RDWR | os.O_CREAT) for number in range({count})]
for fd in held:
    os.write(fd, bytes(4096))
"""
STEP = "os.pwrite(held[0], os.urandom(64), 0)"


def sandbox(driver: str, directory: str, count: int, cleanup: contextlib.ExitStack) -> deltabox.Sandbox:
    os.environ["DELTABOX_FILES_DRIVER"] = driver
    path = cleanup.enter_context(tempfile.TemporaryDirectory(dir=directory))
    box = deltabox.Sandbox(store=cleanup.enter_context(deltabox.Store(path, spares=False)))
    if (",switchable" in box.run("cat /proc/self/mounts").stdout) != (driver == "deltafs"):
        raise SystemExit("this kernel lacks DeltaFS")
    if not (held := box.run_code(HOLD.format(count=count))).ok:
        raise SystemExit(held.error)
    return box


def step(box: deltabox.Sandbox) -> tuple[float, float]:
    """The seconds of a checkpoint with the next write, for which DeltaFS has left the copy-up, and of a fork."""
    box.store.settle()
    start = time.perf_counter()
    checkpoint = box.checkpoint()
    box.run_code(STEP)
    saved = time.perf_counter() - start
    box.store.settle()
    start = time.perf_counter()
    with checkpoint.fork()[0] as fork:
        fork.run_code(STEP)
        forked = time.perf_counter() - start
    checkpoint.release()
    return saved, forked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", help="where to put the stores")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("store, open files: overlay driver / DeltaFS driver = ratio (medians)")
    for directory in options.directories:
        for count in (1, 1000):
            with contextlib.ExitStack() as cleanup:
                boxes = [sandbox(driver, directory, count, cleanup) for driver in ("overlay", "deltafs")]
                # In turns, so that both meet the same noise. The first round finds new mappings, and mounts anew.
                rounds = [[step(box) for box in boxes] for _ in range(options.rounds + 1)][1:]
            for index, name in enumerate(("checkpoint", "fork")):
                stock, patched = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
                figures = f"{stock * 1000:.0f} ms / {patched * 1000:.0f} ms = {stock / patched:.2f}"
                print(f"{directory}, {count}: {name} {figures}", flush=True)


if __name__ == "__main__":
    main()
