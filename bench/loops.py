"""The two loops that several scenarios time. Settling stands for a model's thinking, and is not timed."""

from collections.abc import Callable, Iterable

import deltabox

from .harness import Operation, ask

# Raises unless all of the sandbox is at that step. It runs after the timed answer.
Check = Callable[[deltabox.Sandbox, int], None]


def rollbacks(box: deltabox.Sandbox, rounds: Iterable[int], check: Check | None = None) -> Operation:
    """Makes a step, and goes back to the same checkpoint."""
    measured = Operation()
    ask(box, "step(0)")
    start = box.checkpoint()
    ask(box, "step(255)")
    for n in rounds:
        box.store.settle()
        measured.rollback(box, start, counter=0)
        _go_on(box, measured, check, 0, n)
    start.release()
    return measured


def checkpoints(box: deltabox.Sandbox, rounds: Iterable[int], check: Check | None = None) -> Operation:
    """Makes a step and takes a checkpoint. The newest eight are held, and a check goes back to the oldest of them."""
    measured = Operation()
    ask(box, "step(0)")
    held = [(box.checkpoint(), 0)]
    ask(box, "step(1)")
    for n in rounds:
        box.store.settle()
        held.append((measured.checkpoint(box, counter=n), n))
        _go_on(box, measured, check, n, n + 1)
        if len(held) > 8:
            held.pop(0)[0].release()
    if check:
        for checkpoint, counter in (held[-1], held[0]):
            box.rollback(checkpoint)
            check(box, counter)
    for checkpoint, _ in held:
        checkpoint.release()
    return measured


def _go_on(box: deltabox.Sandbox, measured: Operation, check: Check | None, counter: int, following: int) -> None:
    with measured.next_step.timing():
        if check:
            check(box, counter)
        ask(box, f"step({following})")
