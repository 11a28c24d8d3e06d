"""A stored checkpoint goes on after the host has replaced, rewritten or removed the files that its processes use.

Each test upgrades /usr in a mount namespace of its own, where a directory of the test's lies over one of the host's.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import deltabox
from skips import by_design
from stored import IMPORTS, allocated, data
from support import execute, in_own_namespaces, require_criu

RELEASED = os.environ.get("DELTABOX_RELEASED", "")
PACKAGE = "/usr/src"  # any directory of /usr that nothing needs

PROGRAM = r"""
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
static const char version[8192] = {[5000] = VERSION};
int library(void) { return *(volatile const char *)&version[5000]; }
int main(void) {
    int (*other)(void) = dlsym(dlopen(PACKAGE "/library.so", RTLD_NOW), "library");
    int open_file = open(PACKAGE "/open", O_RDONLY), mapped_file = open(PACKAGE "/mapped", O_RDONLY);
    char *shared = mmap(0, 1, PROT_READ, MAP_SHARED, mapped_file, 0), byte;
    close(mapped_file);
    read(open_file, &byte, 1);
    do {
        pread(open_file, &byte, 1, lseek(open_file, 0, SEEK_CUR));
        dprintf(1, "%d %d %c %c\n", library(), other(), byte, *shared);
    } while (read(0, &byte, 1) == 1);
}
"""

HOST = f"""
import pathlib, shutil
from support import execute, output, value

PACKAGE, NEW = pathlib.Path("{PACKAGE}"), pathlib.Path(os.environ["NEW"])
store = deltabox.Store(spares=False)

def start():
    box = deltabox.Sandbox(store=store, engine=os.environ["ENGINE"])
    execute(box, '''
        import subprocess
        child = subprocess.Popen("{PACKAGE}/program", stdin=-1, stdout=-1, bufsize=0, cwd="{PACKAGE}/directory")
        child.stdout.readline()
        def ask():
            child.stdin.write(b"?")
            return child.stdout.readline().decode()
        def names():
            maps = [line.split(None, 5) for line in open(f"/proc/{{child.pid}}/maps")]
            return os.readlink(f"/proc/{{child.pid}}/exe"), [m[5] for m in maps if m[1].endswith("p") and m[5:]]
        import os
    ''')
    return box

def upgrade(how):
    for new in NEW.iterdir():
        if how != "rewrite":
            (PACKAGE / new.name).unlink()
        if how != "remove":
            shutil.copy(new, PACKAGE)
    if how == "remove" and os.environ["ENGINE"] == "fork":
        (PACKAGE / "directory").rmdir()

def check(checkpoint, names=None):
    with checkpoint.fork()[0] as fork:
        assert value(fork, "ask()") == "1 1 1 1\\n"
        assert names is None or os.environ["ENGINE"] == "criu" or (now := value(fork, "names()")) == names, (now, names)
        later = fork.checkpoint()
        fork.rollback(later)
        assert value(fork, "ask()") == "1 1 1 1\\n"
    return later
"""


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    root = tmp_path_factory.mktemp("versions")
    for version in "12":
        (root / version).mkdir()
        gcc = ["gcc", "-w", f"-DVERSION={version}", f'-DPACKAGE="{PACKAGE}"', "-xc", "-"]
        for options in (["-o", "program"], ["-shared", "-fPIC", "-o", "library.so"]):
            subprocess.run([*gcc, *options], input=PROGRAM, text=True, cwd=root / version, check=True)
        (root / version / "open").write_text("-" + version)
        (root / version / "mapped").write_text(version)
    return root


@pytest.fixture(params=["fork", "criu"])
def engine(request):
    if request.param == "criu":
        require_criu()
    return request.param


@pytest.fixture
def on_host(run_host, versions, tmp_path):
    """Runs a program on a host that has the package. All such programs have one store."""
    installed = shutil.copytree(versions / "1", tmp_path / "installed")
    (installed / "directory").mkdir()

    def run(source, engine="fork", mounts=(), **variables):
        setup = " && ".join(f"mount --bind {what} {where}" for what, where in [(installed, PACKAGE), *mounts])
        before = in_own_namespaces(setup)
        if os.geteuid() == 0:  # real root, for CRIU
            before = ["unshare", "--mount", "--propagation", "private", "sh", "-c", f'{setup} && exec "$@"', "sh"]
        env = {
            "NEW": str(versions / "2"),
            "ENGINE": engine,
            "DELTABOX_TRUST_CRIU_ARCHIVES": "1",
            **IMPORTS,
            **variables,
        }
        return run_host(
            HOST + source, before=before, env={**env, "DELTABOX_HOME": str(tmp_path / "store")}, cwd=tmp_path
        )

    return run


@pytest.mark.parametrize("how", ["replace", "rewrite", "remove"])
def test_stored_checkpoints_outlive_an_upgrade(on_host, engine, how):
    names = on_host(
        f"""
with start() as box:
    names = value(box, "names()")
    evicted, persisted, warm = [(execute(box, "os.getpid()"), box.checkpoint(name))[1] for name in "epw"]
evicted.evict()
persisted.persist()
upgrade({how!r})
check(evicted, names).save("descendant")
check(persisted)
evicted.save("archive")
if {how!r} != "rewrite":
    check(warm)
    warm.persist()
print(names)
""",
        engine,
    )
    on_host(
        f"""
check(store.get("p"), {names}).save("later")
if {how!r} != "rewrite":
    check(store.get("w"))
with deltabox.Store("another-store") as another:
    for archive in ("archive", "descendant", "later"):
        check(another.load(archive), {names})
""",
        engine,
    )


def test_an_upgrade_under_running_processes(on_host, engine):
    on_host(
        """
with start() as box:
    upgrade("replace")
    box.files.write("changed", "")
    box.checkpoint("after").persist()
    assert value(box, "ask()") == "1 1 1 1\\n"
check(store.get("after"))
""",
        engine,
    )
    on_host("check(store.get('after'))", engine)


REFUSED = """
def refused(checkpoint, name="library.so"):
    try:
        checkpoint.fork()
    except deltabox.HostUnsupported as error:
        assert f"{PACKAGE}/{name}" in str(error) and "processes=False" in str(error), error
        print(output(checkpoint.fork(processes=False)[0], "cat work"))
"""


def test_a_file_that_is_rewritten_before_it_is_stored_is_named(on_host):
    printed = on_host(f"""{REFUSED}
with start() as box:
    box.files.write("work", "kept")
    checkpoint = box.checkpoint("lost")
shutil.copy(NEW / "library.so", PACKAGE)
refused(checkpoint)
checkpoint.persist()
checkpoint.evict()
refused(checkpoint)
""")
    assert printed + on_host(f"{REFUSED}refused(store.get('lost'))") == "kept\n" * 3


@pytest.mark.skipif(not RELEASED, reason=by_design("it needs the earlier release that `make test-released` builds"))
def test_the_released_version_kept_no_files_but_a_descendant_does(on_host):
    source = "box = start(); box.files.write('work', 'kept'); box.checkpoint('old').persist()"
    on_host(source, PYTHONPATH=os.pathsep.join([f"{RELEASED}/python", f"{RELEASED}/python/tests"]))
    printed = on_host(f"""{REFUSED}
check(store.get("old")).save("archive")
upgrade("replace")
with deltabox.Store("another-store") as another:
    check(another.load("archive"))
""")
    assert printed + on_host(f"{REFUSED}refused(store.get('old'), 'program')") == "kept\n"


def test_the_c_library_its_loader_and_the_shell(on_host, tmp_path):
    ask = "echo $word; readlink /proc/$$/exe; awk '/ ...p .* [[/]/{print $6}' /proc/$$/maps"
    used = subprocess.run(["bash", "-c", f"{ask}; true"], capture_output=True, text=True, check=True).stdout.split()
    copies = {path: Path(shutil.copy(path, tmp_path)) for path in used if re.search(r"/(bash|libc\.so|ld-)", path)}
    assert len(copies) == 3
    mounts = [(copy, path) for path, copy in copies.items()]
    source = f"box = start(); print(box.shell('word=kept; ' + {ask!r}).stdout); box.checkpoint('shell').persist()"
    before = on_host(source, mounts=mounts)
    for copy in copies.values():
        copy.write_bytes(Path("/bin/false" if copy.name == "bash" else copy).read_bytes() + b"upgraded")
    assert on_host(f"print(store.get('shell').fork()[0].shell({ask!r}).stdout)", mounts=mounts) == before


def test_each_file_is_stored_once_and_freed_with_its_last_checkpoint(tmp_path):
    sizes = []
    for name in ("first", "second"):
        with deltabox.Store(tmp_path / "store") as store, deltabox.Sandbox(store=store) as box:
            execute(box, "pass")
            box.checkpoint(name).persist()
        sizes.append({hint.name: hint.read_bytes() for hint in (data(store) / "contents").glob("?" * 64)})
    assert sizes[0] == sizes[1] and len(sizes[0]) > 3
    with deltabox.Store(tmp_path / "store") as store:
        store.get("first").release()
        store.gc()
        with store.get("second").fork()[0] as box:
            execute(box, "pass")
        store.get("second").release()
    with deltabox.Store(tmp_path / "store") as store:
        store.gc()
        assert not list((data(store) / "contents").iterdir()) and allocated(data(store)) < 64 << 10


def test_a_file_is_read_for_the_first_checkpoint_only(on_host):
    printed = on_host("""
from support import descendants

def read():
    return int(open(f"/proc/{helper}/io").read().split()[1]) >> 20

(PACKAGE / "large").write_bytes(os.urandom(1 << 20) * 64)
with start() as box:
    store.settle()
    helper = max((pid for pid, _ in descendants(os.getpid())), key=lambda pid: len(os.listdir(f"/proc/{pid}/task")))
    execute(box, f"import mmap; large = mmap.mmap(os.open('{PACKAGE}/large', os.O_RDONLY), 0, mmap.MAP_PRIVATE)")
    for turn in range(3):
        before = read()
        execute(box, f"turn = {turn}")
        box.checkpoint().persist()
        print(read() - before >= 64)
""")
    assert printed.split() == ["True", "False", "False"]
