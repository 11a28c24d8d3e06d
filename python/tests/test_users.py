"""Users and owners. With one real id they are emulated. Root's run of the same tests shows that the kernel agrees."""

import os
import shutil
import subprocess
import tarfile
import textwrap

import pytest

import bases
from conformance.requirements import require
from support import PATIENCE, execute, output, value

ACCOUNTS = "groupadd -g 2100 crew && useradd -m -u 2001 -G crew ann && useradd -m -u 2002 ben"
HELPERS = """
import ctypes, errno, os, pickle, resource, socket, struct, subprocess
libc = ctypes.CDLL(None, use_errno=True)

def attempt(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"

def become(user, group=None, groups=()):
    os.setgroups(groups); os.setgid(user if group is None else group); os.setuid(user)

def owner(path):
    status = os.lstat(path)
    return status.st_uid, status.st_gid
"""


@pytest.fixture
def box(box):
    output(box, f"PATH=$PATH:/usr/sbin; {ACCOUNTS} && chmod 777 .")
    execute(box, HELPERS)
    return box


def is_emulated(box):
    return output(box, "wc -l < /proc/self/uid_map") == "1\n"


def in_child(box, source):
    """Runs code in a fork of the interpreter, and gives the values that it yields."""
    body = textwrap.indent(textwrap.dedent(source), "    ")
    execute(box, f"def steps():\n{body}")
    execute(
        box,
        """
reader, writer = os.pipe()
if not (child := os.fork()):
    try:
        os.write(writer, pickle.dumps(list(steps())))
    except BaseException as error:
        os.write(writer, pickle.dumps([repr(error)]))
    os._exit(0)
os.close(writer); os.waitpid(child, 0)
""",
    )
    return value(box, "pickle.loads(os.read(reader, 1 << 16))")


def test_who_may_change_ids(box):
    assert in_child(
        box,
        """
        os.setgroups([9, 7]); os.setresgid(1, 2, 3); os.setresuid(4, 5, 0)
        yield os.getresuid(), os.getresgid(), os.getgroups(), os.geteuid(), os.getgid()
        yield attempt(os.setgid, 8), attempt(os.setgroups, []), attempt(os.seteuid, 6), attempt(os.setegid, 3)
        os.seteuid(0); os.setreuid(-1, 6)
        yield os.getresuid(), libc.setfsuid(4), libc.setfsuid(9), libc.setfsuid(-1)
        yield attempt(os.setuid, 0), attempt(os.seteuid, 0), attempt(os.setresuid, 0, 0, 0), attempt(os.setuid, -1)
        os.setreuid(6, 4)
        yield os.getresuid(), [subprocess.check_output(["id", which], text=True) for which in ("-ru", "-u", "-g")]
        """,
    ) == [
        ((4, 5, 0), (1, 2, 3), [7, 9], 5, 1),
        ("EPERM", "EPERM", "EPERM", "ok"),
        ((4, 6, 6), 6, 4, 4),
        ("EPERM", "EPERM", "EPERM", "EINVAL"),
        ((6, 4, 4), ["6\n", "4\n", "3\n"]),
    ]


def test_threads_and_vfork_children_change_only_their_own_process(box):
    assert in_child(
        box,
        """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        os.seteuid(5)
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}, resetids=True), 0)
        yield os.getresuid()
        os.seteuid(0); become(300_000 if len(open("/proc/self/uid_map").readlines()) == 1 else 3000)
        yield os.getuid() == os.getegid() > 0, attempt(os.setuid, 0)
        """,
    ) == [(0, 5, 0), (True, "EPERM")]


def test_the_usual_programs_change_users(box):
    ann = "uid=2001(ann) gid=2001(ann) groups=2001(ann),2100(crew)\n"
    for command in ("su ann -c id", "runuser -u ann id", "setpriv --reuid=ann --regid=ann --init-groups id"):
        assert output(box, f"PATH=$PATH:/usr/sbin; {command}") == ann
    assert output(box, "su -s /bin/sh nobody -c 'id -un'") == "nobody\n"
    status = output(box, "su ann -c 'grep -E \"^(Uid|CapEff)\" /proc/self/status; ps -o user= $$; stat -c %U /proc/$$'")
    assert status.split() == ["Uid:", *4 * ["2001"], "CapEff:", 16 * "0", "ann", "ann"]


def test_the_limit_on_locks_is_still_the_programs_own(box):
    script = "ulimit -x; ulimit -x 50; id -u; ulimit -Hx; ulimit -x 60 2>/dev/null || id -u"
    assert box.run(script, user="ann").stdout.split() == ["unlimited", "2001", "50", "2001"]
    assert output(box, "ulimit -x 70; setpriv --reuid=9 bash -c 'ulimit -x; id -u'").split() == ["70", "9"]


MAKE_EVERY_KIND = """
become(2001, 2001, [2100])
os.chdir("{}")
open("file", "w").close(); os.close(os.open("lock", os.O_RDONLY | os.O_CREAT))
os.mkdir("directory/"); os.symlink("nowhere", "link"); os.mkfifo("fifo"); socket.socket(socket.AF_UNIX).bind("socket")
yield {{owner(name) for name in os.listdir()}}, owner(os.getcwd() + "/link")
yield os.fstat(os.open(".", os.O_TMPFILE | os.O_RDWR))[4:6]
"""


def test_a_new_file_is_its_makers_and_takes_the_group_that_its_directory_gives(box):
    output(box, "mkdir -m 777 plain; install -d -m 2777 -g 55 shared; touch roots")
    assert in_child(box, MAKE_EVERY_KIND.format("plain")) == [({(2001, 2001)}, (2001, 2001)), (2001, 2001)]
    assert in_child(box, MAKE_EVERY_KIND.format("shared")) == [({(2001, 55)}, (2001, 55)), (2001, 55)]
    deep = "shared/" + 3 * (100 * "d" + "/")
    assert output(box, f"mkdir -p {deep}; touch {deep}x; stat -c %u:%g {deep}x") == "0:55\n"
    output(box, "chmod 666 roots; su ann -c 'echo more >> roots'")
    assert output(box, "stat -c %u:%g roots") == "0:0\n"


def test_who_may_change_an_owner(box):
    output(box, "touch own other; chown ann: own; chown ben: other; chmod 6755 own")
    assert in_child(
        box,
        """
        become(2001, 2001, [2100])
        yield {attempt(os.chown, *call) for call in [("own", 2002, -1), ("own", -1, 2002), ("other", -1, 2100)]}
        yield attempt(os.chown, "own", 0, 0), oct(os.stat("own").st_mode)
        yield attempt(os.chown, "absent", 2001, -1), attempt(os.chown, "", 2001, -1), attempt(os.fchown, 99, 2001, -1)
        yield attempt(os.chown, "own", 2001, 2100), owner("own"), oct(os.stat("own").st_mode)
        """,
    ) == [{"EPERM"}, ("EPERM", "0o106755"), ("ENOENT", "ENOENT", "EBADF"), ("ok", (2001, 2100), "0o100755")]


def test_an_owner_leaves_modes_times_and_attributes_alone(box, tmp_path):
    execute(
        box,
        """
os.mkdir("d"); open("d/file", "w").close(); os.symlink("file", "d/link"); os.setxattr("d/file", "user.mine", b"1")
for name in ("d", "d/file", "d/link"):
    os.lchown(name, 7, 8); os.utime(name, (100, 100), follow_symlinks=False)
os.chmod("d", 0o1750); os.chmod("d/file", 0o604)
def describe(name):
    status = os.lstat(name)
    return oct(status.st_mode), status[4:6], status.st_atime, os.listxattr(name, follow_symlinks=False)
""",
    )
    assert value(box, "[describe(name) for name in ('d', 'd/file', 'd/link')]") == [
        ("0o41750", (7, 8), 100, []),
        ("0o100604", (7, 8), 100, ["user.mine"]),
        ("0o120777", (7, 8), 100, []),
    ]
    assert value(box, "os.fstat(os.open('d/file', os.O_PATH))[4:6]") == (7, 8)
    if is_emulated(box):
        assert value(box, "os.chown('README', 1 << 31, 4294967294) or owner('README')") == (1 << 31, 4294967294)
    box.files.download("d", tmp_path / "copy")
    assert ((tmp_path / "copy/file").stat().st_mode, os.listxattr(tmp_path / "copy/file")) == (0o100604, ["user.mine"])
    output(box, "chmod -t d; chown -hR 0:0 d; chmod +t d/file")
    assert output(box, "stat -c '%a %u' d d/file d/link").split() == ["750", "0", "1604", "0", "777", "0"]
    before = box.checkpoint()
    output(box, "chown -R ann .")
    assert box.diff(before).changed == []


def test_tar_and_cp_keep_owners_through_every_disturbance(new_timeline, workspace):
    with tarfile.open(workspace / "theirs.tar", "w") as archive:
        kinds = {"t": tarfile.DIRTYPE, "t/file": tarfile.REGTYPE, "t/link": tarfile.SYMTYPE, "t/fifo": tarfile.FIFOTYPE}
        for number, (name, kind) in enumerate(kinds.items()):
            entry = tarfile.TarInfo(name)
            entry.type, entry.uid, entry.gid, entry.linkname = kind, 10 + number, 20 + number, "file"
            entry.mode = 0o640 if kind == tarfile.FIFOTYPE else 0o2751
            archive.addfile(entry)
    timeline = new_timeline(workspace)
    output(timeline.box, "tar xf theirs.tar; ln t/file t/hard; cp -a t copy")
    expected = "10:20 2751\n13:23 640\n11:21 2751\n11:21 2751\n12:22 777\n"
    waiting = "ipcmk -Q; while read line; do id; touch /tmp/$line; done <>/tmp/in"
    timeline.box.start(f"mkfifo -m 666 /tmp/in; setpriv --reuid=5 --regid=6 --groups=7 sh -c '{waiting}' >/tmp/out")
    for turn, disturb in enumerate(["rollback", "fork", "merge", "evict", "load"]):
        output(timeline.box, "until [ -s /tmp/out ]; do sleep 0.01; done")
        getattr(timeline, disturb)()
        box = timeline.box
        assert output(box, "stat -c '%u:%g %a' t t/* copy copy/*") == 2 * expected
        output(box, f"echo {turn} >/tmp/in; until [ -e /tmp/{turn} ] && [ $(stat -c %u /tmp/{turn}) = 5 ]; do :; done")
        assert (
            output(box, f"stat -c %u:%g /tmp/{turn}; awk 'NR > 1 {{print $8, $9}}' /proc/sysvipc/msg") == "5:6\n5 6\n"
        )
        numbers = output(box, "stat -c %i t t/*")
        output(box, "chown 1 t/hard; chown 11 t/file; chmod 2751 t/hard; touch -h t/link; mv copy moved; mv moved copy")
        assert output(box, "stat -c %i t t/*") == numbers
    assert len(set(timeline.box.files.read("/tmp/out").splitlines()[1:])) == 1


def test_sockets_and_system_v_objects_tell_who_is_there(box):
    assert in_child(
        box,
        """
        server = socket.socket(socket.AF_UNIX); server.bind("\\0users"); server.listen()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        if not (client := os.fork()):
            become(2001, 2100)
            connection = socket.socket(socket.AF_UNIX); connection.connect("\\0users")
            claim = (socket.SOL_SOCKET, socket.SCM_CREDENTIALS, struct.pack("iII", os.getpid(), 2001, 2100))
            connection.sendmsg([b"%d" % libc.shmget(1234, 4096, 0o1600)], [claim]); connection.recv(1); os._exit(0)
        accepted = server.accept()[0]
        segment, [(_, _, sender)], _, _ = accepted.recvmsg(20, 100)
        peer = accepted.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        yield struct.unpack("iII", sender)[1:], struct.unpack("iII", peer)[1:]
        status = (ctypes.c_uint * 32)(); os.seteuid(2001)
        yield libc.shmget(1234, 0, 0o1600) == int(segment), libc.shmctl(int(segment), 2, status), status[1:5]
        status[1] = 2002
        yield libc.shmctl(int(segment), 1, status), libc.shmctl(int(segment), 2, status), status[1:5]
        """,
    ) == [((2001, 2100), (2001, 2100)), (True, 0, [2001, 2100, 2001, 2100]), (0, 0, [2002, 2100, 2001, 2100])]


def test_only_an_empty_directory_can_be_a_root(box):
    output(box, "mkdir empty")
    assert in_child(
        box,
        """
        yield attempt(os.chroot, "src"), attempt(os.chroot, "absent")
        os.seteuid(5)
        yield attempt(os.chroot, "empty")
        os.seteuid(0); os.chroot("empty"); os.chdir("/")
        yield {attempt(call, "/etc/passwd") for call in (open, os.stat, os.remove, os.mkdir)}
        yield attempt(os.execv, "/bin/true", ["true"])
        """,
    ) == [("EPERM", "ENOENT"), "EPERM", {"ENOENT"}, "ENOENT"]


def test_a_confined_process_sleeps_through_a_rollback(box):
    """Like sshd's, its filter kills it for restart_syscall, which it never makes when it is left alone."""
    confined = """
import ctypes, struct
libc = ctypes.CDLL(None)
load, equal, give, kill, allow, restart_syscall = 0x20, 0x15, 0x06, 0x80000000, 0x7FFF0000, 219
steps = [(load, 0, 0, 0), (equal, 0, 1, restart_syscall), (give, 0, 0, kill), (give, 0, 0, allow)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
libc.write(1, b"confined\\n", 9)
libc.usleep(500_000)
print("no_new_privs", libc.prctl(39, 0, 0, 0, 0))
"""
    sleeper = box.start(["python3", "-c", confined])
    assert sleeper.read(PATIENCE).startswith("confined")
    box.rollback(box.checkpoint())
    assert (sleeper.wait(PATIENCE), sleeper.read().split()[-2:]) == (0, ["no_new_privs", "1"])


GO_PROGRAM = """package main
import ("os"; "os/exec"; "syscall")
func main() {
	child := exec.Command("touch", "childs")
	child.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 3, Gid: 4}}
	println(child.Run() == nil, os.Getuid(), syscall.Setuid(5) == nil, os.Geteuid(), os.Mkdir("own", 0o755) == nil)
	for _, name := range []string{"childs", "own"} {
		status, _ := os.Stat(name)
		println(status.Sys().(*syscall.Stat_t).Uid)
	}
}
"""
C_PROGRAM = """#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {
    struct stat status;
    if (setuid(6) || mkfifo("fifo", 0600) || stat("fifo", &status)) return 1;
    printf("%d %d %d\\n", getuid(), status.st_uid, setuid(0));
}
"""


def test_static_and_go_programs(box, tmp_path):
    require(shutil.which("go") and shutil.which("gcc"), "go and gcc build the programs")
    (tmp_path / "g.go").write_text(GO_PROGRAM)
    (tmp_path / "c.c").write_text(C_PROGRAM)
    build = "CGO_ENABLED=0 go build -trimpath -buildvcs=false -o built/g g.go && gcc -static -o built/c c.c"
    subprocess.run(build, shell=True, cwd=tmp_path, check=True)
    box.files.upload(tmp_path / "built", "built")
    assert output(box, "built/g 2>&1; built/c") == "true 0 true 5 true\n3\n5\n6 6 -1\n"


def test_the_hosts_sudo(box):
    require(shutil.which("sudo"), "sudo is not installed")
    assert output(box, "sudo -u ben id -un") == "ben\n"
    box.files.write("/etc/sudoers.d/ann", "ann ALL=(ALL) NOPASSWD: ALL\n")
    # A real set-ID bit of the host's would give the host's root.
    assert box.run("sudo id -u", user="ann").stdout == ("0\n" if is_emulated(box) else "")


def test_an_image_has_its_owners_and_its_set_id_programs_work(new_box):
    with bases.mirror() as mirror:
        box = new_box(image=bases.base("debian.tar"), network=[mirror.address])
        assert output(box, "stat -c '%U:%G %a' /etc/shadow /usr/bin/chage") == "root:shadow 640\nroot:shadow 2755\n"
        box.files.write("/etc/apt/sources.list", mirror.sources)
        output(box, f"apt-get update && apt-get install --yes --no-install-recommends sudo cron && {ACCOUNTS}")
    box.files.write("/etc/sudoers.d/ann", "ann ALL=(ALL) NOPASSWD: ALL\n")
    waiting = box.start("while read line; do $line; done", user="ann")
    checkpoint = box.checkpoint()
    checkpoint.evict()
    box.rollback(checkpoint)
    waiting.send("sudo -u ben id -un\n")
    assert waiting.read(PATIENCE) == "ben\n"
    assert not box.run("sudo -n true", user="ben").ok
    assert box.run("echo '@daily true' | crontab -", user="ben").ok
    assert output(box, "stat -c %U:%G /var/spool/cron/crontabs/ben") == "ben:crontab\n"
    if os.geteuid() == 0:
        assert "Invalid argument" in box.run("cp /bin/sh mine; chown 1000000 mine").stderr, "that is the host's root"
        assert "Invalid argument" in box.run("chgrp 1000000 mine").stderr
