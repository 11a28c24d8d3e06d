"""One program of the soak. It mixes faults with ordinary work, and says what it has persisted."""

import contextlib
import gc
import os
import random
import resource
import signal
import site
import sys
import threading
import time
from pathlib import Path

import pytest

import deltabox
from ledger import say
from outside import children, helper_of
from stored import begin, stepped
from support import execute, output, value, wait_until

MOST_HELD = 4
# The same bytes must come from the module that was imported at the start, and from one that a new process imports.
SAME_VERSION = "import subprocess; pkg.V == int(subprocess.getoutput('python -c \"from pkg.lazy import V; print(V)\"'))"


def assert_state(box, checkpoint):
    assert value(box, "digest()") == checkpoint.name
    assert value(box, SAME_VERSION)


def install(packages, version):
    (packages / "pkg").mkdir(exist_ok=True)
    for name in ("__init__", "lazy"):
        (packages / f"pkg/{name}.py").write_text(f"V = {version}\n")


class Program:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.store = deltabox.Store(memory=self.chance.choice([0, "32M", None]))
        self.held = self.store.checkpoints()
        self.box = self.chance.choice(self.held).fork()[0] if self.held else self.new_box()
        self.persist()

    def new_box(self):
        box = begin(deltabox.Sandbox())
        execute(box, "import pkg")
        return box

    def step(self):
        return stepped(self.box, self.chance.getrandbits(30), pages=self.chance.choice([1, 200]))

    def release(self, checkpoint):
        say("releasing", checkpoint.id)
        checkpoint.release()
        say("released", checkpoint.id)

    @contextlib.contextmanager
    def soon(self, action, within):
        timer = threading.Timer(self.chance.uniform(0, within), action)
        timer.start()
        try:
            yield
        finally:
            timer.join()

    # Ordinary work

    def persist(self):
        checkpoint = self.step()
        say("persisting", checkpoint.id)
        checkpoint.persist()
        say("persisted", checkpoint.id)
        self.held.append(checkpoint)
        while len(self.held) > MOST_HELD:
            self.release(self.held.pop(self.chance.randrange(len(self.held))))

    def roll_back(self):
        self.box.rollback(target := self.chance.choice(self.held))
        assert_state(self.box, target)

    def evict_and_fork(self):
        checkpoint = self.step()
        checkpoint.evict()
        with checkpoint.fork()[0] as fork, checkpoint.fork(processes=False)[0] as alone:
            assert_state(fork, checkpoint)
            assert output(alone, "cat file-*  | cksum") == output(fork, "cat file-* | cksum")
        checkpoint.release()

    def collect(self):
        self.store.gc()

    WORK = (persist, roll_back, evict_and_fork, collect)

    # Faults

    def kill_the_helper(self):
        helper = helper_of(os.getpid())
        [launcher] = children(os.getpid())
        with self.soon(lambda: os.kill(helper, signal.SIGKILL), 0.1), contextlib.suppress(deltabox.DeltaBoxError):
            for _ in range(3):
                self.chance.choice([Program.persist, Program.collect])(self)
        wait_until(lambda: launcher not in children(os.getpid()))
        self.roll_back()
        self.release_strays()

    def release_strays(self):
        for checkpoint in self.store.checkpoints():
            if checkpoint not in self.held:
                self.release(checkpoint)

    def upgrade_the_host(self):
        install(Path(site.getsitepackages()[0]), version := self.chance.getrandbits(30))
        assert value(self.box, SAME_VERSION)
        self.box.close()
        self.box = self.new_box()
        assert value(self.box, "pkg.V") == version
        self.persist()

    def fill_the_disk(self):
        self.box.files.write("/tmp/note", "kept")
        assert not self.box.run("cat /dev/zero > /tmp/junk").ok
        with pytest.raises((OSError, deltabox.LimitExceeded)):
            self.box.files.write("/tmp/note", bytes(64 << 20))
        assert self.box.files.read("/tmp/note") == "kept"
        self.roll_back()

    def use_up_processes(self):
        source = "import subprocess\nfor _ in range(1000): subprocess.Popen(['sleep', '999'])"
        assert self.box.run_code(source).error.name == "BlockingIOError"
        self.roll_back()

    def get_stuck(self):
        source = "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]); time.sleep(999)"
        assert self.box.run_code(source, timeout=0.05).timed_out
        self.roll_back()

    def press_control_c(self):
        checkpoint, made = self.step(), []
        say("persisting", checkpoint.id)
        with contextlib.suppress(KeyboardInterrupt), self.soon(lambda: os.kill(os.getpid(), signal.SIGINT), 0.03):
            made += checkpoint.fork(2)
            checkpoint.persist()
            time.sleep(60)
        for fork in made:
            fork.close()
        self.release(checkpoint)

    def release_during_a_persist(self):
        checkpoint = self.step()
        say("persisting", checkpoint.id)
        with self.soon(lambda: self.release(checkpoint), 0.02), contextlib.suppress(deltabox.CheckpointNotFound):
            checkpoint.persist()

    FAULTS = (
        kill_the_helper, upgrade_the_host, fill_the_disk, use_up_processes, get_stuck, press_control_c,
        release_during_a_persist,
    )  # fmt: skip

    def run(self):
        for fault in self.chance.sample(self.FAULTS, len(self.FAULTS)):
            for action in (self.chance.choice(self.WORK), fault):
                say("doing", action.__name__)
                action(self)
            gc.collect()
            self.store.settle()
            assert (self.store.stats().sandboxes, set(self.store.checkpoints())) == (1, set(self.held))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NPROC, (400, 400))
    Program(sys.argv[1]).run()
