"""Workspaces that are worktrees, submodules or parts of a repository, and git's filters."""

import os
import shutil

import pytest

import deltabox
import microvms
from bases import base
from images import Built, Entry
from repositories import become_new_user, populate, repository, sh
from support import output, tree

FILES = {".gitignore": ".env\n*.log\n", "kept.log": "a\n", "app/main.py": "one\n", "app/kept.log": "a\n"}
EDITS = "echo two >>main.py; echo b >>kept.log; echo KEY >.env; echo new >new.log"
LINKED = ["worktree", "worktree of a bare clone", "submodule"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, store):
    return become_new_user(tmp_path / "home", monkeypatch)


def paths(diff):
    return sorted(diff.added + diff.changed + diff.removed)


@pytest.mark.parametrize("where", ["", "app"])
def test_the_patch_of_a_subdirectory_applies_anywhere_in_the_repository(new_box, tmp_path, where):
    top = repository(tmp_path, FILES)
    box = new_box(top / "app")
    output(box, f"{EDITS}; git init -q; git add -A")
    diff = box.diff()
    assert paths(diff) == ["kept.log", "main.py"]

    copy = shutil.copytree(top / "app", tmp_path / "copy")
    sh(top / where, "git apply", diff.patch())
    sh(copy, "git apply", diff.patch(relative=True))
    assert (top / "app/main.py").read_text() == (copy / "main.py").read_text() == "one\ntwo\n"
    sh(top, "git checkout -q .")
    diff.apply(top / "app")
    assert (top / "app/kept.log").read_text() == "a\nb\n"


@pytest.mark.parametrize("rule", ["scratch/", "*", "scratch/**", "/scratch/work/*"])
def test_a_workspace_that_the_repository_ignores_has_a_diff(new_box, tmp_path, rule):
    top = repository(tmp_path, {".gitignore": f".env\n{rule}\n", "scratch/work/.gitkeep": ""})
    box = new_box(top / "scratch/work")
    output(box, "touch result .env")
    sh(top / "scratch/work", "git apply", box.diff().patch())
    assert sorted(os.listdir(top / "scratch/work")) == [".gitkeep", "result"]


def test_a_stored_checkpoint_needs_the_hosts_directory_no_more(run_host, other_store, tmp_path, home):
    top = repository(tmp_path / "gone", FILES, "worktree")
    populate(home, {".config/git/ignore": "*.swp\n"})
    run_host(f"""
        store = deltabox.Store("{tmp_path}/kept")
        for name, workspace in [("part", "{top}/app"), ("whole", "{top}")]:
            box = deltabox.Sandbox(workspace, store=store)
            box.run("cd app; {EDITS}; touch main.swp")
            checkpoint = box.checkpoint(name)
            checkpoint.persist()
            checkpoint.save("{tmp_path}/" + name)
    """)
    shutil.rmtree(tmp_path / "gone")
    shutil.rmtree(home / ".config")
    with deltabox.Store(tmp_path / "kept") as store:
        stored = {checkpoint.name: checkpoint for checkpoint in store.checkpoints()}
        for part in (stored["part"], other_store.load(tmp_path / "part")):
            assert paths(part.diff()) == ["kept.log", "main.py"] and "+++ b/app/main.py" in part.diff().patch()
        with stored["whole"].fork()[0] as box:
            assert output(box, "git status --short") == " M app/kept.log\n M app/main.py\n"


@pytest.mark.parametrize("layout", LINKED)
def test_git_works_inside_and_is_rolled_back(new_box, tmp_path, layout):
    top = repository(tmp_path / "host", FILES, layout)
    sh(top, "echo staged >app/main.py; git add -u")
    state = "git status --short --branch | sed 's/\\.\\.\\..*//'; git log --format=%H; git rev-parse --show-prefix"
    wanted, before = sh(top, state), tree(tmp_path / "host")
    box = new_box(top)
    start = box.checkpoint()
    assert output(box, state) == wanted
    output(box, "git -c user.name=B -c user.email=b@example.com commit -qm second; git gc -q; git fsck")
    assert output(box, "git log --format=%s") == "second\nfirst\n"
    box.rollback(start)
    assert output(box, state) == wanted and tree(tmp_path / "host") == before


def test_nothing_else_of_the_hosts_repository_is_shown(new_box, tmp_path):
    top = repository(tmp_path, FILES, "worktree")
    populate(tmp_path / "main", {".env": "SECRET", ".git/hooks/pre-commit": "SECRET", "kept.log": "stashed"})
    sh(
        tmp_path / "main",
        """git remote add origin https://user:SECRET@example.com/repo; git config http.extraHeader 'Key: SECRET'
        git config credential.helper '!echo SECRET'; git stash -qm SECRET; git worktree add -q --detach ../SECRET""",
    )
    box = new_box(top)
    assert not box.run(f"grep -r -e SECRET -e {tmp_path} .; git stash list; ls {tmp_path}/main").stdout
    assert output(box, "git remote get-url origin") == "https://example.com/repo\n"


def test_a_git_file_cannot_name_just_any_repository(new_box, tmp_path):
    top = repository(tmp_path, FILES, "worktree")
    for number, target in enumerate([tmp_path / "main/.git", (top / ".git").read_text()[len("gitdir: ") : -1]]):
        box = new_box(populate(tmp_path / str(number), {".git": f"gitdir: {target}\n"}))
        assert output(box, "find . -mindepth 1") == "./.git\n"


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_submodules_and_worktrees_in_the_workspace_have_their_own_rules(new_box, tmp_path, layout):
    top = repository(tmp_path, FILES, layout)
    inner = repository(tmp_path / "library", {".gitignore": "*.tmp\n", "kept.tmp": "a\n"})
    sh(top, f"git submodule add -q {inner} lib; git commit -qm lib; git worktree add -q --detach nested")
    box = new_box(top)
    output(box, "echo b | tee -a lib/kept.tmp lib/new.tmp lib/new.log nested/kept.log nested/new.log")
    assert paths(box.diff()) == ["lib/kept.tmp", "lib/new.log", "nested/kept.log"]
    status = output(box, "git -C lib status --short; git -C nested status --short; git submodule status | cut -c1")
    assert status == " M kept.tmp\n?? new.log\n M kept.log\n \n"
    sh(top, "git apply", box.diff().patch())
    assert (top / "lib/kept.tmp").read_text() == "a\nb\n"


@pytest.mark.parametrize("options", ["--sparse-index", "--no-sparse-index"])
def test_what_a_sparse_checkout_leaves_out_is_not_removed(new_box, tmp_path, options):
    top = repository(tmp_path, {**FILES, "docs/page": "a\n", "more/page": "b\n"})
    sh(top, f"git sparse-checkout set {options} app docs")
    box = new_box(top)
    # As in any copy of a repository, the index has other inodes until `git status` refreshes it.
    output(box, "echo b >>app/kept.log; git status; git sparse-checkout set app; test ! -e docs")
    assert paths(box.diff()) == ["app/kept.log"]


def test_git_inside_ignores_what_the_user_ignores_everywhere(new_box, tmp_path, home):
    top = repository(tmp_path, {"file": ""})
    populate(home, {"work": "\ufeff[core]\r\n\texcludesFile = ~/rules\r\n", "rules": ".envrc\n"})
    sh(home, f"git config --global includeIf.gitdir:{tmp_path}/.path work")
    box = new_box(top)
    output(box, "touch .envrc new; git add -A")
    assert box.diff().added == ["new"]


def test_a_repositorys_settings_run_nothing_and_show_no_file_of_the_host(new_box, tmp_path):
    top = repository(tmp_path, {**FILES, ".gitattributes": "* filter=lfs diff=any\n"})
    populate(tmp_path, {"private": "SECRET\n"})
    settings = "core.fsmonitor filter.lfs.clean filter.lfs.process diff.external diff.any.textconv"
    configure = f"for name in {settings}; do git config $name 'touch {tmp_path}/ran'; done"
    sh(top, f"{configure}; git config core.excludesFile {tmp_path}/private")
    box = new_box(top)
    output(box, f"{configure}; git config include.path config; echo two >app/main.py; mkfifo app/.gitignore")
    assert "app/main.py" in box.diff().patch() and not (tmp_path / "ran").exists()
    assert not box.run("grep -rs SECRET /etc/deltabox /root /workspace/.git").stdout


def test_a_patch_carries_lfs_files(new_box, tmp_path):
    sh(tmp_path, "git lfs install --skip-repo")
    files = {f"{name}.bin": f"{name}\0" * 2000 for name in ("edited", "moved", "removed", "fetched")}
    top = repository(tmp_path, {**files, ".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}, "worktree")
    sh(top, "rm fetched.bin; GIT_LFS_SKIP_SMUDGE=1 git checkout -q fetched.bin")
    box = new_box(top)
    assert output(box, "git status --short") == ""
    output(box, "echo b >>edited.bin; mv moved.bin there.bin; rm removed.bin fetched.bin; git checkout -q fetched.bin")
    box.files.write("new.bin", b"new\0")
    diff = box.diff()
    assert box.files.read("fetched.bin") == files["fetched.bin"] and "fetched.bin" not in paths(diff)
    assert diff.renamed == {"moved.bin": "there.bin"}

    sh(top, "git apply", diff.patch())
    wanted = {"edited.bin": files["edited.bin"] + "b\n", "there.bin": files["moved.bin"], "new.bin": "new\0"}
    assert {path.name: path.read_text() for path in top.glob("*.bin") if path.name != "fetched.bin"} == wanted
    assert sh(top, "git add -A; git show :new.bin").startswith("version https://git-lfs")


def test_a_moved_file_is_a_rename(new_box, tmp_path):
    text = "".join(f"line {number}\n" for number in range(100))
    box = new_box(repository(tmp_path, {"old": text}))
    output(box, "mv old new; echo more >>new")
    diff = box.diff()
    assert (diff.removed, diff.added, diff.renamed) == (["old"], ["new"], {"old": "new"})
    assert "rename from old\nrename to new\n" in diff.patch() and "line 50" not in diff.patch()
    assert "old → new" in diff._repr_html_() and "line 50" not in diff._repr_html_()


@pytest.mark.usefixtures("stand_in")  # built before HOME changes, which holds Go's caches
@pytest.mark.parametrize("isolation", ["process", "microvm"])
def test_a_worktree_travels_both_ways(new_box, tmp_path, request, isolation):
    top = repository(tmp_path, FILES, "worktree")
    link = (top / ".git").read_text()
    with microvms.using("stand-in", request) if isolation == "microvm" else pytest.MonkeyPatch.context():
        whole, part = new_box(top, isolation=isolation), new_box(top / "app", isolation=isolation)
        output(part, EDITS)
        assert paths(part.diff()) == ["kept.log", "main.py"] and "+++ b/app/main.py" in part.diff().patch()
        whole.files.upload(top, ".")
        assert output(whole, f"cd app; {EDITS}; git status --short") == " M kept.log\n M main.py\n"
        whole.files.download(".", top)
    assert (top / ".git").read_text() == link and sh(top, "git status --short") == " M app/kept.log\n M app/main.py\n"


def test_an_image_needs_no_git(new_box, tmp_path):
    top = repository(tmp_path, FILES, "split index")
    in_image = {f"repo/{path.relative_to(top)}": Entry(path.read_bytes()) for path in top.rglob("*") if path.is_file()}
    image = Built(base("debian.tar"), in_image, workdir="/repo/app").docker_archive(tmp_path / "image.tar")
    for workspace in (None, top / "app"):
        box = new_box(workspace, image=image)
        output(box, f"set -e; if command -v git; then exit 1; fi; {EDITS}")
        assert paths(box.diff()) == ["kept.log", "main.py"] and "+++ b/app/main.py" in box.diff().patch()
