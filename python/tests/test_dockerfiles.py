"""Tasks in the manner of Terminal-Bench's. Each folder of dockerfiles/ is a context, with the check of its image."""

import shutil
from pathlib import Path

import pytest

import bases
import deltabox
from images import Entry, layer, small_root
from support import PATIENCE, output, read_until
from web import publish, serving

TASKS = Path(__file__).with_name("dockerfiles")


def portable_git():
    program = shutil.which("git")
    files = small_root(program)
    [loader] = (name for name in files if "ld-linux" in name)
    libraries = ":".join(sorted({f"/opt/git/{Path(name).parent}" for name in files}))
    script = f'#!/bin/sh\nexec /opt/git/{loader} --library-path {libraries} /opt/git{program} "$@"\n'
    return layer(files | {"git": Entry(script)})


@pytest.fixture(scope="module")
def tasks_store(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("tasks-store")) as store:
        yield store


@pytest.fixture(scope="module")
def build(tasks_store):
    with bases.mirror() as mirror, serving() as web, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        publish(web, "greeting", "1.0", {"greeting.py": "def greet(name):\n    return f'hello, {name}'\n"})
        web.files |= {"/git.tar": portable_git(), "/stations.csv": b"Oslo,4\nCairo,27\nNuuk,-3\n"}
        args = {
            "BASE": str(bases.base("debian.tar")),
            "MIRROR": f"http://{mirror.address}/",
            "FILES": f"http://{web.address}",
            "PIP_INDEX_URL": f"http://{web.address}/simple",
        }

        def build(name):
            network = [mirror.address, web.address]
            return deltabox.build(TASKS / name, store=tasks_store, network=network, args=args, tag=f"tasks/{name}")

        build("common")
        yield build


@pytest.mark.parametrize("task", sorted(check.parent.name for check in TASKS.glob("*/check.sh")))
def test_a_task_passes_its_check_after_a_rollback_and_in_a_fork(task, build, tasks_store, new_box):
    check = ["bash", "-euxc", (TASKS / task / "check.sh").read_text()]
    image = build(task)
    box = new_box(image=f"tasks/{task}", store=tasks_store)
    if image.cmd:
        read_until(image.start(box), "ready\n")
    ready = box.checkpoint()
    output(box, check)

    output(box, "find /app -type f -delete", user="root")
    assert not box.run(check, timeout=PATIENCE).ok
    box.rollback(ready)
    output(box, check)
    with ready.fork()[0] as fork:
        output(fork, check)
    ready.release()
