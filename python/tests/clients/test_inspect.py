"""Inspect AI's own command, checks and hooks drive our sandbox."""

import asyncio
import contextlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from skips import by_design

pytest.importorskip("inspect_ai", reason=by_design("Inspect AI is not installed: `make test-clients` has it"))

from harnesses import BASE, CHECKOUT, UNIQUE, finish, write_files
from inspect_ai.log import read_eval_log
from inspect_ai.util import (
    ComposeConfig,
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._subprocess import init_max_subprocesses

import deltabox
from deltabox.inspect import DeltaBoxConfig
from deltabox.inspect import DeltaBoxSandboxEnvironment as Provider

# Root may read and write any file, under Docker too.
NOT_FOR_ROOT = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


@pytest.fixture(autouse=True)
def no_checkpoint_is_left(home):
    before = home.checkpoints()
    yield
    assert home.checkpoints() == before


@contextlib.asynccontextmanager
async def task_on(config, cleanup=True):
    """Gives a function that starts a sample. The task's own cleanup must end those."""

    async def sample(**metadata):
        [environment] = (await Provider.sample_init("task", config, {"__sample_id__": 1, **metadata})).values()
        return environment

    await Provider.task_init("task", config)
    try:
        yield sample
    finally:
        await Provider.task_cleanup("task", config, cleanup)


async def sh(environment, script, **options):
    result = await environment.exec(["sh", "-c", script], **options)
    assert result.success, result
    return result.stdout.strip()


def installed(directory):
    """Gives an import path with DeltaBox's metadata, as its build makes that from pyproject.toml."""
    build = "import hatchling.build, sys; hatchling.build.build_wheel(sys.argv[1])"
    variables = {**os.environ, "DELTABOX_SKIP_NATIVE": "1"}
    subprocess.run([sys.executable, "-c", build, directory], cwd=CHECKOUT, env=variables, check=True)
    with zipfile.ZipFile(*directory.glob("*.whl")) as wheel:
        wheel.extractall(directory, [name for name in wheel.namelist() if ".dist-info/" in name])
    return os.pathsep.join([str(directory), str(CHECKOUT / "python")])


def test_inspect_eval_finds_it_and_forks_one_start(start_command, tmp_path):
    dockerfile = f"""
        FROM {BASE}
        WORKDIR /app
        RUN {UNIQUE} >/built
        ENTRYPOINT ["sh", "-c", "{UNIQUE} >/started; exec \\"$@\\"", "sh"]
    """
    tasks = write_files(tmp_path / "tasks", {"Dockerfile": dockerfile})
    shutil.copy(Path(__file__).with_name("inspect_tasks.py"), tasks)
    shutil.copy(CHECKOUT / "examples/inspect/second_try.py", tasks)
    path = installed(tmp_path / "site")
    options = ["--display=plain", "--log-dir=logs", "--max-tasks=3"]

    # Alone, since the example imports DeltaBox, which would hide a missing entry point.
    found = start_command("inspect", "eval", "tasks/inspect_tasks.py@forks", *options, PYTHONPATH=path)
    names = [f"tasks/inspect_tasks.py@{name}" for name in ("injected", "example")]
    printed = finish(start_command("inspect", "eval", *names, *options, PYTHONPATH=path)) + finish(found)

    logs = {log.eval.task: log for log in map(read_eval_log, (tmp_path / "logs").glob("*.eval"))}
    assert [log.status for log in logs.values()] == ["success"] * 3, printed

    def outputs(sample):
        return [message.text for message in sample.messages if message.role == "tool"]

    rows = [outputs(sample)[0].split() for sample in logs["forks"].samples]
    built, started, own, names, visits = zip(*rows, strict=True)
    assert [len(set(column)) for column in (built, started, own)] == [1, 1, 6]
    assert (sorted(names), set(visits)) == (["one"] * 3 + ["two"] * 3, {"visit"})

    [sample] = logs["injected"].samples
    assert sample.metadata["remote"] == ["WRITTEN", 3]

    assert [sample.scores["solved"].value for sample in logs["example"].samples] == ["C", "C"]
    assert logs["example"].eval.sandbox.config == DeltaBoxConfig(
        image=BASE, workdir="/app", setup="seq 1000 > numbers.txt"
    )


def test_self_check():
    async def failures(config, names):
        async def check(name):
            await getattr(self_check, name)(await sample())

        async with task_on(config) as sample:
            outcomes = await asyncio.gather(*map(check, names), return_exceptions=True)
        return {name: error for name, error in zip(names, outcomes, strict=True) if error}

    async def main():
        init_max_subprocesses(8)
        # The checks look for survivors with ps, which the base lacks.
        ps = 'printf \'#!/bin/sh\\ncat /proc/[0-9]*/cmdline | tr "\\\\0" " "\' >/bin/ps; chmod +x /bin/ps'
        about_files = [name for name in self_check.__all__ if "file" in name and "as_user" not in name]
        return await asyncio.gather(
            failures(DeltaBoxConfig(image=BASE, setup=ps), self_check.__all__),
            failures(DeltaBoxConfig(image=BASE, user="app", workdir="/home/app"), about_files),
        )

    as_root, as_user = asyncio.run(main())
    assert set(as_root) == NOT_FOR_ROOT, as_root
    assert all("no exception was raised" in str(error) for error in as_root.values())
    assert as_user == {}


def test_a_setup_runs_once_and_its_processes_are_forked(tmp_path):
    (tmp_path / "given").write_text("from the host")
    setup = f"{UNIQUE} >once; sleep 1000 & echo $! >pid"
    config = DeltaBoxConfig(image=BASE, workspace=tmp_path, setup=setup, env={"A": "b"})

    async def main():
        async with task_on(config) as sample:
            first, second = await sample(), await sample()
            await sh(first, "kill $(cat pid); rm given")
            assert await sh(second, "kill -0 $(cat pid) && echo $A $PWD $(cat given)") == "b /workspace from the host"
            assert await first.read_file("once") == await second.read_file("once")
            await Provider.sample_cleanup("task", config, {"default": first}, False)
            with pytest.raises(SandboxUnavailableError):
                await first.exec(["true"])

    asyncio.run(main())
    spec = SandboxEnvironmentSpec("deltabox", config)
    assert {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())} == {spec}


def test_with_no_configuration_it_has_the_calling_python_and_no_network():
    async def main():
        async with task_on(None) as sample:
            return await sh(await sample(), "python -c 'import yaml' && echo $PWD $(ls) $http_proxy")

    assert asyncio.run(main()) == "/workspace"


def test_commands_and_files_end_as_under_docker():
    async def main():
        async with task_on(DeltaBoxConfig(image=BASE)) as sample:
            box = await sample()
            assert await sh(box, "pwd") == "/"
            for command, options, cause in [
                (["missing"], {}, "missing"),
                (["true"], {"cwd": "nowhere"}, "/nowhere"),
                (["echo", "\0"], {}, "NUL"),
            ]:
                result = await box.exec(command, **options)
                assert result.returncode in (126, 127) and cause in result.stderr
            with pytest.raises(SandboxTimeoutError) as caught:
                await box.exec(["sh", "-c", "echo so far; sleep 100"], timeout=0.3)
            assert (caught.value.truncated_output, caught.value.reason) == ("so far\n", "command")

            with override_sandbox_output_limit(5):
                assert await sh(box, "printf 'startéend!'") == "end!"
            with override_sandbox_output_limit(2**25):
                assert len(await sh(box, "head -c 17000000 /dev/zero | tee big")) == 17_000_000
            assert await box.read_file("big", text=False, user="app") == bytes(17_000_000)
            with override_sandbox_output_limit(10), pytest.raises(OutputLimitExceededError):
                await box.read_file("big", user="app")

            await sh(box, "mkfifo pipe; mkdir -m 700 closed; echo >closed/open; ln -s closed/open link")
            with pytest.raises(OSError, match="regular"):
                await box.read_file("pipe", user="app")
            with pytest.raises(PermissionError):
                await box.read_file("link", user="app")
            with pytest.raises(PermissionError):
                await box.write_file("/etc/new/file", "", user="app")
            with pytest.raises(SandboxUserUnsupportedError, match="stranger"):
                await box.write_file("file", "", user="stranger")

    asyncio.run(main())


def test_a_compose_file_with_one_service(tmp_path):
    compose = f"""
        x-shared: &shared
          working_dir: /srv
          init: true
        services:
          solver:
            <<: *shared
            x-default: true
            build: {{context: ., args: [MADE=yes]}}
            user: app
            command: sh -c 'sleep 0.2; {UNIQUE} >/tmp/up; exec sleep 1000'
            healthcheck: {{test: [CMD, test, -s, /tmp/up], interval: 1m30s}}
            env_file: more.env
            environment:
              VERSION: 3.10
              ANSWER: no
              LEVEL: ${{SAMPLE_METADATA_LEVEL:-${{FALLBACK}}}}
              PRICE: $$5
            volumes: ["./data:/data:ro"]
            networks: [closed]
            deploy: {{resources: {{limits: {{cpus: 0.5, memory: 1gb}}}}}}
        networks:
          closed: {{internal: true}}
    """
    files = {"Dockerfile": f"FROM {BASE}\nARG MADE\nENV MADE=$MADE\n", "data/file": "shown", ".env": "FALLBACK=low"}
    write_files(tmp_path, {"compose.yaml": compose, "more.env": "\ufeffMORE=more\r\n", **files})
    file = tmp_path / "compose.yaml"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))

    async def main():
        async with task_on(str(file)) as sample:
            first, second, other = await sample(), await sample(), await sample(level="high")
            script = (
                "echo $(whoami) $PWD $MADE $VERSION $ANSWER $LEVEL $PRICE $MORE $(cat /data/file) $(nproc) $http_proxy"
            )
            assert await sh(first, script) == "app /srv yes 3.10 no low $5 more shown 1"
            assert await sh(other, "echo $LEVEL") == "high"
            starts = [await one.read_file("/tmp/up") for one in (first, second, other)]
            assert starts[0] == starts[1] != starts[2]
        model = ComposeConfig(services={"default": {"image": BASE, "command": "tail -f /dev/null", "x-default": True}})
        logged = SandboxEnvironmentSpec.model_validate_json(SandboxEnvironmentSpec("deltabox", model).model_dump_json())
        async with task_on(logged.config) as sample:
            assert await sh(await sample(), "echo $http_proxy")

    asyncio.run(main())


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("{image: BASE}\n  db: {image: BASE}", "exactly one service, and this has 2: default, db"),
        ("{image: BASE, cap_add: [SYS_ADMIN], ports: [80]}", "services.default.cap_add, services.default.ports"),
        ("{image: BASE, privileged: true}", "services.default.privileged: true"),
        ("{image: BASE, network_mode: host}", "network_mode: host"),
        ("{image: BASE, volumes: ['.:/host']}", "read-only binds.*:/host"),
        ("{image: BASE, deploy: {resources: {reservations: {devices: [{count: 1}]}}}}", "reservations.devices"),
        ("{build: {secrets: [key]}}", "build.secrets"),
        ("{image: '${UNSET_HERE:?name it}'}", "UNSET_HERE is required: name it"),
        ("{image: [BASE]}", "image cannot be a list"),
        ("{user: app}", "neither image nor build"),
        ("{image: BASE", "compose.yaml: while parsing"),
        ("{image: BASE, command: sh -c 'echo broken; exit 4'}", "exit code 4: broken"),
        ("{image: BASE, healthcheck: {test: echo ill; false, interval: 1ms}}", "healthcheck .* exit code 1: ill"),
    ],
)
def test_what_cannot_run_is_refused_by_name(tmp_path, service, message):
    (tmp_path / "compose.yaml").write_text(f"services:\n  default: {service}\n".replace("BASE", f"'{BASE}'"))
    with pytest.raises((ValueError, deltabox.DeltaBoxError), match=message):
        asyncio.run(Provider.task_init("task", str(tmp_path / "compose.yaml")))


def test_a_setup_that_fails_or_is_cancelled_leaves_nothing(home):
    async def main():
        with pytest.raises(deltabox.DeltaBoxError, match="exit code 1: cause"):
            await Provider.task_init("task", DeltaBoxConfig(image=BASE, setup="echo cause; false; true"))
        config = DeltaBoxConfig(image=BASE, setup="sleep 1000")
        starting = asyncio.create_task(Provider.task_init("task", config))
        while not home.stats().sandboxes:
            await asyncio.sleep(0.005)
        starting.cancel()
        await asyncio.wait([starting])
        await Provider.task_cleanup("task", config, True)

    asyncio.run(main())


def test_a_setup_that_no_checkpoint_can_keep_runs_in_each_sample(caplog):
    config = DeltaBoxConfig(image=BASE, setup=f"{UNIQUE} >own; exec 3</proc/self/ns/net; sleep 1000 &")

    async def main():
        async with task_on(config) as sample:
            return {await (await sample()).read_file("own") for _ in range(2)}

    assert len(asyncio.run(main())) == 2
    assert "each fork must run" in caplog.text


def test_without_cleanup_a_sample_is_kept_until_the_command_removes_it(home, capsys):
    async def main():
        async with task_on(DeltaBoxConfig(image=BASE), cleanup=False) as sample:
            await (await sample()).write_file("/evidence", "here")

    asyncio.run(main())
    kept = home.get("inspect/task/1")
    assert kept.persisted and kept.id in capsys.readouterr().out
    with kept.fork()[0] as box:
        assert box.files.read("/evidence") == "here"
        mine = box.checkpoint("mine")
    with pytest.raises(deltabox.CheckpointNotFound, match=mine.id):
        asyncio.run(Provider.cli_cleanup(mine.id))
    asyncio.run(Provider.cli_cleanup(None))
    assert home.get("mine") == mine
    mine.release()


def test_importing_deltabox_imports_no_harness_and_hides_no_module(run_host):
    source = """
        print({"inspect_ai", "harbor", "yaml"} & set(sys.modules))
        import inspect
        print(os.path.dirname(inspect.__file__) == os.path.dirname(os.__file__))
    """
    assert run_host(source) == "set()\nTrue\n"
    assert deltabox.inspect is not sys.modules["inspect"]
