"""Makes git repositories of each layout, for a user whose settings are the test's own."""

import os
import subprocess

IDENTITY = "[user]\nname = A\nemail = a@example.com\n[protocol]\nallow = never\n[protocol.file]\nallow = always\n"

# Each script starts beside "main", a repository with one commit, and ends in the working tree that it has made.
LAYOUTS = {
    "plain": "cd main",
    "split index": "cd main; git update-index --split-index",
    "index of version 4": "cd main; git update-index --index-version 4",
    "sha256": "cd main; rm -rf .git; git init -q --object-format=sha256; git add -f .; git commit -qm first",
    "worktree": "git -C main worktree add -q ../tree; cd tree",
    "worktree of a bare clone": "git clone -qs --bare main bare; git -C bare worktree add -q ../tree; cd tree",
    "submodule": "git init -q outer; cd outer; git submodule add -q ../main inner; cd inner",
    "separate git directory": "cd main; git init -q --separate-git-dir ../apart",
}


def become_new_user(home, monkeypatch):
    home.mkdir()
    (home / ".gitconfig").write_text(IDENTITY)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(home.parent.parent))
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return home


def sh(directory, script, given=""):
    done = subprocess.run(["sh", "-ec", script], cwd=directory, input=given.encode(), capture_output=True)
    assert done.returncode == 0, (script, done.stderr.decode(errors="replace"), given)
    return os.fsdecode(done.stdout)


def populate(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(data))
    return root


def repository(directory, files, layout="plain"):
    """Gives the top of a working tree in which all the files are tracked."""
    populate(directory / "main", files)
    first = "(cd main; git init -q --template=; git add -f .; git commit -qm first)"
    return directory / sh(directory, f"{first}; ({LAYOUTS[layout]}; pwd) | tail -n 1").strip()
