"""A sandbox keeps the Python and packages that it began with, whatever becomes of the host's."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import deltabox
from environments import Environment, disk_use, write
from scarce import as_a_user_apart
from skips import by_design
from support import in_own_namespaces, output, value

BOTH = "import pkg.lazy; pkg.V, pkg.lazy.V"
CHANGES = {
    "an upgrade": lambda environment: environment.install(2),
    "an edit in place": lambda environment: write(
        environment.packages, {"pkg/__init__.py": "V = 2\n", "pkg/lazy.py": "V = 2\n"}
    ),
    "a move": lambda environment: environment.prefix.rename(environment.prefix.with_name("moved")),
    "a removal": lambda environment: shutil.rmtree(environment.prefix),
}
PERSIST = """
    box = deltabox.Sandbox()
    ask(box, "import pkg")
    box.run(f"echo mine > note; echo mine > {sys.prefix}/lib/note")
    box.checkpoint("kept").persist()
"""


@pytest.fixture
def environment(environment):
    environment.install(1)
    return environment


@pytest.mark.parametrize("change", CHANGES)
def test_every_way_back_has_the_old_packages_after(start_in, environment, change):
    source = f"""
    start, cold = box.checkpoint(), box.checkpoint()
    tell("ready")
    print(ask(box, {BOTH!r}))
    box.rollback(start)
    cold.evict()
    print(*(ask(one, {BOTH!r}) for one in (box, *start.fork(), *cold.fork())))
    if os.path.exists(sys.prefix):
        print(ask(deltabox.Sandbox(), {BOTH!r}))
    """
    host = start_in(environment.python, PERSIST + source)
    assert host.line() == "ready"
    CHANGES[change](environment)
    new = "(2, 2)\n" if environment.prefix.exists() else ""
    assert host.finish() == "(1, 1)\n(1, 1) (1, 1) (1, 1)\n" + new

    with deltabox.Store(host.store.rename(host.store.with_name("renamed"))) as later:
        later.gc()
        [fork] = later.get("kept").fork()
        assert value(fork, BOTH) == (1, 1)
        assert output(fork, f"cat {environment.prefix}/lib/note; python -c 'import pkg; print(pkg.V)'") == "mine\n1\n"


def test_until_its_first_call_a_sandbox_gets_what_the_host_only_adds(start_in, environment, workspace):
    source = f"""
        def add(name, text="V = 'added'"):
            with open(f"{environment.packages}/{{name}}.py", "w") as file:
                file.write(text)
        asked, forked, used, rolled_back, late = (deltabox.Sandbox({str(workspace)!r}) for _ in range(5))
        used.run("touch mark")
        rolled_back.rollback(used.checkpoint())
        add("extra")
        os.remove("{workspace}/README")
        for box in (asked, forked.fork()[0], used, rolled_back):
            print(ask(box, "import extra; extra.V"), box.files.exists("README"), box.files.exists("mark"))
        add("pkg/lazy", "V = 2")
        print(ask(late, {BOTH!r}), ask(asked, {BOTH!r}), ask(late, "import extra"))
    """
    assert start_in(environment.python, source).finish().splitlines() == [
        *["'added' True False"] * 2,
        *["ModuleNotFoundError True True"] * 2,
        "(1, 1) (1, 1) ModuleNotFoundError",
    ]


@pytest.fixture
def own_pool(tmp_path):
    """A store that keeps its copies of Python to itself, and the variables that choose it."""
    (pool := tmp_path / "store/deltabox-python").mkdir(parents=True)
    return pool, {"DELTABOX_HOME": str(pool.parent)}


def copies_of(environment, pool):
    return sorted(pool.glob(f"*/tree/{environment.packages.relative_to(environment.prefix)}/pkg"))


def test_equal_files_are_stored_once_and_what_nothing_needs_is_freed(start_in, environment, own_pool, tmp_path):
    pool, env = own_pool
    other, data = Environment(tmp_path / "other"), os.urandom(8 << 20)
    other.install(3)
    for each in (environment, other):
        (each.packages / "big").mkdir()
        (each.packages / "big/data").write_bytes(data)
    start_in(environment.python, PERSIST, env=env).finish()
    first = disk_use(pool)
    environment.install(2)
    for each in (environment, environment, other):
        start_in(each.python, "deltabox.Sandbox()", env=env).finish()
    assert disk_use(pool) - first < 1 << 20
    assert len(copies_of(environment, pool)) == 3

    shutil.rmtree(other.prefix)
    with deltabox.Store(pool.parent) as store:
        store.gc()
        assert len(copies_of(environment, pool)) == 2
        store.get("kept").release()
        store.gc()
    assert [(copy / "lazy.py").read_text() for copy in copies_of(environment, pool)] == ["V = 2\n"]


def test_with_its_copy_lost_a_checkpoint_runs_on_equal_packages_or_gives_its_files(start_in, environment, own_pool):
    pool, env = own_pool
    start_in(environment.python, PERSIST, env=env).finish()

    def reopened():
        for copy in copies_of(environment, pool):
            shutil.rmtree(copy.parents[4])
        return deltabox.Store(pool.parent)

    environment.install(1)
    write(environment.packages, {"another.py": ""})
    with reopened() as store:
        assert value(store.get("kept").fork()[0], BOTH) == (1, 1)
    for change in ("an upgrade", "a removal"):
        CHANGES[change](environment)
        with reopened() as store:
            with pytest.raises(deltabox.HostUnsupported, match=f"{environment.prefix}/.*processes=False"):
                store.get("kept").fork()
            [fork] = store.get("kept").fork(processes=False)
            assert output(fork, f"cat note {environment.prefix}/lib/note") == "mine\nmine\n"
            fork.checkpoint(change).persist()
    with deltabox.Store(pool.parent) as store:
        assert output(store.get("a removal").fork()[0], f"cat {environment.prefix}/lib/note") == "mine\n"


def test_a_copy_of_a_store_keeps_its_packages_once_it_has_been_used(start_in, environment, tmp_path):
    (host := start_in(environment.python, PERSIST)).finish()
    copy = shutil.copytree(host.store, tmp_path / "copy")
    for gone in (host.store, environment.prefix):
        shutil.rmtree(gone)
    for _ in range(2):
        with deltabox.Store(copy) as store:
            assert value(store.get("kept").fork()[0], BOTH) == (1, 1)
        with deltabox.Store(copy) as store:
            store.gc()


@pytest.mark.parametrize("mount", ["-t tmpfs none", "--bind {disk}"], ids=["tmpfs", "a disk"])
@pytest.mark.parametrize("kept_in", ["store", "archive"])
def test_a_collection_spares_what_lies_on_a_mount_that_it_cannot_see(start_in, environment, tmp_path, mount, kept_in):
    disk, point, state = (tmp_path / name for name in ("disk", "point", "state"))
    for directory in (disk, point):
        directory.mkdir()
    (tmp_path / "link").symlink_to(point)
    path, env = str(tmp_path / "link/kept"), {"XDG_STATE_HOME": str(state)}
    store, keep, get = {
        "store": (repr(path), "persist()", "get('kept')"),
        "archive": ("os.environ['DELTABOX_HOME']", f"save({path!r})", f"load({path!r})"),
    }[kept_in]
    source = f"""
        with deltabox.Store({store}) as store:
            box = deltabox.Sandbox(store=store)
            ask(box, "import pkg")
            box.checkpoint("kept").{keep}
        tell("ready")
        with deltabox.Store({store}) as store:
            print(ask(store.{get}.fork()[0], {BOTH!r}))
    """
    before = as_a_user_apart(f"mount {mount.format(disk=disk)} {point}")
    host = start_in(environment.python, source, before=before, env=env)
    assert host.line() == "ready"
    environment.install(2)
    collect = "deltabox.Sandbox().store.gc()"
    start_in(environment.python, collect, before=as_a_user_apart(), env=env).finish()
    assert len(copies_of(environment, state / "deltabox/deltabox-python")) == 2
    assert host.finish() == "(1, 1)\n"


def test_an_evicted_checkpoint_keeps_its_packages_when_the_helper_dies(start_in, environment):
    source = f"""
        box = deltabox.Sandbox()
        ask(box, "import pkg")
        (cold := box.checkpoint()).evict()
        tell("ready")
        deltabox.Sandbox().close()
        lists = [f"/proc/self/task/{{task}}/children" for task in os.listdir("/proc/self/task")]
        [launcher] = (int(pid) for name in lists for pid in open(name).read().split())
        os.kill(launcher, signal.SIGKILL)
        while True:
            try:
                box.run("true")
            except deltabox.DeltaBoxError:
                break
        deltabox.Sandbox().store.gc()
        print(ask(cold.fork()[0], {BOTH!r}))
    """
    host = start_in(environment.python, "import logging; logging.disable()\n" + textwrap.dedent(source))
    assert host.line() == "ready"
    environment.install(2)
    assert host.finish() == "(1, 1)\n"


def test_an_archive_names_its_packages_and_does_not_hold_them(start_in, environment, tmp_path):
    write(environment.packages, {"big/__init__.py": ""})
    save = "box = deltabox.Sandbox(); ask(box, 'import pkg'); box.checkpoint().save({!r})"
    start_in(environment.python, save.format(str(tmp_path / "before"))).finish()
    (environment.packages / "big/data").write_bytes(os.urandom(8 << 20))
    start_in(environment.python, save.format(str(tmp_path / "after"))).finish()
    assert (tmp_path / "after").stat().st_size - (tmp_path / "before").stat().st_size < 2 << 20


def test_a_full_disk_is_named_and_leaves_nothing(start_in, environment, tmp_path):
    (small := tmp_path / "small").mkdir()
    source = """
        try:
            deltabox.Sandbox()
        except deltabox.LimitExceeded as error:
            print("no room" in str(error), os.listdir(os.environ["DELTABOX_HOME"] + "/deltabox-python"))
    """
    setup = in_own_namespaces(f"mount -t tmpfs -o size=12m small {small} && mkdir {small}/deltabox-python")
    assert start_in(environment.python, source, env={"DELTABOX_HOME": str(small)}, before=setup).finish() == "True []\n"


def test_a_program_s_stores_scan_its_python_once_and_all_see_an_edit(start_in, environment, tmp_path):
    source = f"""
        import logging
        steps = []
        (handler := logging.Handler()).emit = lambda record: steps.append(record.getMessage())
        logging.getLogger("deltabox").addHandler(handler)
        logging.getLogger("deltabox").setLevel("DEBUG")
        def look(store):
            steps.clear()
            answer = ask(deltabox.Sandbox(store=store), {BOTH!r})
            return answer, sum("scan the host" in step for step in steps)
        with deltabox.Store("{tmp_path}/first") as first:
            print(look(first)[1] > 0)
        second, third = deltabox.Store("{tmp_path}/second"), deltabox.Store("{tmp_path}/third")
        tell(*look(second), *look(third))
        print(look(third)[0], *look(second))
    """
    host = start_in(environment.python, source)
    assert (host.line(), host.line()) == ("True", "(1, 1) 0 (1, 1) 0")
    CHANGES["an edit in place"](environment)
    assert host.finish() == "(2, 2) (2, 2) 0\n"


def test_with_no_inotify_left_a_new_sandbox_still_sees_an_edit(start_in, environment):
    source = f"""
        deltabox.Sandbox()
        tell("ready")
        print(ask(deltabox.Sandbox(), {BOTH!r}))
    """
    host = start_in(environment.python, source, before=in_own_namespaces("echo 3 > /proc/sys/user/max_inotify_watches"))
    assert host.line() == "ready"
    CHANGES["an edit in place"](environment)
    assert host.finish() == "(2, 2)\n"


@pytest.mark.parametrize("has_mount", [False, True], ids=["plain", "with a mount in /usr"])
def test_an_upgrade_of_the_system_s_python(start_in, environment, tmp_path, has_mount):
    if sys.base_prefix != "/usr":
        pytest.skip(by_design("the suite's Python is not the system's"))
    library, program = Path(os.__file__).parent, os.path.realpath(sys.executable)
    for name in ("work", "upper/bin", f"upper/{library.relative_to('/usr')}"):
        (tmp_path / name).mkdir(parents=True)
    setup = f"mount -t overlay -o userxattr,lowerdir=/usr,upperdir={tmp_path}/upper,workdir={tmp_path}/work usr /usr"
    source = f"""
        assert open("/proc/self/mounts").read().count("usr /usr overlay") == 1
        box = deltabox.Sandbox()
        start = box.checkpoint()
        for name in ("{library}/colorsys.py", "{program}"):
            with open(name + ".new", "w") as file:
                file.write("#!/bin/false\\nNEW = 1\\n")
            os.rename(name + ".new", name)
        box.rollback(start)
        print(box.run("python -c 'import colorsys; print(hasattr(colorsys, \\"NEW\\"))'").stdout.strip())
    """
    before = in_own_namespaces(setup + " && mount -t tmpfs inner /usr/src" * has_mount)
    assert start_in(environment.python, source, before=before).finish() == "False\n"


@pytest.mark.parametrize("early", [False, True], ids=["at once", "after a checkpoint"])
def test_mappings_outlast_their_files_where_usr_is_a_container_s_overlay(start_in, environment, tmp_path, early):
    changes = {"kept": ":", "gone": "rm $f", "moved": "mv $f $f.2", "replaced": "echo new > $f.2; mv $f.2 $f"}
    for name in ("work", "upper/own"):
        (tmp_path / name).mkdir(parents=True)
    for name in changes:
        (tmp_path / "upper/own" / name).write_text(name)
    mapping = f"""
import ctypes, os
(mmap := ctypes.CDLL(None).mmap).restype = ctypes.c_void_p
held = []
for name in {list(changes)}:
    fd = os.open("/usr/own/" + name, os.O_RDONLY)
    held += [mmap(None, 4096, 1, shared_or_private, fd, 0) for shared_or_private in (1, 2)]
    os.close(fd)
"""
    source = f"""
        box = deltabox.Sandbox()
        assert box.run_code({mapping!r}).ok
        if {early}:
            box.checkpoint()
        for name, change in {changes}.items():
            assert box.run(f"set -e; f=/usr/own/{{name}}; {{change}}").ok
        for step in ("memory", "disk", "memory"):
            checkpoint = box.checkpoint()
            if step == "disk":
                checkpoint.evict()
            box.rollback(checkpoint)
            print(box.run_code("print(*(ctypes.string_at(at).decode() for at in held))").stdout, end="")
    """
    setup = f"mount -t overlay -o userxattr,lowerdir=/usr,upperdir={tmp_path}/upper,workdir={tmp_path}/work usr /usr"
    printed = start_in(environment.python, source, before=in_own_namespaces(setup)).finish()
    assert printed.splitlines() == [" ".join(f"{name} {name}" for name in changes)] * 3


def test_a_later_program_may_have_a_mount_beside_the_system_s_python(start_in, environment):
    (first := start_in(environment.python, PERSIST)).finish()
    source = f"print(ask(deltabox.Store({str(first.store)!r}).get('kept').fork()[0], {BOTH!r}))"
    before = in_own_namespaces("mount --bind /usr/bin/true /usr/bin/true")
    assert start_in(environment.python, source, before=before).finish() == "(1, 1)\n"


def test_what_the_first_release_stored_gives_its_files_once_its_environment_has_gone(environment, tmp_path):
    if not (released := os.environ.get("DELTABOX_RELEASED")):
        pytest.skip(by_design("it needs the earlier release that `make test-released` builds"))
    source = f"import deltabox, sys\ndef ask(box, source): box.run_code(source)\nif True:{PERSIST}"
    imports = f"{released}/python:{Path(pytest.__file__).parents[1]}"
    env = {**os.environ, "PYTHONPATH": imports, "DELTABOX_HOME": str(tmp_path / "store")}
    subprocess.run([environment.python, "-c", source], env=env, check=True)
    write(environment.prefix, {".env": "secret"})
    with deltabox.Store(tmp_path / "store") as store:
        [fork] = store.get("kept").fork()
        assert (value(fork, BOTH), fork.files.exists(environment.prefix / ".env")) == ((1, 1), False)
    CHANGES["a removal"](environment)
    with deltabox.Store(tmp_path / "store") as store:
        with pytest.raises(deltabox.HostUnsupported, match=f"{environment.prefix}.*processes=False"):
            store.get("kept").fork()
        [fork] = store.get("kept").fork(processes=False)
        assert output(fork, f"cat note {environment.prefix}/lib/note") == "mine\nmine\n"
