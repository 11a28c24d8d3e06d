"""Files keep their identity, their links and their mappings through each kind of disturbance.

Each test has a sandbox's interpreter for the process that lives through it. twin/ has the same for real programs.
"""

import subprocess
from pathlib import Path

import pytest

from conformance.requirements import system_program
from support import IN_GUEST, execute, output, value

MANY = 300 if IN_GUEST else 2000
KINDS = ("checkpoint", "rollback", "fork", "evict", "load", "merge")

TOOLS = """
import ctypes, mmap, os, shutil, socket, sqlite3, subprocess
from pathlib import Path

def who(file):
    status = os.fstat(file) if isinstance(file, int) else os.lstat(file)
    return f"{status.st_dev}:{status.st_ino}"

def mapped(file, access=mmap.ACCESS_READ):
    if isinstance(file, int):
        return mmap.mmap(file, 0, access=access)
    with open(file, "rb" if access == mmap.ACCESS_READ else "r+b") as opened:
        return mmap.mmap(opened.fileno(), 0, access=access)

def mapped_without_descriptor(path):
    libc, fd = ctypes.CDLL(None), os.open(path, os.O_RDONLY)
    libc.mmap.restype = ctypes.c_ssize_t
    address = libc.mmap(None, 4096, mmap.PROT_READ, mmap.MAP_SHARED, fd, ctypes.c_long(0))
    assert address != -1
    os.close(fd)
    return (ctypes.c_char * 4096).from_address(address)

def connect():
    return sqlite3.connect("app.db", isolation_level=None, timeout=0)
"""


class Subject:
    """A sandbox with TOOLS, and the one disturbance that it is to meet."""

    def __init__(self, timeline, kind):
        self.timeline, self._kind = timeline, kind
        execute(timeline.box, TOOLS)

    def disturb(self):
        if self._kind:
            self.timeline.write()
            getattr(self.timeline, self._kind)()

    def python(self, source):
        return value(self.timeline.box, source)

    def shell(self, command):
        return output(self.timeline.box, f"set -e; {command}")


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path / "workspace"
    (root / "directory").mkdir(parents=True)
    for name in ("imported", "other", "directory/inner", "linked"):
        (root / name).write_text("old")
    (root / "directory/linked").hardlink_to(root / "linked")
    (root / "symlink").symlink_to("imported")
    return root


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def subject(new_timeline, workspace, kind):
    return Subject(new_timeline(workspace), kind)


left_alone_too = pytest.mark.parametrize("kind", [None, *KINDS])


@pytest.fixture(scope="module")
def static_program(tmp_path_factory):
    program, source = tmp_path_factory.mktemp("static") / "identify", Path(__file__).parent / "twin/programs/identify.c"
    options = ["-static", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-O1"]
    subprocess.run([system_program("gcc"), *options, "-o", program, source], check=True)
    return program


def test_every_file_keeps_its_identity_for_every_program(subject, static_program):
    subject.timeline.box.files.upload(static_program, "/tmp/identify")
    subject.shell("mkdir made; echo new >made/file; mkfifo made/fifo; echo more >>other; touch /tmp/file /dev/shm/file")
    paths = [".", "imported", "other", "linked", "directory", "directory/inner", "made", "made/file", "made/fifo"]
    paths += ["made/socket", "/", "/tmp/file", "/dev/shm/file", "/etc/passwd", "/usr/bin", "/usr/bin/env"]
    subject.python(f"""
        paths = {paths}
        server = socket.socket(socket.AF_UNIX)
        server.bind("made/socket")
        held = {{path: os.open(path, os.O_RDONLY) for path in ("imported", "directory", "made")}}
        held["made/file"] = os.open("made/file", os.O_RDWR)

        def start():
            pipe = subprocess.PIPE
            return subprocess.Popen("/tmp/identify", stdin=pipe, stdout=pipe, text=True, bufsize=1)

        def ask(program, path):
            print(path, file=program.stdin)
            return " ".join(set(program.stdout.readline().split()))

        static = start()
    """)

    def views():
        found = subject.python("""
            with start() as fresh:
                views = {"libc": [who(path) for path in paths], "held": [who(held.get(path, path)) for path in paths]}
                views["static"] = [ask(static, path) for path in paths]
                views["fresh static"] = [ask(fresh, path) for path in paths]
            views
        """)
        found["fresh libc"] = subject.shell(f"stat -c %d:%i {' '.join(paths)}").split()
        return {view: dict(zip(paths, identities, strict=True)) for view, identities in found.items()}

    before = views()
    assert len(set(before["libc"].values())) == len(paths)
    assert before == dict.fromkeys(before, before["libc"])
    subject.disturb()
    assert views() == before
    subject.shell("echo more | tee -a imported linked directory/inner made/file; chmod 700 directory made")
    assert views() == before


@left_alone_too
def test_identity_goes_with_the_file_and_not_the_name(subject):
    subject.shell("mkdir made; touch made/file")
    before = subject.python("""
        replaced = os.open("other", os.O_RDONLY)
        [who(path) for path in ("imported", "other", "directory", "directory/inner", "made", "made/file", "symlink")]
    """)
    subject.disturb()
    subject.shell("mv imported other; mv directory made/moved; mv made again; mv symlink link; touch imported")
    places = "'other', replaced, 'again/moved', 'again/moved/inner', 'again', 'again/file', 'link'"
    for _ in range(2):
        assert subject.python(f"[who(place) for place in ({places})]") == before
        assert subject.python("who('imported')") not in before
        subject.disturb()


def test_no_two_files_agree_and_listings_agree_with_stat(subject):
    for turn in range(3):
        subject.shell(f"mkdir {turn}; touch {turn}/{{1..40}}; ln -s x {turn}/link; rm -f ./{turn - 1}/1?")
        if turn < 2:
            subject.disturb()
    entries = subject.python("""
        [(who(entry.path), entry.inode()) for top in ("0", "1", "2", ".") for entry in os.scandir(top)]
    """)
    assert len(dict(entries)) == len(entries) > 100
    assert [identity for identity, listed in entries if not identity.endswith(f":{listed}")] == []


def test_times_stay_until_a_file_changes(subject):
    times = "[(each.st_mtime_ns, each.st_ctime_ns) for each in map(os.lstat, paths)]"
    before = subject.python(f"""
        written = os.open("written", os.O_RDWR | os.O_CREAT)
        os.write(written, b"old")
        paths = ["written", "imported", "linked", "directory", "symlink", "."]
        {times}
    """)
    subject.disturb()
    assert subject.python(times) == before
    subject.shell("sleep 0.02; chmod 700 written imported linked directory")  # longer than the kernel's tick
    for (old_mtime, old_ctime), (mtime, ctime) in zip(before[:4], subject.python(times), strict=False):
        assert mtime == old_mtime
        assert ctime > old_ctime


def test_a_change_within_one_tick_of_a_copy_up_shows(subject):
    """Before Linux 6.13 the kernel then gives both the same change time. Few tries are that quick under emulation."""
    subject.shell("for n in {1..50}; do mkdir -p $n/outer/inner; touch $n/{held,opened}; ln $n/{opened,twin}; done")
    subject.disturb()
    unchanged = subject.python("""
        import time
        time.sleep(0.02)
        unchanged = []
        for n in range(1, 51):
            fds = {name: os.open(f"{n}/{name}", os.O_RDONLY) for name in ("outer", "outer/inner", "held", "twin")}
            before = {name: os.fstat(fd).st_ctime_ns for name, fd in fds.items()}
            os.rename(f"{n}/outer", f"{n}/moved")
            moved = os.fstat(fds["outer"]).st_ctime_ns
            os.rename(f"{n}/moved/inner", f"{n}/inner")
            os.unlink(f"{n}/held")
            os.close(os.open(f"{n}/opened", os.O_WRONLY))
            os.unlink(f"{n}/opened")
            after = {name: os.fstat(fd).st_ctime_ns for name, fd in fds.items()} | {"outer": moved}
            unchanged += [name for name in fds if after[name] <= before[name]]
            for fd in fds.values():
                os.close(fd)
        unchanged
    """)
    assert unchanged == []


def test_tools_that_compare_identities(subject):
    """git compares a link with its source, and its index with the files. cp refuses to copy a file onto itself."""
    system_program("git")
    subject.shell("cd directory; git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first")
    subject.python("walk = os.fwalk('directory'); next(walk); None")
    subject.disturb()
    assert subject.shell("git -C directory diff-index HEAD; git clone -q directory clone; cat clone/inner") == "old"
    assert subject.shell("ln imported second; cp imported second || cat imported") == "old"
    assert subject.python("len(list(walk)) + 1") == int(subject.shell("find directory -type d | wc -l"))


def test_a_library_is_loaded_once(subject):
    subject.python("""
        ctypes.CDLL("libm.so.6")
        [original] = {line.split()[-1] for line in open("/proc/self/maps") if "/libm.so" in line}
        first = ctypes.CDLL(shutil.copy(original, "./first.so"))
    """)
    subject.disturb()
    subject.shell("ln first.so second.so; ln -s first.so third.so")
    for name in ("second", "third"):
        assert subject.python(f"ctypes.CDLL('./{name}.so')._handle == first._handle"), name


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_sqlite_has_one_writer_and_loses_nothing(subject, journal_mode):
    subject.python(f"""
        first = connect()
        first.executescript("pragma journal_mode = {journal_mode}; create table words (word)")
        os.link("app.db", "backup.db")
    """)
    subject.disturb()
    rival = subject.python("""
        second = connect()
        first.executescript("begin immediate; insert into words values ('one')")
        try:
            second.execute("begin immediate")
            outcome = "two writers"
        except sqlite3.OperationalError as error:
            outcome = str(error)
        outcome
    """)
    assert rival == "database is locked"
    subject.python("""
        first.execute("commit")
        second.execute("select * from words").fetchall()
        second.close()
        first.execute("insert into words values ('two')").close()
    """)
    read = "import sqlite3; print(sqlite3.connect('app.db').execute('select * from words').fetchall())"
    assert subject.shell(f'python3 -Sc "{read}"') == "[('one',), ('two',)]\n"


def test_thousands_of_links_and_a_large_one_stay_whole(subject):
    subject.python(f"""
        for top in ("cache", "installed", "names"):
            os.mkdir(top)
        for number in range({MANY}):
            Path(f"cache/{{number}}").write_text("old")
            os.link(f"cache/{{number}}", f"installed/{{number}}")
            os.link("imported", f"names/{{number}}")
    """)
    subject.shell("head -c 20M /dev/urandom >large; ln large directory/large")
    subject.disturb()
    seen = subject.python(f"""
        numbers = range(0, {MANY}, 7)
        for number in numbers:
            Path(f"installed/{{number}}").write_text("new")
        Path("names/1").write_text("new")
        paths = [Path(f"{{top}}/{{number}}") for top in ("cache", "names") for number in numbers]
        {{(path.parent.name, path.read_text(), path.stat().st_nlink) for path in paths}}
    """)
    assert seen == {("cache", "new", 2), ("names", "new", MANY + 1)}
    assert subject.python(f"[n for n in range({MANY}) if who(f'cache/{{n}}') != who(f'installed/{{n}}')]") == []
    assert subject.shell("echo more >>large; cmp large directory/large; stat -c %h large") == "2\n"


@left_alone_too
def test_imported_links_stay_whole_and_are_counted(subject):
    names = "linked directory/linked"
    subject.python("reader = os.open('directory/linked', os.O_RDONLY)")
    subject.disturb()
    subject.shell("printf new 1<>linked")
    assert subject.python("os.pread(reader, 9, 0)") == b"new"
    subject.shell("chmod 600 linked; ln directory/linked third")
    assert subject.shell(f"cat {names} third; stat -c ' %a %h' {names} third") == "newnewnew" + 3 * " 600 3\n"
    subject.disturb()
    for links, name in ((2, "third"), (1, "directory/linked"), (0, "linked")):
        assert subject.python(f"os.unlink({name!r}); os.fstat(reader).st_nlink") == links


@left_alone_too
def test_a_new_link_shares_its_files_locks_and_mode(subject):
    subject.shell("echo true >made")
    subject.disturb()
    for name in ("imported", "made"):
        subject.shell(
            f"echo true >{name}; ln {name} {name}.link; test ! -x {name}.link; chmod +x {name}; ./{name}.link"
        )
        assert subject.shell(f"flock {name} flock -n {name}.link true || echo locked") == "locked\n"
        subject.python(f"os.rename('{name}', '{name}.link'); assert os.stat('{name}').st_nlink == 2")


@left_alone_too
def test_a_lock_holds_for_a_link_that_is_made_later(subject):
    subject.disturb()
    before = subject.python("""
        import fcntl
        fd = os.open("imported", os.O_RDWR)
        fcntl.lockf(fd, fcntl.LOCK_EX), fcntl.flock(fd, fcntl.LOCK_EX), os.read(fd, 1)
        who(fd)
    """)
    subject.shell("ln imported link")
    rival = """python3 -c 'import fcntl; fcntl.lockf(open("link", "a"), fcntl.LOCK_EX | fcntl.LOCK_NB)' """
    assert subject.shell(f"flock -n link true || echo locked; {rival} 2>/dev/null || echo locked") == 2 * "locked\n"
    seen = subject.python("who(fd), who('link'), os.read(fd, 9), os.readlink(f'/proc/self/fd/{fd}')")
    assert seen == (before, before, b"ld", "/workspace/imported")


def test_a_mapping_follows_the_name_that_its_file_has_left(subject):
    subject.python("""
        with open("linked", "r+b") as file:
            libc = ctypes.CDLL(None)
            libc.mmap.restype = ctypes.c_ssize_t
            address = libc.mmap(None, 3, mmap.PROT_WRITE, mmap.MAP_SHARED, file.fileno(), ctypes.c_long(0))
        os.unlink("linked")
    """)
    subject.disturb()
    assert subject.python("ctypes.memmove(address, b'new', 3); Path('directory/linked').read_text()") == "new"


@left_alone_too
def test_only_its_own_changes_advance_a_directorys_change_time(subject):
    subject.shell("touch directory/new")
    subject.disturb()
    subject.shell("touch directory/newer; mkdir fresh; ln imported fresh/link")
    times = subject.shell("stat -c %z directory fresh; sleep 0.02")
    assert subject.shell("echo more >>directory/inner; ls fresh >/dev/null; stat -c %z directory fresh") == times
    assert subject.shell("chmod 700 directory; stat -c %z directory") > times.splitlines(keepends=True)[0]


@left_alone_too
def test_read_only_mappings_see_later_writes(subject):
    subject.shell("printf old | tee made late")
    subject.python("""
        mappings = {name: mapped(name) for name in ("imported", "made")}
        mappings["linked"] = mapped("directory/linked")
        mappings["other"] = mapped_without_descriptor("other")
        early = {name: os.open(name, os.O_RDONLY) for name in ("late", "directory/inner")}
        assert {mapping[:3] for mapping in mappings.values()} == {b"old"}
    """)
    names = ["imported", "made", "linked", "other", "late", "directory/inner"]
    for text in ("new", "now"):
        subject.disturb()
        subject.shell(f"for name in {' '.join(names)}; do printf {text} 1<>$name; done")
        seen = subject.python("""
            # These descriptors are older than the write.
            mappings |= {name: mapped(early.pop(name)) for name in list(early)}
            {name: mapping[:3].decode() for name, mapping in mappings.items()}
        """)
        assert seen == dict.fromkeys(names, text)


def test_a_writable_mapping_in_the_place_of_a_read_only_one(subject):
    subject.python("mapping = mapped('imported')")
    subject.timeline.checkpoint()
    subject.python("mapping.close(); mapping = mapped('other', mmap.ACCESS_WRITE)")
    subject.disturb()
    assert subject.python("mapping[:] = b'new'; Path('other').read_text()") == "new"


def test_a_deleted_file_is_one_with_its_mappings(subject):
    subject.shell("printf old >made")
    subject.disturb()
    before = subject.python("""
        files = [os.open(name, os.O_RDWR) for name in ("imported", "made")]
        pairs = [(mapped(fd, mmap.ACCESS_WRITE), mapped(fd)) for fd in files]
        os.unlink("imported"), os.unlink("made")
        [who(fd) for fd in files]
    """)
    subject.disturb()
    seen = subject.python("""
        for fd, (writable, _) in zip(files, pairs):
            writable[:1] = b"m"
            os.pwrite(fd, b"w", 1)
        [(os.pread(fd, 9, 0), writable[:], read_only[:]) for fd, (writable, read_only) in zip(files, pairs)]
    """)
    assert seen == 2 * [(b"mwd", b"mwd", b"mwd")]
    assert subject.python("[who(fd) for fd in files]") == before


def test_a_private_mapping_of_a_file_that_is_open_for_writing(subject):
    """A page that it has written is its own. The others still follow the file."""
    subject.python("""
        fd = os.open("made", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"o" * 8192)
        private = mapped(fd, mmap.ACCESS_COPY)
        private[:1] = b"p"
    """)
    subject.disturb()
    both = "private[::4096], Path('made').read_bytes()[::4096]"
    assert subject.python(both) == (b"po", b"oo")
    assert subject.python(f"os.pwrite(fd, b'n' * 8192, 0); {both}") == (b"pn", b"nn")
