"""A failure at each step of a checkpoint, a rollback and a fork leaves the sandbox working and leaks nothing."""

import re
from pathlib import Path

import pytest

from support import require_criu

SOURCE = Path(__file__).parents[3] / "golib"
POINTS = sorted(
    {name for path in SOURCE.rglob("*.go") for name in re.findall(r'failpoint\.Check\("([^"]+)"\)', path.read_text())}
    - {"restore-fill", "files-draft"}  # which come after their calls: see test_lazy_restore.py and test_full_disk.py
)

HOST = """
import pathlib
from support import descendants, execute, value

point = pathlib.Path(os.environ["DELTABOX_FAILPOINTS"], os.environ["POINT"])
store = deltabox.Store(spares=False)  # so that each clone is built in the call that needs it

def usage():
    store.settle()
    pids = [os.getpid(), *(pid for pid, _ in descendants(os.getpid()))]
    files = sum(1 for _, _, names in os.walk(store.path) for name in names if name == "log")
    return len(pids), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids if owned(pid)), files

def owned(pid):
    return os.access(f"/proc/{pid}/fd", os.R_OK)

def step(box):
    # Memory, an open file's offset and a second process all count the steps, and must agree.
    box.run("true")
    counts = value(box, "n += 1; log.write(b'.'); cat.stdin.write(b'.'); (n, log.tell(), len(open('log').read()))")
    assert len(set(counts)) == 1, counts
    assert value(box, "cat.stdout.read(1)") == b"."
    return counts[0]

def attempt(box, armed, operation):
    before = step(box)
    if armed:
        point.touch()
    try:
        operation()
    except deltabox.DeltaBoxError as error:
        assert "injected failure" in str(error), error
        assert step(box) == before + 1
    used = armed and not point.exists()
    point.unlink(missing_ok=True)
    step(box)
    return used

def scenario(armed, extra):
    with deltabox.Sandbox(store=store, engine=os.environ["ENGINE"]) as box:
        execute(box, '''
            import os, socket, subprocess
            n, log = 0, open("log", "wb", buffering=0)
            cat = subprocess.Popen("cat", stdin=-1, stdout=-1, bufsize=0)
            terminal = os.openpty()
            os.makedirs("a/b")
        ''')
        execute(box, extra)
        start = box.checkpoint()
        operations = [
            lambda: (box.files.write("bulk", bytes(2 << 20)), box.checkpoint()),  # too much to copy out by choice
            lambda: box.rollback(start),
            lambda: [fork.close() for fork in box.fork(6)],
            lambda: [fork.close() for fork in start.fork(2)],
            lambda: execute(box, "subprocess.run(['mv', 'a', 'c'], check=True)"),
        ]
        if point.name.startswith("store-"):
            operations = [start.persist, start.evict, lambda: box.rollback(start)]
        used = [attempt(box, armed, operation) for operation in operations]
        box.rollback(start)
        assert step(box) == 1
    for checkpoint in store.checkpoints():
        checkpoint.release()
    return any(used)

SWITCHING, COPYING_OUT = "pass", "server = socket.socket(socket.AF_UNIX); server.bind('socket')"
scenario(False, SWITCHING)
before = usage()
assert any([scenario(True, SWITCHING), scenario(True, COPYING_OUT)]), "no operation reaches the point"
scenario(False, SWITCHING)
assert usage() == before, (usage(), before)
print("ok")
"""


@pytest.mark.parametrize("point", POINTS)
def test_a_failure_changes_nothing(run_host, tmp_path, point):
    (tmp_path / "points").mkdir()
    engine = "criu" if point.startswith("criu-") else "fork"
    if engine == "criu":
        require_criu()
    env = {"DELTABOX_FAILPOINTS": str(tmp_path / "points"), "POINT": point, "ENGINE": engine}
    assert run_host(f"sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n{HOST}", env=env) == "ok\n"
