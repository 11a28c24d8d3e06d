"""`workdir=`: where the workspace is inside."""

import pytest

from images import Built, Entry, small_root
from support import execute, output, value


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    files = {
        "testbed/old.py": "OLD = 1\n",
        "opt/project": Entry(symlink="/testbed"),
        "opt/root": Entry(symlink="/"),
        "srv/": Entry(mode=0o750),
    }
    return Built(small_root("/bin/sh", "/bin/cat", "/usr/bin/stat"), files).oci_archive(
        tmp_path_factory.mktemp("workdir") / "image.tar"
    )


@pytest.mark.parametrize("workdir", ["/testbed", "/home/agent/a b/", "/usr/src/app", "/var/run/app"])
def test_everything_follows_the_workdir(new_box, workspace, other_store, tmp_path, workdir):
    box = new_box(workspace, workdir=workdir)
    real = workdir.rstrip("/").removeprefix("/var")
    assert output(box, "pwd -P; cat README; test ! -e /workspace") == f"{real}\nhello\n"
    assert value(box, "import os; os.getcwd()") == real
    execute(box, "log = open('log', 'w'); print('one', file=log, flush=True)")
    box.files.write("new", "")
    checkpoint = box.checkpoint()
    assert box.files.exists(f"{workdir}/new") and box.diff().added == ["log", "new"]
    checkpoint.save(tmp_path / "archive")
    [loaded] = other_store.load(tmp_path / "archive").fork()
    execute(loaded, "print('two', file=log, flush=True)")
    assert loaded.shell("pwd -P; cat log").stdout == f"{real}\none\ntwo\n" and loaded.diff().added == ["log", "new"]


def test_the_workdir_goes_with_the_checkpoint(new_box, workspace):
    box, other = new_box(workspace), new_box(workdir="/app")
    output(other, "echo > made")
    checkpoint = other.checkpoint()
    with pytest.raises(ValueError, match="/app"):
        box.diff(checkpoint)
    for processes in (True, False):
        box.rollback(checkpoint, processes=processes)
        assert output(box, "pwd; ls") == "/app\nmade\n" and box.diff().added == ["made"]


@pytest.mark.parametrize("workdir", ["/testbed", "/opt/project"])
def test_on_an_image_a_workspace_replaces_what_is_there(new_box, image, workspace, workdir):
    bare, given = new_box(image=image, workdir=workdir), new_box(workspace, image=image, workdir=workdir)
    assert output(bare, "pwd -P; echo *") == "/testbed\nold.py\n"
    assert output(given, "pwd -P; echo *") == "/testbed\nREADME src\n"
    for box in (bare, given):
        output(box, "echo new > old.py")
    with bare.fork()[0] as fork:
        assert fork.diff().changed == given.diff().added == ["old.py"]


def test_the_directories_above_it_stay_as_the_image_has_them(new_box, image, workspace):
    box = new_box(workspace, image=image, workdir="/srv/a/b")
    assert output(box, "stat -c %a /srv; cat README") == "750\nhello\n"


def test_an_editable_install_leads_to_the_workdir(environment, workspace, start_in):
    (environment.packages / "__editable__.answer.pth").write_text(f"{workspace}/src\n")
    source = f"print(ask(deltabox.Sandbox({str(workspace)!r}, workdir='/testbed'), 'import answer; answer.__file__'))"
    assert "/testbed/src/answer.py" in start_in(environment.python, source).finish()


@pytest.mark.parametrize(
    ("workdir", "cause"),
    [
        ("testbed", "not an absolute path"),
        ("", "empty"),
        ("/", "root"),
        ("/tmp/..", "root"),
        ("/proc/x", "kernel's"),
        ("/dev/shm", "kernel's"),
        ("/etc", "settings"),
        ("/etc/passwd", "/etc/passwd is a file"),
        ("/usr/bin/env/x", "is a file"),
        ("/usr/lib", "host's programs"),
        ("/" + "x" * 300, "too long"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_workdir_is_refused(new_box, workspace, workdir, cause):
    with pytest.raises(ValueError, match=f"workdir.*{cause}"):
        new_box(workspace, workdir=workdir)


@pytest.mark.parametrize(("workdir", "cause"), [("/testbed/old.py", "is a file"), ("/opt/root", "root")])
def test_a_bad_workdir_is_refused_on_an_image(new_box, image, workdir, cause):
    with pytest.raises(ValueError, match=f"workdir.*{cause}"):
        new_box(image=image, workdir=workdir)
