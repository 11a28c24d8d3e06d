"""deltabox doctor: tries each step for real, and explains the first that fails."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import textwrap
from collections.abc import Callable, Iterator

from .. import Checkpoint, DeltaBoxError, Sandbox
from .. import _arguments as arguments
from .._convert import text
from .._raw import api
from .._raw.library import check_platform, library
from .features import features_here
from .remedies import Host, Remedy, remedies_for

_PATIENCE = 60

TITLES = {
    "platform": "x86-64 Linux, with the engine's files",
    "library": "loading the engine",
    "kernel": "the system calls that DeltaBox needs",
    "store": "a directory for the store",
    "user-namespace": "a user namespace",
    "namespaces": "PID, mount, IPC, UTS and network namespaces",
    "proc": "a private /proc",
    "time-namespace": "a time namespace",
    "overlay": "an overlay mount in the store",
    "ptrace": "tracing a child",
    "checkpoint-restore": "a process with a chosen PID",
    "seccomp": "a seccomp filter with a listener",
    "sandbox": "a sandbox that runs a command and Python",
    "checkpoint": "a checkpoint",
    "rollback": "a rollback of files and memory",
    "fork": "two independent forks",
}


@dataclasses.dataclass(frozen=True)
class Step:
    name: str
    error: str | None = None


def main(store: str | None, *, as_json: bool) -> int:
    steps = []
    with contextlib.ExitStack() as cleanup:
        for step in _steps(store, cleanup):
            steps.append(step)
            if not as_json:
                print(f"{'FAILED' if step.error else 'ok':8}{TITLES[step.name]}", flush=True)
            if step.error:
                break
    last = steps[-1]
    features = {} if last.error else features_here(store)
    remedies = remedies_for(last.name, Host.here()) if last.error else []
    print(_as_json(steps, features, remedies) if as_json else _verdict(last, features, remedies))
    return 1 if last.error else 0


def _steps(store: str | None, cleanup: contextlib.ExitStack) -> Iterator[Step]:
    """Each step is tried only when the caller asks for it, after the one before has passed."""
    yield _attempt("platform", check_platform)
    yield _attempt("library", library)
    try:
        store = store or os.fsdecode(api.store_default())
    except DeltaBoxError as error:
        yield Step("store", str(error))
        return
    yield from _kernel_steps(store)
    trial = _Trial(store, cleanup)
    yield _attempt("sandbox", trial.sandbox)
    yield _attempt("checkpoint", trial.checkpoint)
    yield _attempt("rollback", trial.rollback)
    yield _attempt("fork", trial.fork)


def _attempt(name: str, action: Callable[[], object]) -> Step:
    try:
        action()
    except (DeltaBoxError, OSError, ValueError) as error:
        return Step(name, str(error) or type(error).__name__)
    return Step(name)


def _kernel_steps(store: str) -> Iterator[Step]:
    for check in api.probe(api.StoreOptions(arguments.host_path("store", store))).wait():
        yield Step(text(check.name), None if check.error is None else text(check.error))


class _Trial:
    """The steps that go through the API. The state is a variable and a file that hold the same number."""

    _box: Sandbox
    _saved: Checkpoint

    def __init__(self, store: str, cleanup: contextlib.ExitStack) -> None:
        self._store = store
        self._cleanup = cleanup

    def sandbox(self) -> None:
        self._box = self._cleanup.enter_context(Sandbox(store=self._store))
        _set_state(self._box, 1)
        _expect_state(self._box, 1)

    def checkpoint(self) -> None:
        self._saved = self._box.checkpoint()
        self._cleanup.callback(self._saved.release)
        _expect_state(self._box, 1)

    def rollback(self) -> None:
        _set_state(self._box, 2)
        self._box.rollback(self._saved)
        _expect_state(self._box, 1)

    def fork(self) -> None:
        changed, untouched = map(self._cleanup.enter_context, self._saved.fork(2))
        _set_state(changed, 3)
        _expect_state(changed, 3)
        _expect_state(untouched, 1)


def _set_state(box: Sandbox, number: int) -> None:
    box.run_code(f"number = {number}", timeout=_PATIENCE)
    box.files.write("number", str(number))


def _expect_state(box: Sandbox, number: int) -> None:
    memory, file = box.run_code("number", timeout=_PATIENCE), box.run("cat number", timeout=_PATIENCE)
    if memory.text != str(number) or file.stdout != str(number):
        raise DeltaBoxError(f"expected {number} in memory and in a file, but got {memory} and {file}")


def _as_json(steps: list[Step], features: dict[str, str], remedies: list[Remedy]) -> str:
    report = {
        "ok": steps[-1].error is None,
        "steps": [{"name": step.name, "ok": step.error is None, "error": step.error} for step in steps],
        "features": features,
        "remedies": [dataclasses.asdict(remedy) for remedy in remedies],
    }
    return json.dumps(report, indent=2)


def _verdict(last: Step, features: dict[str, str], remedies: list[Remedy]) -> str:
    if not last.error:
        return "".join(f"\n{name:8}{text}" for name, text in features.items()) + "\n\nDeltaBox works here."
    lines = ["", last.error]
    for remedy in remedies:
        lines += ["", f"Remedy ({remedy.host}):", textwrap.indent(remedy.action, "    ")]
        lines.append(textwrap.fill(f"Security cost: {remedy.cost}", 100, initial_indent="  ", subsequent_indent="  "))
    return "\n".join(lines)
