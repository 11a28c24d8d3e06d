"""Argument lists, commands of any length, and the user that a command runs as."""

import asyncio
import hashlib
import signal
from pathlib import Path

import pytest

import bases
import microvms

PADDING = ": " + 200_000 * "x" + "; "


def test_a_list_reaches_the_program_as_it_is(box):
    words = ["a b", "$HOME", "*", "", "; exit 3", "é\n", "\udcff"]
    result = box.run(["printf", "%s|", *words])
    assert result.stdout_bytes == "".join(word + "|" for word in words).encode("utf-8", "surrogateescape")
    assert box.run(("cat", Path("answer.py"), "-"), cwd="src", stdin="in").stdout == "ANSWER = 42\nin"
    assert asyncio.run(box.aio.run(["sh", "-c", "exit 3"])).exit_code == 3
    assert box.run(["sleep", "60"], timeout=0.05).timed_out


def test_a_list_is_found_on_the_commands_path(box):
    box.run("mkdir a b; echo no >a/tool; printf '#!/bin/sh\\necho $0' >b/tool; chmod +x b/tool")
    assert box.run(["tool"], env={"PATH": "/missing:README:a:b"}).stdout == "b/tool\n"
    assert box.run(["./tool"], cwd="b").stdout == "./tool\n"
    assert box.run(["tool"], env={"PATH": "a"}).exit_code == 126


def test_a_started_list_is_the_process_itself(box):
    process = box.start(["sh", "-c", "echo $$; echo err >&2; echo out"])
    assert process.wait() == 0
    assert process.read() == f"{process.pid}\nerr\nout\n"


def test_a_program_that_cannot_run_says_why(box):
    for contents, code, cause in [
        ("#!/bin/sh\r\necho\r\n", 127, "carriage return"),
        ("\ufeff#!/bin/sh\necho\n", 126, "byte order mark"),
        ("#!/missing\n", 127, "#!/missing"),
        ("echo\n", 126, "no #! line"),
    ]:
        box.files.write("script", contents)
        box.run("chmod +x script")
        result = box.run(["./script"])
        assert result.exit_code == code
        assert cause in result.stderr
    result = box.run(["no-such-program"])
    assert (result.exit_code, result.stderr) == (127, "execute no-such-program: command not found on the PATH\n")
    with pytest.raises(FileNotFoundError, match="no-such-program"):
        box.start(["no-such-program"])
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.run(["true"], cwd="nowhere")


@pytest.mark.parametrize(
    ("command", "error"),
    [([], ValueError), ([""], ValueError), (["a\0"], ValueError), (["ls", 1], TypeError), (b"ls", TypeError)],
)
def test_a_bad_list_is_refused(box, command, error):
    with pytest.raises(error):
        box.run(command)


@pytest.mark.parametrize("call", ["run", "start", "shell"])
def test_a_long_here_document(box, call):
    text = "".join(f"line {i} é '$HOME' \\ `x`\t!\n" for i in range(8_000 if call == "shell" else 80_000))
    outcome = getattr(box, call)(f"cat >long <<'EOF'\n{text}EOF\n")
    assert (outcome.wait() if call == "start" else outcome.exit_code) == 0
    assert box.files.read("long") == text
    box.files.remove("long")
    assert not box.diff()


def test_a_long_command_behaves_as_a_short_one(box):
    for command in ["echo $0 $# $-; cat; ls /proc/$$/fd; env; exit 4", "missing", "kill $$", "sh -c 'kill $$'"]:
        assert box.run(PADDING + command, stdin="in") == box.run(": x; " + command, stdin="in")
    assert box.run(PADDING + "\nif then") == box.run(": x; \nif then")


def test_a_checkpoint_in_the_middle_of_a_long_command(box):
    process = box.start(f"echo ready; read word\n{PADDING}\necho $word")
    assert process.read(None) == "ready\n"
    middle = box.checkpoint()
    process.kill()
    assert process.wait() == -signal.SIGKILL
    middle.evict()
    box.rollback(middle)
    process.send("on\n")
    assert (process.wait(), process.read()) == (0, "on\n")


def test_long_arguments_and_environments(box):
    box.run("printf '#!/bin/sh -e\\nprintf %%s \"$@\" | md5sum' >sum; chmod +x sum")
    for words in (["a", 300_000 * "b", "c", 3_000_000 * "d"], [f"{i:0999}" for i in range(1800)]):
        assert box.run(["./sum", *words]).stdout.split()[0] == hashlib.md5("".join(words).encode()).hexdigest()
    env = {f"V{i}": 100_000 * "v" for i in range(18)}
    assert box.run("echo ${#V17}", env=env).stdout == "100000\n"
    with pytest.raises(ValueError, match=r"BIG.*128 KiB"):
        box.run("true", env={"BIG": 200_000 * "v"})
    with pytest.raises(ValueError, match="ARG_MAX"):
        box.run(["true", *70 * [100_000 * "a"]])


@pytest.fixture
def peopled(box):
    box.files.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nann:x:1200:1300::/home/ann:/bin/sh\n")
    box.files.write("/etc/group", "root:x:0:\nanns:x:1300:\ncrew:x:1400:bob,ann\nother:x:1500:joann\n")
    return box


WHO = 'echo $(id -u) $(id -G) "$HOME" "$USER" "$LOGNAME"'


def test_a_command_runs_as_a_user(peopled):
    for user, who in [
        ("ann", "1200 1300 1400 /home/ann ann ann"),
        (1200, "1200 1300 1400 /home/ann ann ann"),
        ("1200:other", "1200 1500 /home/ann ann ann"),
        ("77:88", "77 88 /"),
        (0, "0 0 /root root root"),
    ]:
        assert peopled.run(WHO, user=user).stdout.strip() == who
    assert peopled.run(["printenv", "HOME"], user="ann", env={"HOME": "/tmp"}).stdout == "/tmp\n"
    peopled.run("chmod 700 .")
    assert peopled.run(["pwd"], user="ann").stdout == "/workspace\n"


def test_a_started_user_lasts_through_a_rollback(peopled):
    process = peopled.start("read; " + WHO, user="ann")
    peopled.rollback(peopled.checkpoint())
    process.send("\n")
    assert (process.wait(), process.read()) == (0, "1200 1300 1400 /home/ann ann ann\n")


def test_files_are_given_to_a_user(peopled, workspace):
    peopled.rollback(peopled.checkpoint())
    peopled.files.write("src/new/file", "text", user="ann")
    peopled.files.write("README", "text", user="ann:crew")
    peopled.files.write("README", "more")
    peopled.files.write("back", "text", user="ann")
    peopled.files.write("back", "text", user="root")
    peopled.files.upload(workspace, "copy", user=77)
    with peopled.fork()[0] as fork:
        owners = fork.run("stat -c %u:%g src src/new src/new/file README back copy copy/src/*").stdout.split()
    assert owners == ["0:0", "1200:1300", "1200:1300", "1200:1400", "0:0", "77:0", "77:0"]


def test_an_unknown_user_is_named(peopled):
    for call in (peopled.run, peopled.start):
        with pytest.raises(ValueError, match='user "bob"'):
            call("true", user="bob")
    with pytest.raises(ValueError, match='group "none"'):
        peopled.files.write("new/file", "", user="ann:none")
    assert not peopled.files.exists("new")
    for user, error in [(-1, ValueError), ("", ValueError), (True, TypeError), (1.0, TypeError)]:
        with pytest.raises(error, match="user"):
            peopled.run("true", user=user)


def test_a_user_that_was_just_added_can_be_used(new_box):
    box = new_box(image=bases.base("debian.tar"))
    assert box.run("groupadd -g 900 crew && useradd -m -u 1234 -G crew ann").ok
    assert box.run(["id"], user="ann").stdout == "uid=1234(ann) gid=1234(ann) groups=1234(ann),900(crew)\n"
    process = box.start('touch ~/made; stat -c %U ~/made "$(tty)"', user="ann", pty=True)
    assert (process.wait(), process.read().split()) == (0, ["ann", "ann"])
    assert box.files.stat("/home/ann/made").st_uid == 1234


@pytest.mark.parametrize("kind", microvms.KINDS)
def test_the_calls_reach_a_microvm(kind, request, new_box, workspace):
    with microvms.using(kind, request), new_box(isolation="microvm") as vm:
        assert vm.run(["sh", "-c", PADDING + "id -u"], user=77).stdout == "77\n"
        assert vm.run(["missing"]).exit_code == 127
        process = vm.start("read; stty size", pty=True)
        vm.files.upload(workspace, "copy", user="5:6")
        vm.files.mkdir("made", user=7)
        vm.rollback(vm.checkpoint())
        vm.files.rename("copy", "made/moved")
        status = vm.files.stat("made/moved/README")
        assert (status.st_uid, status.st_mtime_ns) == (5, (workspace / "README").stat().st_mtime_ns)
        process.resize(10, 20)
        process.send("\n")
        assert (process.wait(), process.read()) == (0, "\r\n10 20\r\n")
