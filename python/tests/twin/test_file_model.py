"""Random file operations show the same in a disturbed sandbox as in a plain directory. file_model.py has the rules."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from file_model import Judge
from file_operations import Drawer

from support import IN_GUEST, PATIENCE, execute, output, value

pytestmark = pytest.mark.timeout(30 * PATIENCE)

AGENT = Path(__file__).parent / "programs" / "file_agent.py"
STEPS = 20 if IN_GUEST else 50
DISTURBANCES = {"checkpoint": 8, "rollback": 4, "rewind": 3, "fork": 2, "evict": 2, "load": 1}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(1, 21 if metafunc.config.getoption("--twin") == "all" else 3))


def populate(root):
    """Both sides start from this, in a directory of its own: a sandbox in a microVM has more in its workspace."""
    (root / "a/b").mkdir(parents=True)
    (root / "b").mkdir()
    for number, name in enumerate(["c", "d", "a/c", "a/b/c", "b/c"], start=1):
        (root / name).write_bytes(bytes([number]) * 2000 * number)
    for name, other in (("e", "c"), ("a/e", "c"), ("b/e", "a/b/c")):
        (root / name).hardlink_to(root / other)
    (root / "f").symlink_to("d")
    for number, path in enumerate(sorted([root, *root.rglob("*")])):
        os.utime(path, ns=(number, 10**17 + number), follow_symlinks=False)
    return root


class Outside:
    """The agent in a plain directory. In a user namespace it may ignore modes, as it may in a sandbox."""

    def __init__(self, directory):
        self.is_on_xfs = subprocess.check_output(["stat", "--file-system", "--format=%T", directory]) == b"xfs\n"
        command = ["unshare", "--user", "--map-root-user", sys.executable, "-S", AGENT]
        self.process = subprocess.Popen(
            command, cwd=directory, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def call(self, *call):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


class Inside:
    """The agent in a sandbox's interpreter, which lives through everything."""

    def __init__(self, timeline):
        self.timeline = timeline
        timeline.box.files.upload(AGENT, f"/tmp/{AGENT.name}")
        execute(timeline.box, "import os, sys; sys.path.append('/tmp'); import file_agent; os.chdir('model')")

    def call(self, function, *arguments):
        return value(self.timeline.box, f"file_agent.{function}(*{arguments!r})")

    def look_afresh(self):
        return json.loads(output(self.timeline.box, f"cd model && python3 -S /tmp/{AGENT.name}", stdin='["look"]\n'))

    def lacks(self):
        """Overlayfs has O_TMPFILE from Linux 6.10 on."""
        outcome = self.call("perform", "tmpfile", ".", -2, 0, 0)
        self.call("perform", "close", -2)
        return ["tmpfile"] if outcome == "ENOTSUP" else []


class Trial:
    def __init__(self, outside, inside, seed):
        self._outside, self._inside, self._seed = outside, inside, seed
        self._chance = random.Random(seed)
        self._drawer = Drawer(self._chance, inside.lacks())
        self._judge, self._view, self._log = Judge(), {}, []

    def run(self, disturbances):
        try:
            self._compare()
            for _ in range(STEPS):
                for _ in range(self._chance.randint(1, 8)):
                    if disturbances and self._chance.random() < 0.2:
                        self._disturb(*self._chance.choices(list(disturbances), list(disturbances.values())))
                    else:
                        self._operate()
                self._compare()
        except BaseException:
            print(f"Seed {self._seed}:", *self._log, sep="\n  ")
            raise

    def _operate(self):
        operation, targets = self._drawer.draw(self._view)
        for target in targets:
            self._judge.named.update(self._outside.call("identify", target))
        is_rename_on_xfs = operation[0] == "rename" and self._outside.is_on_xfs
        if operation[0] == "store":
            self._judge.untimed.update(self._outside.call("mapped_file", operation[1]))
        elif is_rename_on_xfs:
            self._judge.untimed.update(self._outside.call("identify", operation[1]))
        expected = self._outside.call("perform", *operation)
        if is_rename_on_xfs and expected == "EEXIST":
            expected = "ENOTEMPTY"  # as overlayfs says of a directory that is not empty
        self._log.append(f"{operation}: {expected}")
        assert self._inside.call("perform", *operation) == expected, operation

    def _disturb(self, kind):
        self._log.append(kind)
        if kind == "rewind":
            self._inside.timeline.rewind(self._stray)
        else:
            getattr(self._inside.timeline, kind)()

    def _stray(self):
        for _ in range(5):
            operation, _ = self._drawer.draw(self._view)
            self._log.append(f"  to be undone: {operation}")
            self._inside.call("perform", *operation)

    def _compare(self):
        self._log.append("look")
        self._view, survivors = self._outside.call("look_and_pin"), self._inside.call("look")
        assert survivors.keys() == self._view.keys()
        self._accept("the lasting process", survivors)
        self._judge.remember(self._view, survivors)
        if self._chance.random() < 0.3:
            self._accept("a fresh process", self._inside.look_afresh())

    def _accept(self, who, view):
        faults = list(self._judge.faults(self._view, view))
        assert not faults, "\n".join([f"with seed {self._seed}, {who} sees:", *faults])


@pytest.fixture
def sides(new_timeline, tmp_path):
    inside = Inside(new_timeline(populate(tmp_path / "workspace/model").parent))
    outside = Outside(populate(tmp_path / "plain"))
    with outside.process:
        yield outside, inside


def test_left_alone(sides):
    Trial(*sides, seed=0).run({})


def test_disturbed(sides, seed):
    Trial(*sides, seed).run(DISTURBANCES)
