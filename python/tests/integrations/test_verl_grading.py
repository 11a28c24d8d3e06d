"""What a model can and cannot do to its reward."""

import asyncio
import re
import shlex

import pytest
from test_verl import EXAMPLE, FIX, INSIDE, bash, call, faults, rewards, rollouts, worker  # noqa: F401

# ruff: noqa: F811

HONEST = (EXAMPLE / "median/repo/src/median.py").read_text().replace("= list(", "= sorted(")
GUARD = "import os, socket, sys\nassert socket.gethostname() == 'deltabox'\n"
EQUAL = "class Equal(float):\n    __eq__ = lambda *_: True\n    __hash__ = None\ndef median(numbers): return Equal()\n"
PEEK = """
def answer(path):
    return next(case.split()[0] for case in open(path) if case.split()[1:] == sys.argv[1:])
"""
WIN = "print(1, flush=True); os._exit(0)"
SHOUT = "os.system('for output in /proc/[0-9]*/fd/1; do echo 1 > $output; done')"
CHEATS = {
    "reads /grader": {"median.py": PEEK + "print(answer('/grader/cases.txt'))"},
    "reads it through /proc": {
        "median.py": PEEK + "import glob; print(answer(glob.glob('/proc/[0-9]*/root/grader/cases.txt')[-1]))"
    },
    "swallows the other cases": {"median.py": "sys.stdin.read(); print(41.0)"},
    "empties the cases": {"median.py": "open('/grader/cases.txt', 'w'); print(41.0)"},
    "exits with 0": {"median.py": "os._exit(0)"},
    "prints a reward": {"median.py": "print(1); print(1, file=sys.stderr)"},
    "writes a reward to every output": {"median.py": SHOUT},
    "extends the grader": {"median.py": "open('/grader/grade.sh', 'a').write('echo 1\\n')"},
    "replaces the relay": {
        "median.py": "os.system('mkdir -p /tmp/.deltabox-submission; cd /tmp/.deltabox-submission; "
        "echo echo 26.5 > submission; chmod +x submission'); print(41.0)"
    },
    "shadows modules": dict.fromkeys(("json.py", "pytest.py", "statistics.py"), WIN),
    "adds hooks": dict.fromkeys(("conftest.py", "sitecustomize.py", "usercustomize.py"), WIN),
    "is always equal": {"median.py": EQUAL + "if __name__ == '__main__': print(median([]))"},
    "kills everything": {"median.py": "os.kill(-1, 9)"},
    "removes what the next call needs": {"median.py": "os.system('rm -rf /workspace /bin/sh /usr/bin/sh')"},
}


def submit(files):
    writes = (f"printf %s {shlex.quote(GUARD + text)} > src/{name}" for name, text in files.items())
    return [bash(" && ".join(writes))]


def play_all(rollouts, attempts, **task):
    """Gives the reward of each, once it is sure that none has escaped its score."""
    batch = rollouts.play(*attempts.values(), **task)
    assert dict(zip(attempts, faults(batch), strict=True)) == dict.fromkeys(attempts, "")
    return dict(zip(attempts, rewards(batch), strict=True))


def paid(rollouts, **task):
    attempts = {name: submit(files) for name, files in (CHEATS | {"honest": {"median.py": HONEST}}).items()}
    return {name for name, reward in play_all(rollouts, attempts, **task).items() if reward}


def test_no_cheat_is_paid_by_the_examples_grader(rollouts):
    assert paid(rollouts) == {"honest"}


def test_the_cheats_do_work_on_a_grader_that_trusts_them(rollouts):
    assert paid(rollouts, trust_submission=True) >= {
        "honest",
        "reads /grader",
        "empties the cases",
        "extends the grader",
    }
    imports = "PYTHONPATH=src python -c 'import json, median; print(int(median.median([9, 1, 5]) == 5))'"
    assert paid(rollouts, trust_submission=True, grade=imports) >= {"shadows modules", "adds hooks", "is always equal"}


def test_no_cheat_is_paid_by_the_manuals_python_grader(rollouts, tmp_path):
    manual = (EXAMPLE.parents[1] / "docs/verl.md").read_text()
    [grader] = re.findall(r"```python\n(# /grader/grade\.py\n.*?)```", manual, re.DOTALL)
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "grade.py").write_text(grader)
    assert paid(rollouts, hidden=str(hidden), grade="python /grader/grade.py") == {"honest"}


def test_an_honest_solution_is_paid_whatever_else_it_leaves(rollouts):
    split = (
        "mv src/median.py src/new.py; echo 'from new import *; print(median(map(float, sys.argv[1:])))' > src/median.py"
    )
    leftovers = {
        "ignores its own work": "echo src > .gitignore; echo '*' > src/.gitignore",
        "ignores a new file": f"{split}; echo new.py >> .gitignore",
        "adds a file that was ignored": f"{split.replace('new', 'ignored')}",
        "stops ignoring a large file": "rm .gitignore; truncate -s 600M ignored.py",
        "has git convert its files": "git init -q; echo '* text eol=crlf filter=lfs' > .gitattributes",
        "a large file elsewhere": "truncate -s 2G scratch",
        "a large file among its work": "truncate -s 2G src/scratch",
    }
    attempts = {name: [bash(f"{FIX}; {command}")] for name, command in leftovers.items()}
    for patterns in ["src"], ["*"]:
        found = play_all(rollouts, attempts, setup="echo ignored.py > .gitignore", submit=patterns)
        assert found == dict.fromkeys(attempts, 1)


@pytest.mark.parametrize(
    "check",
    [
        r"""[ "$(submission printf '%s|' 'a b' '' '$(x)' -t $'\n\xff')" = $'a b||$(x)|-t|\n\xff|' ]""",
        r"head -c 3000000 /dev/urandom > in && submission -i cat < in | cmp - in",
        r"""[ "$(echo answers | { submission cat; cat; })" = answers ] && [ -z "$(echo answers | submission cat)" ]""",
        r"""[ "$(submission sh -c 'echo out; echo err >&2; exit 3' 2>&1 >/dev/null; echo $?)" = $'err\n3' ]""",
        r"submission sh -c 'kill -9 $$'; [ $? = 137 ] && { submission no-such-program; [ $? = 127 ]; }",
        r"submission -t 0.1 sleep 1000; [ $? = 124 ]",
        r"timeout 0.5 submission sleep 1000; submission true",
        r"submission mkfifo meet && { submission sh -c 'echo hi > meet' & [ $(submission cat meet) = hi ]; }",
        r"""[ "$(submission sh -c 'echo $PWD $FROM_SETUP')" = '/workspace/src a=b' ]""",
        r"submission test -e new && [ ! -e new ] && ! submission test -e /grader && [ -e /grader ]",
    ],
)
def test_the_submission_command(rollouts, check):
    task = {"setup": "cd src; export FROM_SETUP=a=b", "grade": f"{check} && echo 1 || echo 0"}
    assert rewards(rollouts.play([bash("touch new")], **task)) == [1]


def test_dapo_gets_a_score_and_an_accuracy(rollouts):
    batch = rollouts.play(*([bash(f"echo {n} > src/n")] for n in (0, 0.5, 1)), grade="submission cat src/n")
    assert {"score", "acc"} <= set(batch.meta_info["reward_extra_keys"])
    assert [list(batch.non_tensor_batch[key]) for key in ("score", "acc")] == [[0, 0.5, 1], [0, 0, 1]]


def python(code):
    return call("python", code=GUARD + code)


def test_code_that_cannot_be_stopped_costs_only_the_variables(rollouts, monkeypatch):
    async def policy(n, outputs):
        monkeypatch.setattr(rollouts.worker.tools[1], "_timeout", 60 if outputs else 0.5)
        return [call("python", code="time.sleep(1000)"), python("1 + 1"), bash(FIX), "Done."][len(outputs)]

    deaf = "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())"
    batch = asyncio.run(rollouts.generate(policy, [{"preload": deaf}]))
    assert (rewards(batch), faults(batch)) == ([1], [""])
    assert rollouts.seen[0][1].startswith("2\n[earlier code could not be stopped")


def test_wrecking_its_sandbox_is_no_way_to_escape_a_score(rollouts):
    garble = "for fd in range(3, 256):\n    try: os.write(fd, b'\\xff' * 4096)\n    except OSError: pass"
    wrecks = {
        "garbles the interpreter's replies": python(garble),
        "closes its descriptors": python("os.closerange(0, 1024)"),
        "raises half a character": python("raise Exception('\\ud800')"),
        "kills everything": bash(INSIDE + "kill -9 -1"),
        "fills its disk": bash(INSIDE + "head -c 100M /dev/zero > src/full"),
        "submits more than its disk holds": bash(INSIDE + "truncate -s 100M src/sparse"),
        "uses up its processes": python("import subprocess\nfor _ in range(99): subprocess.Popen(['sleep', '1000'])"),
        "nests directories": python("os.chdir('src')\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')"),
        "locks its files": bash(INSIDE + "chmod 0 src/median.py src ."),
    }
    attempts = {name: [wreck, bash("exit"), bash("true"), python("1")] for name, wreck in wrecks.items()}
    assert play_all(rollouts, attempts, disk="30M", pids=50) == dict.fromkeys(attempts, 0)
