"""What a sandbox sees of the host, and what the host sees of it. Only the tests' own files and servers are used."""

import contextlib
import errno
import os
import re
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from skips import needs_root
from support import descendants, execute, host_import_path, output, runs, tree, value, wait_until


def test_the_host_workspace_is_never_written(box, workspace):
    before = tree(workspace)
    output(box, "test $PWD = /workspace && echo more >> README && chmod 700 . && rm -r src && touch new")
    box.rollback(box.checkpoint())
    box.close()
    assert tree(workspace) == before


def test_later_host_edits_do_not_leak_in(box, workspace, new_box):
    start = box.checkpoint()
    with (workspace / "README").open("r+") as file:
        file.write("HELLO")
    (workspace / "src" / "answer.py").unlink()
    (workspace / "late").touch()
    for _ in range(2):
        assert output(box, "cat README src/answer.py; ls") == "hello\nANSWER = 42\nREADME\nsrc\n"
        box.rollback(start)
    assert output(new_box(workspace), "cat README; ls src") == "HELLO\n"


def test_no_host_environment_home_or_working_directory(run_host, tmp_path):
    for directory in ("home", "project"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "private").touch()
    source = """
        box = deltabox.Sandbox()
        box.run_code("1")
        print(box.run("env; cat /proc/*/environ").stdout.count("host-only-value"))
        for path in (os.path.expanduser("~/private"), os.path.abspath("private"), os.environ["DELTABOX_HOME"]):
            print(box.files.exists(path))
    """
    env = {"HOME": str(tmp_path / "home"), "PRIVATE": "host-only-value"}
    assert run_host(source, env=env, cwd=tmp_path / "project").split() == ["0", "False", "False", "False"]


def test_a_project_that_is_its_own_virtual_environment_stays_hidden(run_host, tmp_path):
    project = tmp_path / "project"
    venv.create(project, symlinks=True)
    (project / "private").touch()
    (next(project.glob("lib/*/site-packages")) / "installed.py").write_text("WORD = 'found'")
    source = """
        box = deltabox.Sandbox()
        print(box.run_code("import installed; installed.WORD").text, box.files.exists(os.path.abspath("private")))
    """
    printed = run_host(source, python=project / "bin/python", cwd=project, env={"PYTHONPATH": host_import_path()})
    assert printed == "'found' False\n"


def test_a_python_that_was_started_from_a_sibling_directory(run_host, tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    (tmp_path / "project").mkdir()
    options = {"python": "../environment/bin/python", "cwd": tmp_path / "project"}
    source = "print(deltabox.Sandbox().run_code('import sys; print(sys.prefix)').stdout.strip())"
    assert run_host(source, env={"PYTHONPATH": host_import_path()}, **options) == f"{tmp_path}/environment\n"


def test_packages_installed_with_user_are_seen(run_host, tmp_path):
    python, env = os.path.realpath(sys.executable), {"HOME": str(tmp_path / "home"), "PYTHONPATH": host_import_path()}
    user_site = Path(
        subprocess.run([python, "-m", "site", "--user-site"], env=env, capture_output=True, text=True).stdout.strip()
    )
    user_site.mkdir(parents=True)
    (user_site / "installed.py").write_text("WORD = 'found'")
    (tmp_path / "home/.local/private").touch()
    source = """
        box = deltabox.Sandbox()
        print(box.run_code("import installed; installed.WORD").text)
        print(box.files.exists(os.path.expanduser("~/.local/private")))
    """
    assert run_host(source, python=python, env=env) == "'found'\nFalse\n"


def test_links_do_not_lead_to_the_host(box, tmp_path):
    private = tmp_path / "private"
    private.write_text("host")
    output(box, 'ln -s "$TARGET" absolute; ln -s "../../..$TARGET" relative', env={"TARGET": str(private)})
    for path in ("absolute", "relative", private, f"../../..{private}"):
        with pytest.raises(FileNotFoundError):
            box.files.read(path)
    box.files.write(private, "sandbox")
    assert (box.files.read("absolute"), private.read_text()) == ("sandbox", "host")


def test_writes_to_the_calling_python_stay_inside(run_host, tmp_path):
    prefix = tmp_path / "environment"
    venv.create(prefix, symlinks=True)
    before = tree(prefix)
    source = """
        box = deltabox.Sandbox()
        start = box.checkpoint()
        box.run('touch "$PREFIX/new"; echo >> "$PREFIX/pyvenv.cfg"', env={"PREFIX": sys.prefix})
        box.rollback(start)
        print(box.files.exists(sys.prefix + "/pyvenv.cfg"), box.files.exists(sys.prefix + "/new"))
    """
    assert run_host(source, python=prefix / "bin/python", env={"PYTHONPATH": host_import_path()}) == "True False\n"
    assert tree(prefix) == before


def test_every_namespace_is_its_own(box):
    kinds = ["user", "pid", "mnt", "ipc", "uts", "net"]
    links = f"[os.readlink('/proc/self/ns/' + kind) for kind in {kinds}]"
    outside = [os.readlink(f"/proc/self/ns/{kind}") for kind in kinds]
    execute(box, "import os")
    with box.fork()[0] as fork:
        inside, in_fork = value(box, links), value(fork, links)
    assert set(inside + in_fork).isdisjoint(outside)
    assert {link.partition(":")[0] for link in set(inside) & set(in_fork)} <= {"user"}


def test_loopback_is_private(box):
    with socket.create_server(("127.0.0.1", 0)) as on_host:
        address = on_host.getsockname()
        assert value(box, f"import socket; socket.socket().connect_ex({address})") == errno.ECONNREFUSED
        assert value(box, f"server = socket.create_server({address}); socket.socket().connect_ex({address})") == 0
    assert output(box, "ls /proc/sys/net/ipv4/conf").split().count("lo") == 1
    assert output(box, "tail -n +2 /proc/net/route") == ""


# The arguments ask for nothing: without the filter each call would give another errno, or an unused socket.
SHUT_CALLS = {
    "vsock": (41, int(socket.AF_VSOCK), int(socket.SOCK_STREAM)),
    "add_key": (248, 0, 0),
    "request_key": (249, 0, 0),
    "keyctl": (250, -1, 0),
    "bpf": (321, -1, 0),
}


def test_what_namespaces_do_not_confine_is_shut(box):
    execute(
        box,
        """
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)
        def attempt(*arguments):
            return ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, arguments + (0, 0, 0))) < 0 else 0
        """,
    )
    for each in (box, *box.fork()):
        for name, arguments in SHUT_CALLS.items():
            assert value(each, f"attempt{arguments}") in (errno.EPERM, errno.ENOSYS, errno.EAFNOSUPPORT), name


def test_the_workload_holds_no_dangerous_capability(box):
    sys_ptrace, sys_admin, checkpoint_restore = 1 << 19, 1 << 21, 1 << 40
    execute(box, "1")
    for each in (box, *box.fork()):
        for status in (value(each, "open('/proc/self/status').read()"), output(each, "cat /proc/self/status")):
            fields = dict(line.split(":", 1) for line in status.splitlines())
            assert int(fields["CapPrm"], 16) & (sys_ptrace | sys_admin | checkpoint_restore) == 0


def host_users(box):
    """The uids that the host sees on a sandbox's processes."""
    sleeper = box.start("exec sleep 4711")
    wait_until(lambda: runs(box, "sleep 4711"))
    directories = [Path("/proc", str(pid)) for pid, _ in descendants(os.getpid())]
    found = set()
    for directory in directories:
        with contextlib.suppress(OSError):
            if (directory / "cmdline").read_bytes() == b"sleep\x004711\x00":
                found |= set(re.search(r"Uid:(.*)", (directory / "status").read_text())[1].split())
    sleeper.kill()
    sleeper.wait()
    return found


@needs_root("only root could give a sandbox the host's root")
def test_a_sandboxs_root_is_not_the_hosts_and_cannot_become_it(box):
    with box.fork()[0] as fork:
        for each in (box, fork):
            [user] = host_users(each)
            assert (output(each, "id -u"), user != "0") == ("0\n", True)
            execute(each, "import os; root = os.stat('/usr').st_uid")
            for call in ("setuid(root)", "setreuid(-1, root)", "setresuid(-1, -1, root)", "setresgid(0, root, 0)"):
                assert "Invalid argument" in each.run_code(f"os.{call}").error.value


def test_what_is_handed_to_the_host_belongs_to_the_caller(box, tmp_path):
    output(box, "ln -s README src/link")
    box.files.download(".", tmp_path / "new" / "copy")
    box.checkpoint().save(tmp_path / "new" / "saved")
    made = [tmp_path / "new", *(tmp_path / "new").rglob("*")]
    assert len(made) == 7
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in made} == {(os.geteuid(), os.getegid())}
