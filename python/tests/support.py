"""Functions that many tests share."""

import ast
import contextlib
import dataclasses
import os
import shutil
import subprocess
import textwrap
import time
from pathlib import Path

import cffi
import pytest

import deltabox
from skips import by_design

IN_GUEST = "deltabox_guest=1" in Path("/proc/cmdline").read_text().split()
NESTS_MICROVMS = IN_GUEST and Path("/dev/kvm").exists()
PATIENCE = 300 if NESTS_MICROVMS else 100 if IN_GUEST else 30
"""Seconds after which something that should have happened at once counts as a hang."""


def execute(box, source):
    """Runs Python in a sandbox, where it must succeed."""
    execution = box.run_code(textwrap.dedent(source), timeout=PATIENCE)
    assert execution.ok, execution.error.traceback if execution.error else execution
    return execution


def value(box, source):
    """The value of the last expression, which must have a literal for its repr."""
    return ast.literal_eval(execute(box, source).text or "None")


def output(box, command, **options):
    """The standard output of a command, which must succeed."""
    result = box.run(command, timeout=PATIENCE, **options)
    assert result.ok, result
    return result.stdout


def wait_until(condition, what=None):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if what else condition}"
        time.sleep(0.005)
    return outcome


def read_until(process, ending):
    """A background process's output, up to the point where it ends with the given text."""
    text = ""
    while not text.endswith(ending):
        piece = process.read(PATIENCE)
        assert piece, f"the output stopped at {text!r}"
        text += piece
    return text


def runs(box, command):
    return any(process.command == command for process in box.processes())


def live_processes():
    """The host's processes but zombies: {(pid, start time): parent's pid}."""
    found = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = Path("/proc", entry, "stat").read_bytes().rpartition(b")")[2].split()
            if fields[0] not in (b"Z", b"X"):
                found[int(entry), int(fields[19])] = int(fields[1])
    return found


def descendants(pid):
    """Keys of live_processes()."""
    processes, found, parents = live_processes(), set(), {pid}
    while children := {process for process, parent in processes.items() if parent in parents} - found:
        found |= children
        parents = {child for child, _ in children}
    return found


def processes_of(store):
    """The PIDs of a store's helper and of all under it. Another store's spares come and go at any time."""
    found = set()
    for (pid, _), parent in live_processes().items():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if parent == os.getpid() and bytes(store.path) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):
                found |= {pid, *(inner for inner, _ in descendants(pid))}
    assert found, "the store has no helper"
    return found


def tree(root):
    """All that can be told of the files under a host directory."""
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        found[str(path.relative_to(root))] = (status.st_mode, status.st_mtime_ns, content)
    return found


def in_own_namespaces(setup):
    """A command prefix. The setup changes only namespaces that it has just made, and checks that first."""
    guard = "test $(wc -l < /proc/self/uid_map) = 1 && grep -q ' 1$' /proc/self/uid_map"
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", f'{guard} && {setup} && exec "$@"', "sh"]


def host_import_path():
    """Lets another Python import DeltaBox and cffi."""
    return os.pathsep.join(str(Path(module.__file__).parent.parent) for module in (deltabox, cffi))


@dataclasses.dataclass
class Host:
    """A program that uses DeltaBox."""

    process: subprocess.Popen
    store: Path

    def line(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return line.rstrip("\n")

    def finish(self):
        """Closes its input, and gives the rest of its output."""
        self.process.stdin.close()
        printed, errors = self.process.stdout.read(), self.process.stderr.read()
        assert (self.process.wait(), errors) == (0, ""), printed + errors
        return printed


def require_criu():
    """A test that calls this has "criu" in its name or a parameter: the Makefile picks root's tests by that."""
    if os.geteuid() != 0:
        pytest.skip(by_design("CRIU needs root"))
    if not shutil.which(os.environ.get("DELTABOX_CRIU") or "criu"):
        pytest.skip("there is no CRIU: `make criu` builds one")
