"""Sandboxes on container images, which are built on a Debian root from debootstrap. `make base` makes that."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import mpmath
import pytest

import deltabox
from bases import base
from images import Built, Entry, digest, registry, small_root
from support import PATIENCE, execute, output, require_criu, value
from web import republish

GLIBC = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1", "libutil.so.1"]
OWN_FILES = {
    "testbed/": Entry(uid=1234, gid=1234),
    "testbed/module.py": Entry("VALUE = 1\n", uid=1234, gid=1234),
    "testbed/.gitignore": "*.log\n",
    "opt/project": Entry(symlink="/testbed"),
    "workspace/of-the-image": "",
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/:/bin/false\nagent:x:1234:1234::/home/agent:/bin/sh\n",
    "etc/group": "root:x:0:\nadm:x:4:agent\nnogroup:x:65534:\nagent:x:1234:\n",
}


@pytest.fixture(scope="module")
def built():
    env = {"PATH": "/opt/bin:/usr/sbin:/usr/bin", "FLAVOUR": "plain", "COLOUR": "red"}
    return Built(base("debian.tar"), OWN_FILES, env=env, workdir="/opt/project")


@pytest.fixture(scope="module")
def debian(built, shared_store):
    """A reference, which the store has pulled from a registry that has since gone."""
    with registry() as server:
        reference = server.push("debian:test", built)
        deltabox.Sandbox(image=reference, store=shared_store).close()
    yield reference
    shared_store.settle()
    shared_store.remove_image(reference)


@pytest.fixture
def many_ids(new_box):
    many = output(new_box(), "wc -l < /proc/self/uid_map") != "1\n"
    assert many or not os.environ.get("DELTABOX_TEST_SUBORDINATE")
    return many


def test_from_an_image_to_a_patch(debian, new_box, server, tmp_path):
    project = tmp_path / "project"
    shutil.copytree(Path(mpmath.__file__).parent, project / "mpmath", ignore=shutil.ignore_patterns("__pycache__"))
    source = project / "mpmath/libmp/libintmath.py"
    right = source.read_text()
    source.write_text(right.replace("a, b = b, a % b", "a, b = b, a % b // 2"))
    (project / ".gitignore").write_text("__pycache__/\n")
    subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    index = {republish(server, name) for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments")}.pop()
    tests = "python3 -m pytest -q mpmath/tests/test_basic_ops.py test_gcd.py"

    box = new_box(project, image=debian, network=[server.address], memory="1G", disk="200M")
    assert "Debian" in box.files.read("/etc/os-release")
    bare = box.checkpoint()
    output(box, f"pip install --break-system-packages {index} pytest")
    box.files.write("test_gcd.py", "from mpmath.libmp import gcd\ndef test_gcd(): assert gcd(1071, 462) == 21\n")
    assert "1 failed" in box.run(tests).stdout
    box.files.write(source.relative_to(project), right)
    assert re.search(r"\d\d passed", output(box, tests))
    diff = box.diff()
    box.rollback(bare)
    assert "No module named pytest" in box.run(tests).stderr

    assert (diff.added, diff.changed) == (["test_gcd.py"], ["mpmath/libmp/libintmath.py"])
    subprocess.run(["git", "apply"], input=diff.patch().encode(), cwd=project, check=True)
    assert source.read_text() == right


@pytest.mark.parametrize("engine", ["fork", "criu"])
def test_the_images_environment_and_directory_are_honoured(debian, new_box, engine):
    if engine == "criu":
        require_criu()
    box = new_box(image=debian, env={"COLOUR": "blue"}, engine=engine)
    assert (
        output(box, "echo $PATH $FLAVOUR $COLOUR $HOME; pwd")
        == "/opt/bin:/usr/sbin:/usr/bin plain blue /root\n/testbed\n"
    )
    assert value(box, "import module, sys; module.VALUE, sys.executable") == (1, "/usr/bin/python3")
    assert output(box, "getent hosts deltabox; stat -c %a /tmp /dev/shm").split()[-2:] == ["1777", "1777"]
    box.files.write("module.py", "VALUE = 2\n")
    box.shell("cd /etc; rm -r /testbed/__pycache__; touch /testbed/ignored.log")
    with box.fork()[0] as fork:
        assert (fork.shell("pwd").stdout, value(fork, "module.VALUE")) == ("/etc\n", 1)
        assert (fork.diff().added, fork.diff().changed) == ([], ["module.py"])
    assert new_box(image=debian).files.read("module.py") == "VALUE = 1\n"


def test_a_workspace_takes_the_place_of_the_images(debian, new_box, workspace):
    box = new_box(workspace, image=debian)
    assert output(box, "pwd; ls") == "/workspace\nREADME\nsrc\n"
    with pytest.raises(ValueError, match="/testbed"):
        box.diff(new_box(image=debian).checkpoint())


def test_another_user(debian, new_box, workspace, many_ids):
    with pytest.raises(ValueError, match="stranger"):
        new_box(image=debian, user="stranger")
    box = new_box(workspace, image=debian, user="agent")
    execute(box, "import os")
    box.files.write("new/file", "")
    box.files.upload(workspace, "uploaded")
    for _ in range(2):
        assert output(box, "echo $(id -u) $(id -G) $HOME > /dev/stdout") == "1234 1234 4 /home/agent\n"
        assert output(box, "find . /testbed/module.py ! -user agent") == ""
        assert box.run("touch /etc/new").ok != many_ids, "only real ids keep users apart"
        assert value(box, "open('/dev/stdout', 'w').close(); os.getuid(), os.stat('/proc/self').st_uid") == (1234, 1234)
        box.rollback(box.checkpoint())


def test_the_images_own_user_is_the_default(new_box, tmp_path):
    image = Built(small_root("/bin/sh", "/usr/bin/id"), user="77:88").oci_archive(tmp_path / "image.tar")
    assert output(new_box(image=image, user="root"), "id -u") == "0\n"
    assert output(new_box(image=image), "id -u; id -g; echo > writable") == "77\n88\n"


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="dpkg-deb builds the package")
def test_apt_installs_through_the_proxy_and_a_rollback_undoes_it(debian, new_box, server, tmp_path):
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: DeltaBox\nDescription: a test\n"
    script = "#!/bin/sh -e\nuseradd --system --user-group tiny\ninstall -d -o tiny -g adm /var/lib/tiny\n"
    for name, text in {"DEBIAN/control": control, "DEBIAN/postinst": script, "usr/bin/tiny": "#!/bin/echo\n"}.items():
        (tmp_path / "tiny" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tiny" / name).write_text(text)
        (tmp_path / "tiny" / name).chmod(0o755)
    subprocess.run(["dpkg-deb", "--root-owner-group", "--build", tmp_path / "tiny"], check=True, capture_output=True)
    package = (tmp_path / "tiny.deb").read_bytes()
    listing = f"{control}Filename: tiny.deb\nSize: {len(package)}\nSHA256: {digest(package)[7:]}\n"
    server.files.update({"/./Packages": listing.encode(), "/tiny.deb": package})

    box = new_box(image=debian, network=[server.address])
    box.files.write("/etc/apt/sources.list", f"deb [trusted=yes] http://{server.address}/ ./\n")
    before = box.checkpoint()
    output(box, "apt-get update && apt-get install --yes tiny")
    box.rollback(box.checkpoint())
    assert output(box, "tiny; stat -c %U:%G /var/lib/tiny").split() == ["/usr/bin/tiny", "tiny:adm"]
    box.rollback(before)
    assert not box.run("tiny || id tiny || dpkg --status tiny").ok


def test_run_needs_only_a_shell(new_box, tmp_path):
    box = new_box(image=Built(small_root("/bin/sh")).docker_archive(tmp_path / "image.tar"))
    assert (
        output(box, "echo text > /tmp/file; echo $PWD /*")
        == f"/workspace {' '.join('/' + name for name in box.files.list('/'))}\n"
    )
    waiting = box.start("read line; echo $line")
    box.rollback(box.checkpoint())
    waiting.send("heard\n")
    assert (waiting.read(PATIENCE), box.files.read("/tmp/file")) == ("heard\n", "text\n")
    for call, missing in ((box.run_code, "python3"), (box.shell, "bash")):
        with pytest.raises(deltabox.HostUnsupported, match=missing):
            call("1")


def test_an_images_links_do_not_lead_to_the_host(new_box, tmp_path):
    (tmp_path / "outside").mkdir()
    links = {name: Entry(symlink=str(tmp_path / "outside")) for name in ("etc", "tmp", "dev", "proc", "work")}
    image = Built(small_root("/bin/sh") | links, workdir="/work/below").oci_archive(tmp_path / "image.tar")
    output(new_box(image=image), "echo > here; read name < /etc/hostname; echo > /dev/null")
    assert not list((tmp_path / "outside").iterdir())


def test_run_code_works_with_python_3_6(new_box, tmp_path):
    libc = small_root("/bin/sh", *(f"/lib/x86_64-linux-gnu/{name}" for name in GLIBC))
    image = Built(libc, base("python3.6.tar"), env={"PATH": "/opt/python/bin"}).docker_archive(tmp_path / "image.tar")
    box = new_box(image=image)
    assert value(box, "import random, sys, time; words = ['naïve']; sys.version_info[:2]") == (3, 6)
    assert box.run_code("time.sleep(30)", timeout=0.2).timed_out
    assert "1 / 0" in box.run_code("def f():\n    1 / 0\nf()").error.traceback
    rich = box.run_code("class Rich:\n    def _repr_html_(self): return '<b>é</b>'\nprint('é'); Rich()")
    assert (rich.stdout, rich.results[0].html) == ("é\n", "<b>é</b>")
    one, other = box.fork(2)
    with one, other:
        assert value(one, "words") == ["naïve"]
        assert value(one, "random.random()") != value(other, "random.random()")


def test_a_stored_checkpoint_names_its_image_and_keeps_it(own_store, other_store, tmp_path):
    image = Built(small_root("/bin/sh", "/bin/sleep"), {"app/file": "old\n"}, workdir="/app")
    archive = image.oci_archive(tmp_path / "image.tar")
    with deltabox.Sandbox(image=archive, store=own_store) as box:
        box.start("exec /bin/sleep 100")
        box.files.write("file", "new\n")
        with pytest.raises(deltabox.Conflict):
            own_store.remove_image(image.id)
        checkpoint = box.checkpoint("kept")
    checkpoint.persist()
    checkpoint.save(tmp_path / "saved")
    own_store.close()
    with deltabox.Store(own_store.path) as again, pytest.raises(deltabox.Conflict, match=checkpoint.id):
        again.remove_image(image.id)

    with pytest.raises(deltabox.HostUnsupported, match=image.id):
        other_store.load(tmp_path / "saved")
    deltabox.pull(image.docker_archive(tmp_path / "other.tar"), store=other_store)
    with deltabox.Store(own_store.path) as again:
        for source in (other_store.load(tmp_path / "saved"), again.get("kept")):
            [fork] = source.fork()
            assert (fork.diff().changed, output(fork, "read x < file; echo $x")) == (["file"], "new\n")
            assert len(fork.processes()) == 1
