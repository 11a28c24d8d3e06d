"""Harbor's own command and classes drive our environment."""

import asyncio
import contextlib
import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from skips import by_design

pytest.importorskip("harbor", reason=by_design("Harbor is not installed: `make test-clients` has it"))

from harbor.models.task.config import EnvironmentConfig, NetworkPolicy
from harbor.models.trial.paths import TrialPaths
from harnesses import BASE, CHECKOUT, UNIQUE, finish, write_files

import deltabox
from deltabox.harbor import DeltaBoxEnvironment
from support import runs, wait_until

STARTING = f"""FROM {BASE}
ENTRYPOINT ["sh", "-c", "(sleep 0.1; {UNIQUE} >/started) & exec \\"$@\\"", "sh"]
HEALTHCHECK CMD test -s /started
"""


def new_environment(directory, task=None, **options):
    return DeltaBoxEnvironment(
        environment_dir=directory,
        environment_name="task",
        session_id="trial",
        trial_paths=TrialPaths(directory.parent / "trial"),
        task_env_config=EnvironmentConfig(**task or {}),
        **options,
    )


@contextlib.asynccontextmanager
async def started(directory, task=None, force_build=False, **options):
    environment = new_environment(directory, task, **options)
    await environment.start(force_build)
    try:
        yield environment
    finally:
        await environment.stop(delete=True)


async def sh(environment, command, **options):
    result = await environment.exec(command, **options)
    assert result.return_code == 0, result
    return result.stdout.strip()


def output_of_a_trial(directory, command="cat /started", **options):
    async def trial():
        async with started(directory, **options) as environment:
            return await sh(environment, command)

    return asyncio.run(trial())


def reward_if(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def test_harbor_run_with_the_oracle(start_command, tmp_path):
    tasks = tmp_path / "tasks"
    for name in ("right", "wrong"):
        shutil.copytree(CHECKOUT / "examples/harbor/guestbook", tasks / name)
    solution = tasks / "wrong/solution/solve.sh"
    solution.write_text(solution.read_text().replace("Ada", "Eve"))
    separate = {
        "task.toml": """
            artifacts = ["/home/app/answer"]
            [agent]
            user = "app"
            network_mode = "no-network"
            [verifier]
            environment_mode = "separate"
        """,
        "instruction.md": "Answer.",
        "environment/Dockerfile": f"FROM {BASE}\nWORKDIR /home/app\n",
        "solution/solve.sh": "#!/bin/bash\necho $(whoami) $http_proxy >answer; touch /tmp/litter\n",
        "tests/Dockerfile": f"FROM {BASE}\nCOPY test.sh /tests/\n",
        "tests/test.sh": reward_if("[[ $(cat /home/app/answer) == app && ! -e /tmp/litter ]]"),
    }
    write_files(tasks / "separate", separate)
    steps = {"task.toml": f'[environment]\ndocker_image = "{BASE}"\nworkdir = "/job"\n', "environment/log": "0\n"}
    for step, expected in ((1, "0 1"), (2, "0 1 2")):
        steps["task.toml"] += f'[[steps]]\nname = "step{step}"\n'
        steps[f"steps/step{step}/instruction.md"] = "Count."
        steps[f"steps/step{step}/solution/solve.sh"] = f"#!/bin/bash\necho {step} >>log\n"
        steps[f"steps/step{step}/tests/test.sh"] = reward_if(f'[[ $(xargs </job/log) == "{expected}" ]]')
    write_files(tasks / "steps", steps)

    options = "--agent oracle --env deltabox.harbor:DeltaBoxEnvironment -k 3 -n 4 -o jobs --job-name job --yes"
    printed = finish(start_command("harbor", "run", "-p", tasks, *options.split()))

    rewards = {}
    for file in tmp_path.glob("jobs/job/*/result.json"):
        result = json.loads(file.read_text())
        assert result["exception_info"] is None, result["exception_info"]["exception_traceback"]
        rewards.setdefault(result["task_name"], []).append(result["verifier_result"]["rewards"]["reward"])
    assert rewards == {"right": [1] * 3, "wrong": [0] * 3, "separate": [1] * 3, "steps": [1] * 3}, printed
    # Each has a fork of the one server, and only its own guest.
    [page] = {file.read_text() for file in tmp_path.glob("jobs/job/right*/verifier/test-stdout.txt")}
    assert page.endswith(" has Ada\n")


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_threads_and_their_loops_share_a_start_and_processes_share_the_build(home, tmp_path):
    directory = write_files(tmp_path / "environment", {"Dockerfile": f"{STARTING}RUN {UNIQUE} >/built\n"})
    command = "cat /built /started"
    with ThreadPoolExecutor(4) as threads:
        [here] = set(threads.map(output_of_a_trial, [directory] * 4, [command] * 4))
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        there = child.submit(output_of_a_trial, directory, command).result()
    assert [mine == its for mine, its in zip(here.split(), there.split(), strict=True)] == [True, False]

    for checkpoint in home.checkpoints():
        checkpoint.release()
    assert output_of_a_trial(directory, command, max_checkpoints=0) != here
    wait_until(lambda: not home.checkpoints())


def test_an_edit_is_built_and_a_prebuilt_image_comes_first(home, tmp_path):
    directory, options = tmp_path / "environment", {"command": "echo $EDITION"}
    for edition in ("first", "second"):
        write_files(directory, {"Dockerfile": f"FROM {BASE}\nENV EDITION={edition}\n"})
        assert output_of_a_trial(directory, **options) == edition
    assert output_of_a_trial(directory, task={"docker_image": BASE}, **options) == ""
    assert output_of_a_trial(directory, task={"docker_image": BASE}, force_build=True, **options) == "second"


def test_an_image_that_never_gets_healthy_fails(home, tmp_path):
    dockerfile = f"FROM {BASE}\nHEALTHCHECK --interval=10ms --retries=2 CMD echo ill; false\n"
    directory = write_files(tmp_path / "environment", {"Dockerfile": dockerfile})
    with pytest.raises(deltabox.DeltaBoxError, match="healthcheck .* exit code 1: ill"):
        output_of_a_trial(directory)
    write_files(directory, {"docker-compose.yaml": "services: {main: {healthcheck: {disable: true}}}"})
    assert output_of_a_trial(directory, "echo up") == "up"


def test_a_compose_file_for_the_main_service_and_a_start_in_each_trial(home, tmp_path):
    compose = f"""
        services:
          main:
            command: sh -c '{UNIQUE} >/started; sleep 1000'
            healthcheck: {{test: test -s /started}}
            environment: [GIVEN=$TASKS-$CPUS, TASKS=lost]
    """
    directory = write_files(tmp_path / "environment", {"Dockerfile": f"FROM {BASE}", "docker-compose.yaml": compose})
    options = {"task": {"env": {"TASKS": "own"}, "cpus": 1}, "share_start": False}
    first, second = (output_of_a_trial(directory, "echo $GIVEN $TASKS; cat /started", **options) for _ in range(2))
    assert first != second and first.startswith("own-1 own\n")


def test_commands(home, tmp_path, caplog):
    directory = write_files(tmp_path / "environment", {"Dockerfile": f"FROM {BASE}\nUSER app\nENV A=image B=image\n"})
    task = {"env": {"B": "task", "C": "task"}, "cpus": 0.5, "memory_mb": 64}

    async def main():
        async with started(directory, task) as environment:
            said = await sh(environment, "echo $(whoami) $PWD $A $B $C $(nproc)", env={"C": "call"})
            assert said == "app / image task call 1"
            with environment.with_default_user(0):
                assert await sh(environment, "echo $(whoami) $PWD", cwd="/tmp") == "root /tmp"
            assert (await environment.exec("head -c 300M /dev/zero | tail", timeout_sec=10)).return_code == 137
            assert "stranger" in (await environment.exec("true", user="stranger")).stderr
            with pytest.raises(RuntimeError, match="timed out after 0.1 seconds"):
                await environment.exec("sleep 1000", timeout_sec=0.1)

            heard = asyncio.Queue()
            with environment.scoped_output_callback(lambda *piece: heard.put(piece)):
                agent = asyncio.create_task(environment.exec("sleep 2000 & echo up >&2; wait"))
            assert await heard.get() == ("up\n", "stderr")
            agent.cancel()
            await asyncio.wait([agent])
            await sh(environment, "true")
            wait_until(lambda: runs(environment.sandbox, "sleep 2000"))
            assert runs(environment.sandbox, "sleep 1000")
            is_denied = (await environment.exec("cat /etc/shadow")).return_code != 0
            assert caplog.text.count("permissions do not hold for the user app") == (0 if is_denied else 1)
        with pytest.raises(deltabox.SandboxClosed):
            await environment.exec("true")

    asyncio.run(main())


def test_copies_leave_the_target_directory_as_it_is(home, tmp_path):
    source = write_files(tmp_path / "source", {"file": "text", "deep/er": "more"})
    (source / "link").symlink_to("file")
    source.chmod(0o700)
    back = tmp_path / "back"
    back.mkdir(0o750)

    async def main():
        async with started(tmp_path / "none", {"docker_image": BASE}) as environment:
            await sh(environment, "chown app /logs/agent")
            await environment.upload_dir(source, "/logs/agent")
            await environment.upload_file(source / "link", "/tmp")
            listing = await sh(environment, "stat -c '%a %U' /logs/agent; cat /logs/agent/deep/er /tmp/link")
            assert listing == "777 app\nmoretext"
            await environment.download_dir("/logs/agent", back)
            await environment.download_file("/tmp/link", back / "deep")
            with pytest.raises(FileNotFoundError):
                await environment.download_file("/missing", back / "missing")

    asyncio.run(main())
    assert (back.stat().st_mode & 0o777, (back / "link").is_symlink()) == (0o750, True)
    assert [(back / name).read_text() for name in ("file", "deep/er", "deep/link")] == ["text", "more", "text"]


def test_the_network_follows_the_policy_and_processes_go_on(home, tmp_path, server):
    port = server.server_port
    fetch = f"exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3"
    by_proxy = f"python3 -c 'import urllib.request as r; r.urlopen(\"http://{server.address}\")'"
    directory = write_files(tmp_path / "environment", {"Dockerfile": f"FROM {BASE}\nRUN {by_proxy}\n"})

    async def main():
        async with started(directory, private_hosts=[server.address]) as environment:
            assert len(server.requests) == 1
            assert "first, second" in await sh(environment, fetch)
            await sh(environment, "sleep 1000 & echo $! >/pid")
            for policy, reaches in [
                (NetworkPolicy(network_mode="no-network"), False),
                (NetworkPolicy(network_mode="allowlist", allowed_hosts=["127.0.0.1"]), True),
                (NetworkPolicy(network_mode="allowlist", allowed_hosts=["*.example.invalid"]), False),
                (NetworkPolicy(), True),
            ]:
                await environment.set_network_policy(policy)
                assert ((await environment.exec(by_proxy)).return_code == 0) == reaches, policy
                await sh(environment, "kill -0 $(cat /pid)")
                assert home.stats().sandboxes == 1

    asyncio.run(main())


def test_a_build_stops_once_no_trial_waits_for_it(home, tmp_path, server):
    waiting = f"python3 -c 'import urllib.request as r; r.urlopen(\"http://{server.address}/slow\").read()'"
    directory = write_files(tmp_path / "environment", {"Dockerfile": f"FROM {BASE}\nRUN {waiting}\n"})

    async def cancelled_in_build(*others):
        asked = len(server.requests)
        first = asyncio.create_task(new_environment(directory, private_hosts=[server.address]).start(False))
        rest = [asyncio.create_task(other.start(False)) for other in others]
        await asyncio.to_thread(wait_until, lambda: len(server.requests) > asked)
        first.cancel()
        await asyncio.wait([first])
        return rest

    async def main():
        await cancelled_in_build()
        patient = new_environment(directory, private_hosts=[server.address])
        [starting] = await cancelled_in_build(patient)  # it could not ask while the first build held the step
        server.go_on.set()
        await starting
        await patient.stop(delete=True)

    asyncio.run(main())
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("compose", "options", "message"),
    [
        ("services: {main: {}, db: {image: x}}", {}, "has 2: main, db"),
        ("services: {db: {image: x}}", {}, "only the service main, and not db"),
        ("services: {main: {cap_add: [NET_ADMIN]}}", {}, "services.main.cap_add"),
        (None, {"mounts": [{"type": "bind", "source": "/srv", "target": "/out"}]}, "read-only binds.*/out"),
        (None, {"task": {"gpus": 1}}, "GPU"),
        (None, {"keep_containers": True}, "Unknown option 'keep_containers'"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, compose, options, message):
    files = {"Dockerfile": f"FROM {BASE}"} | ({"docker-compose.yaml": compose} if compose else {})
    with pytest.raises((ValueError, RuntimeError), match=message):
        new_environment(write_files(tmp_path / "environment", files), **options)
