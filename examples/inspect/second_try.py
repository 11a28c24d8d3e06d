"""An agent that gets a clean second try. Run it with `inspect eval second_try.py --model ...`."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec, sandbox

from deltabox.inspect import DeltaBoxConfig, DeltaBoxSandboxEnvironment

SETUP = "seq 1000 > numbers.txt"  # this runs once, however many samples and epochs there are


async def is_solved():
    return (await sandbox().exec(["sh", "-c", "test -f numbers.txt && grep -qx 500500 sum.txt"])).success


@solver
def try_twice():
    async def solve(state, generate):
        box = sandbox().as_type(DeltaBoxSandboxEnvironment).sandbox
        start = await box.aio.checkpoint()
        try:
            state = await generate(state)
            if not await is_solved():
                await box.aio.rollback(start)
                state.messages.append(ChatMessageUser(content="That was wrong, and has been undone. Try again."))
                state = await generate(state)
            return state
        finally:
            await start.aio.release()

    return solve


@scorer(metrics=[accuracy()])
def solved():
    async def score(state, target):
        return Score(value=CORRECT if await is_solved() else INCORRECT)

    return score


@task
def second_try():
    config = DeltaBoxConfig(image="python:3.12-slim", workdir="/app", setup=SETUP)
    return Task(
        dataset=[Sample("Write the sum of numbers.txt to sum.txt.")],
        solver=[use_tools(bash(timeout=60)), try_twice()],
        scorer=solved(),
        sandbox=SandboxEnvironmentSpec("deltabox", config),
        epochs=2,
    )
