"""What test_inspect.py gives to `inspect eval`. It copies this beside a Dockerfile, and imports nothing of DeltaBox."""

import runpy
from pathlib import Path

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import sandbox

UNIQUE = "cat /proc/sys/kernel/random/uuid"


def scripted(*steps):
    """A step is a tool's name and its arguments, or None to answer."""

    def answer(messages, *_):
        step = [*steps, None][sum(message.role == "assistant" for message in messages)]
        output = ModelOutput.for_tool_call("mockllm", *step) if step else ModelOutput.from_content("mockllm", "Done.")
        output.usage = ModelUsage()  # or it would fetch a tokenizer
        return output

    return get_model("mockllm/model", custom_outputs=answer, memoize=False)


@task
def forks():
    return Task(
        dataset=[Sample("Go.", id=name, files={"name": name}, setup=f"{UNIQUE} >own") for name in ("one", "two")],
        solver=[use_tools(bash()), generate()],
        model=scripted(
            ("bash", {"command": "echo visit >>visits; echo $(cat /built /started own name) $(cat visits)"})
        ),
        sandbox="deltabox",
        epochs=3,
    )


@solver
def remote():
    async def solve(state, generate):
        script = "until test -s /app/loud; do sleep 0.01; done; cat /app/loud; exit 3"
        result = await sandbox().exec_remote(["sh", "-c", script], stream=False)
        state.metadata["remote"] = [result.stdout, result.returncode]
        return state

    return solve


@task
def injected():
    return Task(
        dataset=[Sample("Go.")],
        solver=[use_tools(text_editor(), bash_session(wait_for_output=1)), generate(), remote()],
        model=scripted(
            ("text_editor", {"command": "create", "path": "/app/note", "file_text": "written"}),
            ("bash_session", {"action": "type_submit", "input": "tr a-z A-Z </app/note >/app/loud"}),
        ),
        sandbox="deltabox",
    )


@task
def example():
    made = runpy.run_path(str(Path(__file__).with_name("second_try.py")))["second_try"]()
    made.model = scripted(
        ("bash", {"command": "rm numbers.txt"}),
        None,
        ("bash", {"command": "echo $(($(paste -sd+ numbers.txt))) >sum.txt"}),
    )
    return made
