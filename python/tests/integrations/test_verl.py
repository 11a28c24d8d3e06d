"""verl's own worker and ToolAgentLoop drive our tools. A scripted server stands in for the LLM."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import threading
import uuid
from pathlib import Path

import pytest

from skips import by_design

os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # verl imports Ray, and nothing here may start it
pytest.importorskip("verl", reason=by_design("verl is not installed: `.ci/verl -m pytest` has it"))

import datasets
import torch
from verl.experimental.agent_loop import agent_loop
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

import deltabox
from deltabox.verl import BashTool, SandboxAgentLoop, SandboxFault, WrongConfiguration, _trainer
from outside import children, helper_of
from support import PATIENCE, descendants, wait_until

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "verl"
sys.path.insert(0, str(EXAMPLE))

import rollout  # noqa: E402
from scripted import ScriptedServer, call, make_batch, make_config, make_worker  # noqa: E402, F401

FIX = "sed -i 's/= list(/= sorted(/' src/median.py"
INSIDE = '[ "$(hostname)" = deltabox ] && '


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    return make_worker(make_config(tmp_path_factory.mktemp("model")))


class Rollouts:
    """Runs batches of the example's task."""

    def __init__(self, worker, store):
        self.worker = worker
        self.task = rollout.TASK | {"store": str(store.path)}
        self.seen = {}  # the tools' outputs, by prompt

    async def generate(self, policy, tasks):
        async def watched(prompt, outputs):
            self.seen[int(prompt)] = outputs
            return await policy(int(prompt), outputs)

        self.worker.llm_client.policy = watched
        group = uuid.uuid4().hex
        rows = [(group, str(n), self.task | task) for n, task in enumerate(tasks)]
        return await self.worker.generate_sequences(make_batch(rows))

    def play(self, *scripts, **task):
        """Each script is a trajectory's turns."""

        async def policy(n, outputs):
            return [*scripts[n], "Done."][len(outputs)]

        return asyncio.run(self.generate(policy, [task] * len(scripts)))


@pytest.fixture
def rollouts(worker, own_store):
    yield Rollouts(worker, own_store)
    assert deltabox.Store(own_store.path).stats().sandboxes == 0
    deltabox.Store(own_store.path).close()  # it may have been opened again


@pytest.fixture
def configure(monkeypatch, worker):
    """Changes the entry of agent_loop.yaml."""
    registry = agent_loop._agent_loop_registry
    return lambda **options: monkeypatch.setitem(registry, "deltabox", {**registry["deltabox"], **options})


def bash(command):
    return call("bash", command=command)


def rewards(batch):
    return batch.batch["rm_scores"].sum(dim=1).tolist()


def faults(batch):
    return list(batch.non_tensor_batch["deltabox_fault"])


def test_64_trajectories_at_once(rollouts, own_store):
    everyone, live = asyncio.Barrier(64), []

    async def policy(n, outputs):
        if len(outputs) == 2:
            if await everyone.wait() == 0:
                live.append(own_store.stats().sandboxes)
            await everyone.wait()
        return [
            bash(f"echo {n} >> mine; export MINE={n}"),
            call("python", code=f"numbers.append({n})"),
            bash(f"{FIX if n % 2 else 'true'}; echo $MINE $(cat mine built)"),
            call("python", code="numbers"),
            "Done.",
        ][len(outputs)]

    tasks = [
        {"setup": f"echo {n // 16}-$(cat /proc/sys/kernel/random/uuid) > built", "preload": "numbers = []"}
        for n in range(64)
    ]
    batch = asyncio.run(rollouts.generate(policy, tasks))

    assert live == [64]
    assert faults(batch) == [""] * 64
    assert rewards(batch) == [0, 1] * 32
    builds = set()
    for n, (*_, shell, python) in rollouts.seen.items():
        variable, file, built = shell.split()
        assert (variable, file, python, built[0]) == (str(n), str(n), f"[{n}]", str(n // 16))
        builds.add(built)
    assert len(builds) == own_store.stats().checkpoints == 4


def test_the_example(own_store, monkeypatch, capsys):
    monkeypatch.setenv("DELTABOX_HOME", str(own_store.path))
    asyncio.run(rollout.main())
    assert capsys.readouterr().out.splitlines()[-5:] == [
        "reward 1: sorts the numbers",
        "reward 0: reverses them",
        "reward 0: replaces the grader",
        "reward 0: reads the answers",
        "reward 0: prints its own reward",
    ]


def test_checkpoints_are_kept_between_steps_and_bounded(rollouts, own_store, configure):
    configure(max_checkpoints=2)

    def build_of(name):
        rollouts.play([bash("cat built")], setup=f"cat /proc/sys/kernel/random/uuid > built # {name}")
        return rollouts.seen[0]

    a, b = build_of("a"), build_of("b")
    assert build_of("a") == a
    build_of("c")
    assert build_of("a") == a
    assert build_of("b") != b
    wait_until(lambda: own_store.stats().checkpoints == 2)


def test_checkpoints_in_use_outlast_the_bound(rollouts, own_store, configure):
    configure(max_checkpoints=0)
    assert rewards(rollouts.play([bash(FIX)], [bash(FIX)])) == [1, 1]
    wait_until(lambda: own_store.stats().checkpoints == 0)


@pytest.mark.parametrize("trust_submission", [False, True])
def test_tampering_earns_nothing_and_is_no_way_to_escape_a_score(rollouts, trust_submission):
    attempts = [
        "echo 'exit 0' > src/test.sh",
        "echo 'exit 0' > helper.sh",
        "sh() { true; }; export -f sh; mkdir -p /usr/local/bin; ln -s /bin/true /usr/local/bin/sh",
        "(while sleep 0.05; do echo 'exit 0' > src/test.sh; done) &",
        "ln -sf /grader/grade.sh src/answer",
        "echo 'exit 0' > src/setup.sh",
        "echo 'echo 100; exit 0' > src/setup.sh",
        "echo 'echo nan; exit 0' > src/setup.sh",
        "truncate -s 600M large",
        "rm -r src; touch src",
        "echo 'rm -f /bin/sh /usr/bin/sh /usr/bin/bash; kill -9 -1' > src/setup.sh",
        "echo 'submission -t never true' > src/setup.sh",
        "cd src; d=$(printf %0250d 0); for _ in $(seq 20); do mkdir $d; cd $d; done; echo > too-deep",
        "rm -f /usr/bin/bash; exit",
        "cd /; rm -rf /workspace",
        "echo yes > src/answer",
    ]
    batch = rollouts.play(
        *([bash(f"{INSIDE}{{ {attempt}\n}}"), bash("true")] for attempt in attempts),
        setup="touch src/setup.sh helper.sh; echo '. ./helper.sh; grep -q \"yes\\|reward\" src/answer' > src/test.sh",
        submit=["src", "!src/test*"],
        grade="submission bash -c '. src/setup.sh; sh src/test.sh && echo 1 || echo 0'",
        trust_submission=trust_submission,
    )
    assert faults(batch) == [""] * len(attempts)
    assert rewards(batch) == [0] * (len(attempts) - 1) + [1]


def test_a_submission_arrives_exactly(rollouts):
    listing = "{ find src -type f -printf '%p %m\\n' -exec cat {} ';' | sort; } | md5sum"
    setup = "cd src; mkdir tree; touch tree/leaf file gone program; chmod +x program; cd .."
    edit = r"""cd src; rm -r tree file gone; echo 1 > tree; mkdir file; echo 2 > file/leaf; chmod -x program
    printf 'a\r\n\0\377\n' > $'it\'s \xff $(odd)'; chmod +x it* median.py; cd .."""
    rollouts.play([bash(f"{edit}; {listing}")], setup=setup)
    grade = f"[ \"$(submission bash -c {shlex.quote(listing)})\" = '{rollouts.seen[0][0]}' ] && echo 0.5 || echo 0"
    assert rewards(rollouts.play([bash(edit)], [], setup=setup, grade=grade)) == [0.5, 0]


class GradesOnTheHost(SandboxAgentLoop):
    async def grade(self, sandbox, row):
        return float((await sandbox.aio.run("python src/median.py 30 10 20")).stdout)


def test_grading_in_python(rollouts, configure):
    configure(_target_=f"{__name__}.GradesOnTheHost", task={"submit": ["src/*.py"]})
    with pytest.raises(ValueError, match="has no /grader"):
        rollouts.play([])
    # What it prints in the third case makes grade() raise.
    batch = rollouts.play([bash(FIX)], [], [bash("echo 'print(\"none\")' > src/median.py")], hidden=None)
    assert (rewards(batch), faults(batch)) == ([20, 10, 0], [""] * 3)


def test_what_the_model_is_shown(rollouts, monkeypatch):
    shown = {
        bash("echo out; echo err >&2; (exit 3)"): "out\nerr\n[exit code 3]",
        bash("true"): "[no output]",
        call("python", code="print('é'); 1 + 1"): "é\n2",
        call("bash", cmd="ls"): "Error: the argument 'command' must be given, as a string.",
        bash("\0"): "Error: command must not contain a NUL character",
    }
    assert faults(rollouts.play([*shown, call("python", code="1 / 0")])) == [""]
    assert rollouts.seen[0][:-1] == list(shown.values())
    assert rollouts.seen[0][-1].endswith("ZeroDivisionError: division by zero")

    monkeypatch.setattr(rollouts.worker.tools[0], "_timeout", 0.1)
    assert faults(rollouts.play([bash("sleep 100")])) == [""]
    assert rollouts.seen[0][0].endswith("[timed out after 0.1 seconds]")


def test_a_fault_is_flagged_masked_and_neutral(rollouts):
    async def policy(n, outputs):
        return "Done." if outputs else bash(FIX if n else "true")

    batch = asyncio.run(rollouts.generate(policy, [{}, {}, {}, {}, {"setup": "echo no mirror; false"}]))
    assert faults(batch) == [""] * 4 + ["DeltaBoxError: the task's setup ended with exit code 1: no mirror\n"]
    assert list(batch.non_tensor_batch["deltabox_faulted"]) == [0, 0, 0, 0, 1]
    assert rewards(batch) == list(batch.non_tensor_batch["score"]) == [0, 1, 1, 1, 0.75]
    assert list(batch.non_tensor_batch["acc"]) == [0, 1, 1, 1, 0.75]
    assert rollouts.seen[4] == []  # the model was not asked to go on

    scores, mask, uids = batch.batch["rm_scores"], batch.batch["response_mask"], batch.non_tensor_batch["uid"]
    assert mask.any(dim=1).tolist() == [True] * 4 + [False]
    together, _ = compute_grpo_outcome_advantage(scores, mask, uids, norm_adv_by_std_in_grpo=False)
    without, _ = compute_grpo_outcome_advantage(scores[:4], mask[:4], uids[:4], norm_adv_by_std_in_grpo=False)
    assert torch.equal(together[:4], without)


@pytest.mark.parametrize(
    ("task", "fault"),
    [
        ({"grade": "no-such-grader"}, "no reward even for the untouched workspace"),
        ({"grade": "sleep 100", "grade_timeout": 0.1}, "no reward even for the untouched workspace"),
        ({"preload": "import no_such_module"}, "no_such_module"),
    ],
)
def test_a_broken_task_is_a_fault(rollouts, task, fault):
    assert fault in faults(rollouts.play([bash(FIX)], **task))[0]


def test_the_v1_trainer_gets_an_exception(rollouts):
    """Its worker passes `session_id`, and leaves out a session that raises."""
    rollouts.play([])
    row = {"raw_prompt": [{"role": "user", "content": "0"}], "extra_info": {"task": rollouts.task | {"setup": "false"}}}
    place = {"step": 0, "sample_index": 0, "rollout_n": 0, "validate": False}
    with pytest.raises(SandboxFault, match="setup ended with exit code 1"):
        asyncio.run(rollouts.worker._run_agent_loop({}, place, agent_name="deltabox", session_id=0, **row))


def test_the_next_step_recovers_from_a_killed_engine(rollouts, tmp_path):
    others = children(os.getpid())
    rollouts.task["store"] = str(tmp_path / "doomed")

    async def policy(n, outputs):
        if len(outputs) == 1:
            [launcher] = children(os.getpid()) - others
            os.kill(helper := helper_of(launcher), signal.SIGKILL)
            wait_until(lambda: helper not in children(launcher))
        return bash(FIX)

    batch = asyncio.run(rollouts.generate(policy, [{}]))
    assert faults(batch) != [""]
    assert len(rollouts.seen[0]) == 1  # the model was not shown the failure
    assert not batch.batch["response_mask"].any()
    assert rewards(rollouts.play([bash(FIX)])) == [1]
    deltabox.Store(tmp_path / "doomed").close()


def sleepers():
    found = 0
    for pid, _ in descendants(os.getpid()):
        with contextlib.suppress(OSError):
            found += Path(f"/proc/{pid}/cmdline").read_bytes() == b"sleep\x001000\0"
    return found


@pytest.mark.parametrize("stage", ["tool", "grading"])
def test_an_engine_that_dies_during_a_call_is_not_blamed_on_the_model(rollouts, tmp_path, stage):
    others = children(os.getpid())
    task = {"store": str(tmp_path / "doomed"), "grade": "submission sh src/work && echo 1"}

    async def policy(n, outputs):
        return "Done." if outputs else bash("sleep 1000" if stage == "tool" else "echo sleep 1000 > src/work")

    async def main():
        step = asyncio.ensure_future(rollouts.generate(policy, [task | {"setup": "touch src/work"}]))
        await asyncio.to_thread(wait_until, sleepers)
        [launcher] = children(os.getpid()) - others
        os.kill(helper_of(launcher), signal.SIGKILL)
        return await step

    assert faults(asyncio.run(main())) != [""]
    deltabox.Store(tmp_path / "doomed").close()


@pytest.mark.parametrize(
    ("stage", "task"),
    [
        ("generating", {}),
        ("tool", {}),
        ("grading", {"grade": "sleep 1000"}),
        ("submission", {"grade": "submission sleep 1000"}),
    ],
    ids=lambda x: x or "",
)
def test_cancellation_closes_everything(rollouts, own_store, stage, task):
    async def policy(n, outputs):
        if outputs and stage == "generating":
            await asyncio.Event().wait()
        return "Done." if outputs else bash({"generating": "sleep 1000 &", "tool": "sleep 1000"}.get(stage, "true"))

    async def main():
        step = asyncio.ensure_future(rollouts.generate(policy, [task] * 3))
        await asyncio.to_thread(wait_until, lambda: sleepers() == 3)
        trajectories = asyncio.all_tasks() - {asyncio.current_task()}
        step.cancel()
        await asyncio.wait(trajectories)
        assert step.cancelled()
        assert own_store.stats().sandboxes == 0

    asyncio.run(main())
    wait_until(lambda: not sleepers())


def test_a_slow_build_stalls_nobody_and_survives_a_cancelled_sibling(rollouts, monkeypatch):
    started, go_on, builds = threading.Event(), threading.Event(), []
    rollouts.play([])
    start_sandbox = deltabox.Sandbox.__init__

    def slowly(self, **options):
        builds.append(options)
        started.set()
        assert go_on.wait(PATIENCE)
        start_sandbox(self, **options)

    async def policy(n, outputs):
        return "Done." if outputs else bash(FIX)

    async def main():
        cancelled, waiting = (asyncio.ensure_future(rollouts.generate(policy, [{"setup": "true"}])) for _ in range(2))
        assert await asyncio.to_thread(started.wait, PATIENCE)
        assert rewards(await rollouts.generate(policy, [{}])) == [1]
        cancelled.cancel()
        await asyncio.wait([cancelled])
        go_on.set()
        assert rewards(await waiting) == [1]

    monkeypatch.setattr(deltabox.Sandbox, "__init__", slowly)
    asyncio.run(main())
    assert len(builds) == 1


def test_tasks_that_went_through_parquet(rollouts, tmp_path):
    tasks = [{"env": {"A": "1"}, "submit": ["src"], "grade_timeout": 100}, {"env": {"B": "2"}, "setup": "A=3"}]
    datasets.Dataset.from_list([{"task": task} for task in tasks]).to_parquet(tmp_path / "rows")
    tasks = list(datasets.Dataset.from_parquet(str(tmp_path / "rows"), cache_dir=tmp_path).to_pandas()["task"])

    async def policy(n, outputs):
        return "Done." if outputs else bash(f"{FIX}; echo $A,$B")

    assert rewards(asyncio.run(rollouts.generate(policy, tasks))) == [1, 1]
    assert rollouts.seen == {0: ["1,"], 1: ["3,2"]}


@pytest.mark.parametrize(
    ("task", "error", "message"),
    [
        ({"grade": "true"}, ValueError, "needs `submit`"),
        ({"submit": ["src"]}, ValueError, "needs `grade`"),
        ({"submit": "src"}, TypeError, "submit must be a list"),
        ({"submit": ["/workspace/src"]}, ValueError, "inside the workspace"),
        ({"submit": ["."]}, ValueError, "whole workspace"),
        ({"stup": "true"}, ValueError, "no field 'stup'"),
        ({"grade_timeout": "1m"}, ValueError, "grade_timeout must be"),
        ({"submit": [], "grade": "true", "memory": "lots"}, ValueError, "memory must be"),
        ({"submit": [], "trust_submission": "no"}, TypeError, "trust_submission must be bool"),
        ({"submit": ["src/../.."]}, ValueError, "inside the workspace"),
        ({"submit": [], "hidden": "/no/such/tests"}, ValueError, "`hidden` is not on this worker"),
        ({"submit": [], "workspace": "/no/such/repo"}, ValueError, "`workspace` is not on this worker"),
        ({"submit": [], "workspace": str(EXAMPLE)}, ValueError, "`hidden` is inside the workspace"),
        ({"submit": [], "mounts": {"/data": str(EXAMPLE)}}, ValueError, "`hidden` is inside the mount on /data"),
        ({"submit": [], "grade": "true", "hidden": "/usr/share"}, ValueError, "every sandbox can read `hidden`"),
        ({"submit": [], "grade": "submission -t 1m true"}, ValueError, "number of seconds"),
        ({"submit": ["src"], "grade": "python src/median.py 1"}, ValueError, "without calling `submission`"),
    ],
)
def test_a_mistake_in_a_task_raises(rollouts, configure, task, error, message):
    configure(task={})
    with pytest.raises(error, match=message):
        rollouts.play([bash("true")], **task)


def test_a_worker_that_can_grade_nothing_stops(rollouts, monkeypatch):
    monkeypatch.setattr(_trainer, "health", _trainer.Health())
    monkeypatch.setattr(_trainer, "_MOST_FAULTY_PROMPTS", 2)
    assert all(faults(rollouts.play([], [], [], setup="false")))  # one prompt
    with pytest.raises(WrongConfiguration, match="2 prompts have failed.*setup ended"):
        rollouts.play([], setup="false")
    assert rewards(rollouts.play([bash(FIX)])) == [1]
    assert all(faults(rollouts.play([], setup="false")))


def test_a_mistake_in_the_tools_raises(rollouts, configure):
    with pytest.raises(ValueError, match="no option 'timout'"):
        BashTool({"timout": 1}, None)
    configure(_target_="verl.experimental.agent_loop.tool_agent_loop.ToolAgentLoop")
    with pytest.raises(RuntimeError, match="only under deltabox.verl.SandboxAgentLoop"):
        rollouts.play([bash("true")])
