"""Bad input gets an error that names it, and harms nothing."""

import copy
import pickle

import pytest

import deltabox
from support import value


@pytest.mark.parametrize(
    ("options", "kind", "named"),
    [
        ({"workspace": 3}, TypeError, "workspace"),
        ({"workspace": ""}, ValueError, "workspace"),
        ({"workspace": "a\0b"}, ValueError, "NUL"),
        ({"env": ["A=1"]}, TypeError, "env"),
        ({"env": {"A": 1}}, TypeError, "'A'"),
        ({"env": {"A=B": ""}}, ValueError, "A=B"),
        ({"env": {"": ""}}, ValueError, "env"),
        ({"image": 3}, TypeError, "image"),
        ({"user": 1000}, TypeError, "user"),
        ({"user": "nobody"}, ValueError, "image"),
        ({"network": "yes"}, TypeError, "network"),
        ({"memory": "lots"}, ValueError, "memory"),
        ({"memory": -1}, ValueError, "memory"),
        ({"disk": 1.5}, TypeError, "disk"),
        ({"pids": 0}, ValueError, "pids"),
        ({"pids": True}, TypeError, "pids"),
        ({"isolation": "none"}, ValueError, "isolation"),
        ({"engine": None}, TypeError, "engine"),
        ({"engine": "docker"}, ValueError, "engine"),
        ({"store": 3}, TypeError, "store"),
    ],
)
def test_bad_options(options, kind, named):
    with pytest.raises(kind, match=named):
        deltabox.Sandbox(**options)


def test_a_workspace_must_be_a_directory(new_box, workspace):
    for path in (workspace / "missing", workspace / "README"):
        with pytest.raises((OSError, ValueError), match=path.name):
            new_box(path)


def test_bad_calls_harm_nothing(box):
    box.run_code("x = 1")
    process = box.start("cat")
    for kind, named, call in [
        (TypeError, "command", lambda: box.shell(["ls"])),
        (ValueError, "NUL", lambda: box.run("true\0; false")),
        (ValueError, "NUL", lambda: box.shell("\0")),
        (ValueError, "NUL", lambda: box.start("true", env={"A": "\0"})),
        (ValueError, "timeout", lambda: box.run("true", timeout=-1)),
        (ValueError, "timeout", lambda: box.run_code("1", timeout=float("nan"))),
        (TypeError, "timeout", lambda: box.shell("true", timeout="1")),
        (TypeError, "stdin", lambda: box.run("cat", stdin=5)),
        (TypeError, "cwd", lambda: box.run("true", cwd=5)),
        (TypeError, "on_output", lambda: box.run("true", on_output="print")),
        (TypeError, "source", lambda: box.run_code(b"1")),
        (TypeError, "name", lambda: box.checkpoint(1)),
        (ValueError, "name", lambda: box.checkpoint("")),
        (TypeError, "checkpoint", lambda: box.rollback(None)),
        (ValueError, "n must", lambda: box.fork(0)),
        (ValueError, "n must", lambda: box.fork(2**40)),
        (TypeError, "n must", lambda: box.fork("2")),
        (TypeError, "path", lambda: box.files.read(0)),
        (ValueError, "path", lambda: box.files.remove("")),
        (ValueError, "NUL", lambda: box.files.remove("src\0/other")),
        (TypeError, "data", lambda: box.files.write("README", 5)),
        (ValueError, "signal", lambda: process.kill(999)),
        (TypeError, "pickled", lambda: pickle.dumps(box)),
        (TypeError, "copied", lambda: copy.copy(box)),
    ]:
        with pytest.raises(kind, match=named):
            call()
    assert (value(box, "x"), process.poll()) == (1, None)
    assert (box.files.list(), box.files.read("README")) == (["README", "src"], "hello\n")


def test_errors_have_stable_codes_and_cross_processes():
    codes = {kind.__name__: kind.code for kind in deltabox.DeltaBoxError.__subclasses__()}
    assert codes == {
        "UnsupportedState": "unsupported_state",
        "HostUnsupported": "host_unsupported",
        "SandboxClosed": "sandbox_closed",
        "RolledBack": "rolled_back",
        "CheckpointNotFound": "checkpoint_not_found",
        "CorruptCheckpoint": "corrupt_checkpoint",
        "LimitExceeded": "limit_exceeded",
        "InterpreterBusy": "interpreter_busy",
        "Conflict": "conflict",
        "BuildFailed": "build_failed",
    }
    received = pickle.loads(pickle.dumps(deltabox.RolledBack("why")))
    assert (type(received), received.code, str(received)) == (deltabox.RolledBack, "rolled_back", "why")
