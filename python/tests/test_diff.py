"""Getting the winner out. git is the judge of patches and of ignore rules."""

import asyncio
import os
import random
import shutil
import stat
import subprocess

import pytest

import deltabox
from deltabox._raw import api
from repositories import populate

ODD = os.fsdecode(b'odd "\xff\\\t\n name')
BEFORE = {
    "same.txt": b"same\n",
    "text.py": b"".join(b"line %d\n" % n for n in range(40)),
    "crlf.txt": b"one\r\ntwo\r\n",
    "latin.txt": b"caf\xe9\n",
    "no newline é.txt": b"a\fb\rc",
    "binary": random.Random(1).randbytes(3000),
    "script": b"echo\n",
    "gone/deep/file": b"x\n",
    "empty": b"",
    "remade/old": b"old\n",
    "moved/file": b"moved\n",
    "to-directory": b"file\n",
    "to-file/inner": b"inner\n",
    "to-link": b"file\n",
    ODD: b"odd\n",
}
EDITS = r"""
set -e
sed -i 's/line 20/twenty/' text.py; printf 'three\r\n' >>crlf.txt; printf '\351\n' >>latin.txt; printf d >>no\ newline*
head -c 100 /dev/urandom >>binary; chmod +x script; rm -r gone empty; touch same.txt 'new empty'; echo more >>odd*
rm -r remade; mkdir remade; echo new >remade/new; mv moved elsewhere
rm to-directory; mkdir to-directory; echo in >to-directory/file; rm -r to-file; echo now >to-file
rm to-link; ln -s /etc/passwd to-link; ln -sfn crlf.txt link; mkfifo fifo; mkdir bare; echo outside >/tmp/file
"""


def listing(root):
    def describe(path):
        mode = path.lstat().st_mode
        return os.readlink(path) if stat.S_ISLNK(mode) else (path.read_bytes(), bool(mode & 0o100))

    return {str(p.relative_to(root)): describe(p) for p in root.rglob("*") if p.is_symlink() or p.is_file()}


def git(directory, *arguments, text=None):
    isolated = {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": str(directory.parent),
    }
    given = None if text is None else text.encode()
    return subprocess.run(
        ["git", *arguments], cwd=directory, env=isolated, input=given, check=True, stdout=subprocess.PIPE
    ).stdout


@pytest.fixture
def project(tmp_path):
    root = populate(tmp_path / "project", BEFORE)
    (root / "link").symlink_to("same.txt")
    return root


@pytest.fixture
def edited(project):
    with deltabox.Sandbox(project) as box:
        assert box.run(EDITS).ok
        yield box


@pytest.mark.parametrize("sealed", [False, True])
def test_a_patch_and_apply_both_give_the_sandboxs_files(edited, project, tmp_path, sealed):
    diff = edited.checkpoint().diff() if sealed else edited.diff()
    edited.files.download("/workspace", tmp_path / "wanted")
    edited.close()
    assert diff.added == ["elsewhere/file", "new empty", "remade/new", "to-directory/file", "to-file"]
    assert diff.removed == ["empty", "gone/deep/file", "moved/file", "remade/old", "to-directory", "to-file/inner"]
    assert diff.changed == sorted({*BEFORE, "link"} - {*diff.removed, "same.txt"})
    assert "-line 20\n+twenty\n" in diff.patch() and "line 30" not in diff.patch()

    before, patched = listing(project), shutil.copytree(project, tmp_path / "patched", symlinks=True)
    git(patched, "apply", text=diff.patch())
    (project / "text.py").chmod(0o600)
    diff.apply(project)
    assert listing(patched) == listing(project) == listing(tmp_path / "wanted")
    assert not (project / "gone").exists() and (project / "text.py").stat().st_mode & 0o777 == 0o600
    git(patched, "apply", "--reverse", text=diff.patch())
    assert listing(patched) == before


@pytest.mark.parametrize(
    ("meanwhile", "named"),
    [
        ("echo mine >>text.py", "text.py"),
        ("rm script", "script"),
        ("echo mine >'new empty'", "new empty"),
        ("echo mine >to-file/another", "to-file"),
        ("mkdir ../outside; ln -s ../outside elsewhere", "elsewhere/file"),
    ],
)
def test_apply_refuses_a_copy_that_has_changed(edited, project, tmp_path, meanwhile, named):
    subprocess.run(meanwhile, shell=True, cwd=project, check=True)
    before = listing(project)
    with pytest.raises(deltabox.Conflict, match=named):
        edited.diff().apply(project)
    assert listing(project) == before and not list(tmp_path.glob("outside/*"))


def test_a_failure_halfway_through_apply_changes_nothing(edited, project):
    """The tests of golib/files/patch fail each step in turn."""
    edited.run(f"for n in $(seq 25); do mkdir {'z' * 200} && cd $_; done; touch last")
    diff, before = edited.diff(), (listing(project), sorted(project.rglob("*")))
    assert diff.removed
    with pytest.raises(OSError, match="too long"):
        diff.apply(project)
    assert (listing(project), sorted(project.rglob("*"))) == before


def test_apply_follows_a_link_before_it_goes_up(box, tmp_path):
    (tmp_path / "real" / "inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/inner")
    box.files.write("new", "")
    box.diff().apply(f"{tmp_path}/link/..")
    assert (tmp_path / "real" / "new").exists() and not (tmp_path / "new").exists()


def test_any_two_states_of_a_seeded_search(box):
    chance, files, states = random.Random(2), {}, []
    box.run_code("import os; held = open('held', 'w', buffering=1)")
    for step in range(60):
        if states and chance.random() < 0.2:
            checkpoint, files = chance.choice(states)
            box.rollback(checkpoint)
        directory = f"d{chance.randrange(3)}"
        if chance.random() < 0.2:
            box.run(f"rm -rf {directory}")
            files = {name: text for name, text in files.items() if not name.startswith(directory)}
        name, text = f"{directory}/f{chance.randrange(4)}", str(chance.randrange(3))
        box.files.write(name, text)
        box.run_code(f"print({step}, file=held)")
        files = {**files, name: text, "held": step}
        states.append((box.checkpoint(), files))
    states[5][0].evict()
    for (old, before), (new, after) in [(states[5], states[-1]), *(chance.sample(states, 2) for _ in range(60))]:
        diff = new.diff(old)
        assert (diff.added, diff.removed) == (sorted(after.keys() - before), sorted(before.keys() - after))
        assert diff.changed == sorted(name for name in before if after.get(name, before[name]) != before[name])
    assert not box.diff(states[-1][0].id) and box.diff().added == sorted(files)


RULES = {
    ".gitignore": b"*.log\n!keep.log\nbuild/\n/top\n# comment\n\\#hash\n"
    b"doc/**/draft\nall/**\n!all/kept\n[a-c].o \r\n{x,y}\n",
    "sub/.gitignore": b"*\n!*/\n!*.py\n",
}
NAMES = """a.log keep.log x/a.log x/keep.log build/keep.log x/build/f y/build top x/top #hash doc/draft doc/a/b/draft/f
all/f all/kept b.o d.o {x,y} z/x sub/a.txt sub/a.py sub/in/b.py sub/in/b.txt excluded build/tracked tracked.log"""


def test_what_git_ignores_is_left_out(tmp_path):
    root = populate(tmp_path / "project", {**RULES, "build/tracked": b"", "tracked.log": b""})
    git(root, "init", "-q")
    git(root, "add", "--force", ".")
    populate(root, {".git/info/exclude": b"excluded\n"})
    with deltabox.Sandbox(root) as box:
        for name in [*NAMES.split(), ".git/hooks/pre-commit"]:
            box.files.write(name, "new")
        diff = box.diff()
    populate(root, dict.fromkeys(NAMES.split(), b"new"))
    assert diff.added == sorted(git(root, "ls-files", "--others", "--exclude-standard").decode().split())
    assert diff.changed == ["build/tracked", "tracked.log"] and "sub/in/b.py" in diff.added


def test_it_needs_no_checkpoint_and_names_its_limits(box, project):
    with deltabox.Sandbox(project, store=box.store) as other:
        assert len(box.diff(other.checkpoint()).removed) == len(BEFORE) + 1
    released = box.checkpoint()
    released.release()
    with pytest.raises(deltabox.CheckpointNotFound):
        box.diff(released)
    with pytest.raises(TypeError, match="since"):
        box.diff(3)
    box.run_code("import os; refused = os.open('/proc/self/ns/uts', os.O_RDONLY); open('new', 'w').close()")
    assert asyncio.run(box.aio.diff()).added == ["new"]
    box.run("truncate -s 1T huge")
    with pytest.raises(deltabox.TooLarge, match="huge"):
        box.diff()


def test_a_raw_diff_gives_git_no_say_and_leaves_out_the_largest(box):
    def raw(*paths):
        found = api.raw_diff(box._handle, 0, api.RawDiffOptions(paths=paths)).wait()
        return [change.path for change in found.changes], found.names

    box.run("echo '*' >.gitignore; mkdir -p .git a/b; touch .git/x a/b/c a/d ab; truncate -s 1T huge")
    assert raw() == ([b".gitignore", b"a/b/c", b"a/d", b"ab"], [b"huge"])
    assert raw(b"./a/b/", b"ab", b"missing") == ([b"a/b/c", b"ab"], [])
    with pytest.raises(ValueError, match="not a path"):
        raw(b"../tmp")
