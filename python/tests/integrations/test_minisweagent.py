"""mini-swe-agent's own agent in a sandbox. Its scripted test model stands in for the LLM."""

import gc
import json
import os
import subprocess
import sys
import tempfile
from unittest import mock

import pytest

import deltabox
from images import Built, small_root

# Importing it makes a directory for its settings, and reads the user's API keys from there.
with tempfile.TemporaryDirectory() as settings:
    QUIET = {"MSWEA_SILENT_STARTUP": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with mock.patch.dict(os.environ, QUIET, MSWEA_GLOBAL_CONFIG_DIR=settings):
        pytest.importorskip("minisweagent", reason="needs mini-swe-agent: pip install 'mini-swe-agent>=2'")
        from minisweagent.agents.default import DefaultAgent
        from minisweagent.config import builtin_config_dir, get_config_from_spec
        from minisweagent.environments import get_environment
        from minisweagent.exceptions import Submitted
        from minisweagent.models.test_models import DeterministicModel, make_output

        from deltabox.minisweagent import DeltaBoxEnvironment

CLASS = "deltabox.minisweagent.DeltaBoxEnvironment"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def script(*commands):
    return [make_output("", [{"command": command}], cost=0) for command in commands]


def agent_in(environment, *commands, config="default.yaml"):
    settings = get_config_from_spec(builtin_config_dir / config)["agent"]
    return DefaultAgent(DeterministicModel(outputs=script(*commands)), environment, **settings)


def observations(agent):
    return [message["content"] for message in agent.messages[2:] if message["role"] == "user"]


def test_the_agent_repairs_a_copy_and_submits(store, workspace, tmp_path):
    settings = {"workspace": str(workspace), "store": str(store.path), "patch_file": str(tmp_path / "fix.patch")}
    with get_environment({"environment_class": CLASS, **settings}) as environment:
        agent = agent_in(
            environment,
            "echo one; echo two >&2; echo three; exit 4",
            "cat > src/answer.py <<'EOF'\nANSWER = '$HOME'\nEOF",
            f"{SUBMIT}; exit 1",
            f"{SUBMIT} && cat src/answer.py",
        )
        assert agent.run("Change the answer") == {"exit_status": "Submitted", "submission": "ANSWER = '$HOME'\n"}
    assert observations(agent)[0] == "<returncode>4</returncode>\n<output>\none\ntwo\nthree\n</output>"
    assert json.loads(json.dumps(agent.serialize()))["info"]["config"]["environment_type"] == CLASS
    with pytest.raises(deltabox.SandboxClosed):
        environment.sandbox.run("true")

    assert (workspace / "src/answer.py").read_text() == "ANSWER = 42\n"
    subprocess.run(["git", "apply", tmp_path / "fix.patch"], cwd=workspace, check=True)
    assert (workspace / "src/answer.py").read_text() == "ANSWER = '$HOME'\n"


def test_the_swebench_settings_work_on_an_image(own_store, tmp_path):
    files = {"testbed/module.py": "old\n", "root/.bashrc": "export ACTIVATED=x$ACTIVATED\n"}
    image = Built(small_root("/bin/sh", "/bin/bash"), files, workdir="/testbed").oci_archive(tmp_path / "image.tar")
    settings = get_config_from_spec(builtin_config_dir / "benchmarks/swebench.yaml")["environment"]
    settings |= {"environment_class": CLASS, "image": str(image), "store": own_store.path}
    with get_environment(settings) as environment:
        commands = ["echo new > module.py", f"{SUBMIT}; echo $PWD $PAGER $ACTIVATED"]
        agent = agent_in(environment, *commands, config="benchmarks/swebench.yaml")
        assert agent.run("Renew it")["submission"] == "/testbed cat x\n"
        assert environment.sandbox.diff().changed == ["module.py"]


def test_the_mini_command_loads_it(workspace, tmp_path):
    model = {"model_class": "deterministic", "model_name": "scripted", "outputs": script("rm README", SUBMIT)}
    (tmp_path / "model.yaml").write_text(json.dumps({"model": model}))
    settings = ["mini.yaml", tmp_path / "model.yaml", "environment.workspace=.", "environment.patch_file=../fix.patch"]
    command = [sys.executable, "-m", "minisweagent.run.mini", "--environment-class", CLASS, "-t", "Tidy up", "-y"]
    command += ["--exit-immediately", *(part for setting in settings for part in ("-c", setting))]
    env = {**os.environ, **QUIET, "MSWEA_CONFIGURED": "1", "DELTABOX_HOME": str(tmp_path / "store")}
    env |= {"HOME": str(tmp_path), "MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path / "settings")}
    ended = subprocess.run(command, cwd=workspace, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "-hello" in (tmp_path / "fix.patch").read_text() and (workspace / "README").exists()


def test_a_step_can_be_undone_and_a_checkpoint_starts_other_runs(box):
    with DeltaBoxEnvironment(sandbox=box) as environment:
        agent = agent_in(environment, "touch ready", "rm -r *", "ls")
        agent.step()
        before = box.checkpoint()
        agent.step()
        box.rollback(before)
        assert "README\nready\nsrc\n" in agent.step()[0]["content"]
    with DeltaBoxEnvironment(checkpoint=before.id, store=box.store.path) as other:
        assert other.execute({"command": "rm ready"})["returncode"] == 0
    assert box.files.exists("ready")


def test_what_the_model_can_mend_is_an_observation(box):
    environment = DeltaBoxEnvironment(sandbox=box, cwd="src")
    assert environment.execute({"command": "pwd"}, cwd="/tmp")["output"] == "/tmp\n"
    assert environment.execute({"command": r"printf '\xff\r\n'"})["output"] == "\ufffd\r\n"
    late = environment.execute({"command": f"{SUBMIT}; sleep 1000"}, timeout=0.3)
    assert (late["returncode"], late["extra"]["exception_type"]) == (-1, "TimeoutExpired")
    environment.execute({"command": "rm -r ../src"})
    for command, cause in (("true", "no such file"), ("\0", "NUL"), (None, "must be text")):
        assert cause in environment.execute({"command": command})["exception_info"]


def test_a_fault_of_the_sandbox_ends_the_run(box):
    agent = agent_in(DeltaBoxEnvironment(sandbox=box), "true")
    box.close()
    with pytest.raises(deltabox.SandboxClosed):
        agent.run("Anything")
    assert (observations(agent), agent.serialize()["info"]["exit_status"]) == ([], "SandboxClosed")


def test_only_named_variables_go_in_and_forwarded_ones_are_not_recorded(box, monkeypatch):
    for name in ("SHARED", "PRIVATE"):
        monkeypatch.setenv(name, f"value of {name}")
    environment = DeltaBoxEnvironment(sandbox=box, forward_env=["SHARED", "ABSENT"])
    with pytest.raises(Submitted) as submitted:
        environment.execute({"command": f"{SUBMIT}; echo $SHARED/$PRIVATE"})
    assert submitted.value.messages[0]["content"] == "value of SHARED/\n"
    assert "value of" not in str([environment.serialize(), environment.get_template_vars()])


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"memroy": "1G"}, ValueError, "memroy"),
        ({"cwd": "/testbed"}, FileNotFoundError, "/testbed"),
        ({"interpreter": ["no-such-shell"]}, ValueError, "no-such-shell"),
        ({"patch_file": "/dev/null/fix.patch"}, OSError, "fix.patch"),
        ({"checkpoint": "any", "network": True}, ValueError, "network cannot be set together with a checkpoint"),
        ({"checkpoint": "unknown"}, deltabox.CheckpointNotFound, "unknown"),
    ],
)
def test_bad_settings_fail_at_once(own_store, settings, error, message):
    with pytest.raises(error, match=message):
        DeltaBoxEnvironment(store=own_store.path, **settings)
    assert own_store.stats().sandboxes == 0


def test_a_forgotten_environment_closes_its_sandbox(own_store):
    DeltaBoxEnvironment(store=own_store.path)
    gc.collect()
    assert own_store.stats().sandboxes == 0


def test_without_the_extra_the_import_names_it(run_host):
    source = """
        sys.modules["minisweagent"] = None
        try:
            import deltabox.minisweagent
        except ImportError as error:
            print(error)
    """
    assert "pip install 'mini-swe-agent>=2'" in run_host(source)
