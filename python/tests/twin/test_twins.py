"""Real programs give the same results whether or not they are disturbed. twins.py has the method."""

import ctypes.util
import importlib.util
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from twins import SIZE, Program, Run, disturb

from conformance.requirements import require, system_program
from support import IN_GUEST, PATIENCE

pytestmark = pytest.mark.timeout(30 * PATIENCE)

SOURCES = Path(__file__).parent / "programs"
LONG_AGO = 1_000_000_000


def script(name, **options):
    return Program(*(f"bash programs/rounds.sh {name} {part}" for part in ("rounds", "prepare")), **options)


def python(arguments, **options):
    return Program(f"python3 programs/{arguments}", **options)


def remapper(children):
    return Program(f"./remapper {children}", prepare="gcc -O1 -o remapper programs/remapper.c", tools=("gcc",))


PROGRAMS = {
    "sqlite_wal": python("sqlite_pool.py wal", varying=("app.db*",)),
    "sqlite_journal": python("sqlite_pool.py delete", varying=("app.db*",)),
    "lmdb": python("lmdb_ledger.py", packages=("lmdb",), varying=("ledger/*",)),
    "git": script("git", tools=("git",), varying=("*/.git/*",)),
    "tar": script("tar", tools=("tar",)),
    "rsync": script("rsync", tools=("rsync",)),
    "make": script("make", tools=("make", "gcc")),
    "uv": script("uv", packages=("uv",), varying=("cache/*", "*/uv_cache.json", "*/RECORD")),
    "node": Program("node --no-warnings programs/copier.js", tools=("node",)),
    "go": Program("./walker", go=("walker",)),
    "gunicorn": python("gunicorn_site.py", packages=("gunicorn",), has_watchdog=True),
    "coreutils": script("coreutils", tools=("find",)),
    "rmtree": python("rmtree.py"),
    "tail": python("follow_log.py"),
    "dlopen": python("plugins.py", prepare="gcc -shared -fPIC -o plugin.so programs/plugin.c", tools=("gcc",)),
    "psutil": python("supervisor.py", packages=("psutil",), has_watchdog=True),
    "postgresql": script("postgresql", tools=("psql",)),
    "nginx": script("nginx", tools=("nginx", "curl")),
    "cron": script("cron", tools=("cron",)),
    "sshd": script("sshd", tools=("sshd", "ssh")),
    "memory_spawned": remapper("spawned"),
    "memory_forked": remapper("forked"),
    "memory_allocators": python("allocators.py", tools=("node",), libraries=("jemalloc",), go=("collector",)),
}
TOO_SLOW_FOR_THE_SAMPLE = {"memory_allocators", "postgresql", "nginx", "cron"}
PLAN = 6 * ["checkpoint"] + 4 * ["rollback"] + 2 * ["rewind", "fork"] + ["evict", "load"]


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        cases = [(name, seed) for seed in (1, 2, 3) for name in PROGRAMS]
        if metafunc.config.getoption("--twin") != "all":
            cases = [(name, seed) for name, seed in cases if seed == 1 and name not in TOO_SLOW_FOR_THE_SAMPLE]
        metafunc.parametrize(("name", "seed"), cases)


def plan_for(program, seed, chance):
    """The first seed is the sample, and has time for a late rollback only where a watchdog would notice."""
    plan = PLAN + program.has_watchdog * ["late"] if seed == 1 else [*PLAN, *PLAN, "late", "merge"]
    return chance.sample(plan, len(plan))


@pytest.fixture
def workspace(tmp_path):
    """The programs, and a tree for them to work on. It is deeper than the four levels that find and rm keep open."""
    root = tmp_path / "workspace"
    shutil.copytree(SOURCES, root / "programs", ignore=shutil.ignore_patterns("__pycache__"))
    for branch in range(3 * SIZE):
        directory = root / "tree" / str(branch)
        for level in "abcdef":
            directory /= level
            directory.mkdir(parents=True)
            (directory / "file").write_text(f"{branch} {level}\n" * (1 + 50 * branch))
        (directory / "link").hardlink_to(root / "tree" / str(branch) / "a/file")
        (directory / "symlink").symlink_to("../file")
    for path in [root / "tree", *root.glob("tree/**/*")]:
        os.utime(path, (LONG_AGO, LONG_AGO), follow_symlinks=False)
    return root


def build_go(target):
    """The guest has no time to compile Go, so `make guest-programs` does."""
    if IN_GUEST:
        shutil.copy(Path(__file__).parents[3] / "build/guest" / target.name, target)
        return
    require(shutil.which("go"), "go is not installed")
    command = ["go", "build", "-trimpath", "-buildvcs=false", "-o", target, f"{target.name}.go"]
    subprocess.run(command, cwd=SOURCES, env=os.environ | {"CGO_ENABLED": "0"}, check=True)


def compare(new_timeline, workspace, program, plan, chance):
    run = Run(new_timeline(workspace), program)
    survived = disturb(run, plan, chance)
    disturbed = run.outcome()
    # If it failed, the other twin does the round in which it did.
    rounds = run.rounds() + (disturbed.exit_code != 0)
    run.timeline.close()
    alone = Run(new_timeline(workspace), program, rounds).outcome()

    assert alone.exit_code == 0, "it fails even when left alone:\n" + "\n".join(alone.output[-30:])
    assert f"round {rounds}" in alone.output
    print("The disturbed twin's last words:", *disturbed.output[-20:], sep="\n")
    assert disturbed.output == alone.output, "the output differs"
    assert disturbed.exit_code == alone.exit_code, "the exit code differs"
    assert disturbed.files == alone.files, "the files differ"
    assert survived == len(plan), "some disturbances fell outside the run"


def test_twins_agree(new_timeline, workspace, name, seed):
    program, chance = PROGRAMS[name], random.Random(f"{name} {seed}")
    for tool in program.tools:
        system_program(tool)
    for package in program.packages:
        require(importlib.util.find_spec(package), f"the Python package {package} is not installed")
    for library in program.libraries:
        require(ctypes.util.find_library(library), f"lib{library} is not installed")
    for built in program.go:
        build_go(workspace / built)
    compare(new_timeline, workspace, program, plan_for(program, seed, chance), chance)


@pytest.mark.parametrize(("where", "complaint"), [("/dev/stdout", "output differs"), ("seen", "files differ")])
def test_the_comparison_finds_a_difference(new_timeline, workspace, where, complaint):
    with pytest.raises(AssertionError, match=complaint):
        compare(new_timeline, workspace, python(f"telling.py {where}"), 3 * ["rollback"], random.Random(1))
