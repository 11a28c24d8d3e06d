"""Files behave after a checkpoint as they did before it."""

import os
import shutil

import pytest

import deltabox
from support import execute, output, value, wait_until


def timelines(box, checkpoint):
    """The sandbox as it went on, a fork, and the sandbox rolled back."""
    yield box
    with checkpoint.fork()[0] as fork:
        yield fork
    box.rollback(checkpoint)
    yield box


def churn(box, steps=12):
    """Takes enough checkpoints for old layers to be merged, and gives the last."""
    for step in range(steps):
        box.files.write("/tmp/step", str(step))
        checkpoint = box.checkpoint()
    return checkpoint


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program, path="/usr/bin:/bin")]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {missing}")


def test_an_open_file_keeps_its_inode_number(box):
    execute(
        box,
        """
        import os
        files = [open("made", "a", buffering=1), open("README", "a", buffering=1), open("src/answer.py")]
        def numbers():
            return [(os.fstat(f.fileno()).st_ino, os.stat(f.name).st_ino, os.stat(f.name).st_nlink) for f in files]
        """,
    )
    before = value(box, "numbers()")
    for step in range(20):
        execute(box, f"for f in files[:2]: f.write('{step % 10}\\n')")
        last = box.checkpoint()
        assert value(box, "numbers()") == before
    for timeline in timelines(box, last):
        assert value(timeline, "numbers()") == before
        execute(timeline, "files[0].write('end')\nfiles[0].flush()")
        assert timeline.files.read("made").replace("\n", "") == "0123456789" * 2 + "end"


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_live_database_never_seems_moved(box, journal):
    execute(
        box,
        f"""
        import sqlite3
        db = sqlite3.connect("db", isolation_level=None)
        db.executescript("pragma journal_mode={journal}; create table t(x)")
        """,
    )
    for _ in range(12):
        execute(box, "db.execute('insert into t values (1)')")
        last = box.checkpoint()
    for timeline in timelines(box, last):
        execute(timeline, "db.execute('insert into t values (1)')")
        assert value(timeline, "db.execute('select count(*) from t').fetchone()") == (13,)
        assert value(timeline, "db.execute('pragma integrity_check').fetchone()") == ("ok",)


def test_a_large_open_file_is_stored_again_only_if_it_changes(new_box, tmp_path, request):
    size = 8 << 20

    def copies():
        found = set()
        for directory, _, names in os.walk(tmp_path / "own-store"):
            for name in names:
                try:
                    status = os.lstat(os.path.join(directory, name))
                except FileNotFoundError:
                    continue
                if status.st_size == size:
                    found.add(status.st_ino)
        return len(found)

    store = deltabox.Store(tmp_path / "own-store", spares=False)  # each spare would have a working copy
    request.addfinalizer(store.close)
    box = new_box(store=store)
    execute(box, f"import os; f = open('big', 'w+b', buffering=0); f.write(os.urandom({size}))")
    churn(box, 3)
    execute(box, "f.seek(0); f.write(b'changed')")
    last = churn(box, 12)
    wait_until(lambda: copies() < 10, copies)  # two versions, and working copies
    for timeline in timelines(box, last):
        assert value(timeline, "f.seek(0); f.read(7)") == b"changed"


def test_a_write_through_a_mapping_is_never_missed(box):
    execute(box, "import mmap, os; f = open('README', 'r+b'); view = mmap.mmap(f.fileno(), 0)")
    checkpoints = {}
    for text in (b"one", b"two", b"six"):
        execute(box, f"view[:3] = {text!r}; os.utime('README', (1, 1))")
        checkpoints[text] = box.checkpoint()
    for text, checkpoint in checkpoints.items():
        box.rollback(checkpoint)
        assert box.files.read_bytes("README")[:3] == value(box, "view[:3]") == text


def test_hard_links_stay_whole(new_box, workspace):
    os.link(workspace / "README", workspace / "src" / "twin")
    box = new_box(workspace)
    output(box, "echo one >a; ln a b; ln a /tmp/c")
    for timeline in timelines(box, churn(box)):
        assert output(timeline, "echo two >>b; cat a /tmp/c; stat -c %h a") == "one\ntwo\none\ntwo\n3\n"
        assert (
            output(timeline, "echo more >>src/twin; cat README; rm src/twin; stat -c %h README") == "hello\nmore\n1\n"
        )


def test_metadata_is_unchanged(box):
    execute(
        box,
        """
        import os
        os.makedirs("d/e"); os.symlink("../missing", "d/link"); os.mkfifo("d/fifo", 0o640)
        held = open("d/held", "w")
        for name, mode in [("d/held", 0o4751), ("README", 0o400), ("d/e", 0o1770), ("d", 0o2755), ("/", 0o751)]:
            os.setxattr(name, "user.note", name.encode() + b"\\0")
            os.chmod(name, mode)
            os.utime(name, ns=(1, 1_234_567_891))
        os.utime("d/link", ns=(5, 5), follow_symlinks=False)

        def describe(name):
            status = os.lstat(name)
            notes = [(key, os.getxattr(name, key)) for key in os.listxattr(name, follow_symlinks=False)]
            links = None if os.path.isdir(name) else status.st_nlink
            return name, status.st_mode, status.st_uid, status.st_mtime_ns, links, notes

        def survey():
            names = [os.path.join(top, name) for top, dirs, files in os.walk(".") for name in dirs + files]
            return sorted(map(describe, ["/", ".", *names])), os.readlink("d/link")
        """,
    )
    before = value(box, "survey()")
    for timeline in timelines(box, churn(box)):
        assert value(timeline, "survey()") == before


@needs("git", "make")
def test_git_and_make_see_no_change(box):
    box.files.write("Makefile", "out: README src/answer.py\n\tcat $^ >$@\n")
    output(box, "make && git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm all")
    execute(box, "held = open('README', 'r+')")
    for timeline in timelines(box, churn(box)):
        assert output(timeline, "git status --porcelain && make -q && git fsck --no-progress") == ""


def test_a_directory_can_be_renamed(box):
    output(box, "mkdir -p a/b/c other; echo text >a/b/c/f; ln -s c a/b/link; touch -d @5 a/b")
    for timeline in timelines(box, box.checkpoint()):
        execute(timeline, "import os; os.rename('a', 'other/z'); os.rename('src', '/tmp/src')")
        timeline.checkpoint()
        execute(timeline, "os.rename('other/z/b', 'b')")
        assert output(timeline, "cat b/link/f /tmp/src/*; stat -c %Y b; ls -A . other/z").split() == [
            *("text", "ANSWER", "=", "42", "5"),
            *(".:", "README", "b", "other", "other/z:"),
        ]


def test_what_is_open_in_a_renamed_directory_follows_it(box):
    execute(
        box,
        """
        import os
        os.makedirs("a/b"); os.chdir("a/b")
        directory, log = os.open("..", os.O_RDONLY), open("log", "w", buffering=1)
        """,
    )
    for timeline in timelines(box, box.checkpoint()):
        execute(timeline, "os.rename('/workspace/a', '/workspace/z'); log.write('one\\n')")
        assert value(timeline, "os.getcwd(), os.listdir(directory), os.listdir()") == ("/workspace/z/b", ["b"], ["log"])
        timeline.checkpoint()
        execute(timeline, "log.write('two\\n')")
        assert timeline.files.read("z/b/log") == "one\ntwo\n"


def test_a_rename_still_fails_as_it_should(box):
    output(box, "mkdir -p full/in empty")
    box.checkpoint()
    execute(
        box,
        """
        import errno, os
        def failure(source, target):
            try:
                os.rename(source, target)
            except OSError as error:
                return errno.errorcode[error.errno]
        """,
    )
    targets = ["full", "README", "src/inside", "missing/name", "/dev/shm/name", "empty"]
    failures = value(box, f"[failure('src', target) for target in {targets}]")
    assert failures == ["ENOTEMPTY", "ENOTDIR", "EINVAL", "ENOENT", "EXDEV", None]
    assert box.files.read("empty/answer.py") == "ANSWER = 42\n"


def test_programs_keep_their_paths(box):
    execute(
        box,
        """
        import os
        def paths():
            libraries = [line.split()[-1] for line in open("/proc/self/maps") if "libc." in line]
            return os.readlink("/proc/self/exe"), libraries
        """,
    )
    before = value(box, "paths()")
    assert all(box.files.exists(path) for path in (before[0], *before[1]))
    for timeline in timelines(box, churn(box, 3)):
        assert value(timeline, "paths()") == before
