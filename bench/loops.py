"""The two loops that several scenarios time. Settling stands for a model's thinking, and is not timed."""

import deltabox

from .harness import Operation, ask


def rollbacks(box: deltabox.Sandbox, samples: int) -> Operation:
    """Makes a step, and goes back to the same checkpoint."""
    measured = Operation()
    ask(box, "step(0)")
    start = box.checkpoint()
    for n in range(1, samples + 1):
        ask(box, f"step({n})")
        box.store.settle()
        measured.rollback(box, start, counter=0)
    start.release()
    return measured


def checkpoints(box: deltabox.Sandbox, samples: int) -> Operation:
    """Makes a step and takes a checkpoint. The newest eight are held."""
    measured = Operation()
    held = [box.checkpoint()]
    for n in range(1, samples + 1):
        ask(box, f"step({n})")
        box.store.settle()
        held.append(measured.checkpoint(box, counter=n))
        if len(held) > 8:
            held.pop(0).release()
    for checkpoint in held:
        checkpoint.release()
    return measured
