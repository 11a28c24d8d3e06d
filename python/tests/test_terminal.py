"""Commands that are started on a terminal."""

import asyncio
import hashlib
import signal

import pytest

import deltabox
from support import PATIENCE, execute, output, read_until, require_criu, value, wait_until

BASH = ["bash", "--norc", "-i"]
AWAIT_FILE = "until [ -e go ]; do sleep 0.01; done"


def finish(process):
    return process.wait(PATIENCE), process.read()


def read_past(process, wanted):
    text = ""
    while wanted not in text:
        piece = process.read(PATIENCE)
        assert piece, f"the output stopped at {text!r}"
        text += piece


def test_it_is_a_controlling_terminal(box):
    process = box.start("tty; stty size; echo $TERM; echo err >/dev/stderr; echo tty >/dev/tty; exit 3", pty=True)
    assert finish(process) == (3, "/dev/pts/0\r\n24 80\r\nxterm-256color\r\nerr\r\ntty\r\n")
    assert finish(box.start("tty; echo $TERM", pty=True, env={"TERM": "dumb"})) == (0, "/dev/pts/0\r\ndumb\r\n")


def test_keys_are_typed(box):
    process = box.start(["wc", "-m"], pty=True)
    process.send("aé\x7f\nrest", close=True)
    assert finish(process) == (0, "aé\b \b\r\nrest6\r\n")
    with pytest.raises(BrokenPipeError):
        process.send("late")
    process = box.start(["sleep", "100"], pty=True)
    process.send(100 * "typed far ahead\n")
    process.send("\x03")
    assert process.wait(PATIENCE) == -signal.SIGINT


def test_resizing_signals_the_program(box):
    process = box.start("trap 'stty size; exit' WINCH; echo ready; while sleep 0.01; do :; done", pty=True)
    read_until(process, "ready\r\n")
    asyncio.run(process.aio.resize(50, 132))
    assert finish(process) == (0, "50 132\r\n")
    process.resize(1, 1)
    with pytest.raises(ValueError, match="rows"):
        process.resize(0, 80)
    with pytest.raises(ValueError, match="no terminal"):
        box.start("cat").resize(24, 80)


def test_the_last_output_is_not_lost(box):
    expected = "".join(f"{i}\r\n" for i in range(1, 20_001))
    for _ in range(5):
        assert finish(box.start(["seq", "20000"], pty=True)) == (0, expected)


def test_a_terminal_outlasts_its_descriptors(box):
    process = box.start(f"echo ready; exec &>/dev/null </dev/null; {AWAIT_FILE}; echo back >/dev/tty", pty=True)
    read_until(process, "ready\r\n")
    box.rollback(box.checkpoint())
    box.files.write("go", "")
    assert finish(process) == (0, "back\r\n")


def test_what_it_left_in_the_background_is_still_heard(box):
    process = box.start(f"trap '' HUP; ({AWAIT_FILE}; echo late) &", pty=True)
    assert process.wait(PATIENCE) == 0
    box.rollback(box.checkpoint())
    box.files.write("go", "")
    assert wait_until(process.read).startswith("late")
    wait_until(lambda: output(box, "ls /dev/pts") == "ptmx\n")


def test_job_control_lasts_through_a_rollback(box):
    bash = box.start(BASH, pty=True)
    bash.send("sh -c 'echo first-$0; exec sleep 100'\n")
    read_until(bash, "first-sh\r\n")
    box.rollback(box.checkpoint())
    bash.send("\x1a")
    read_past(bash, "Stopped")
    box.rollback(box.checkpoint())
    bash.send("fg\n")
    wait_until(lambda: "S+" in output(box, "ps -C sleep -o stat="))
    bash.send("\x03")
    wait_until(lambda: all("sleep" not in process.command for process in box.processes()))
    bash.send("echo status-$?\n")
    read_past(bash, "status-130")
    bash.kill()
    assert bash.wait(PATIENCE) == -signal.SIGKILL


def through_a_fork(box, checkpoint, _):
    with checkpoint.fork()[0] as fork:
        return fork.checkpoint()


def through_the_disk(_, checkpoint, __):
    checkpoint.evict()
    return checkpoint


def through_an_archive(box, checkpoint, directory):
    checkpoint.save(directory / "archive")
    checkpoint.release()
    return box.store.load(directory / "archive")


@pytest.mark.parametrize("journey", [through_a_fork, through_the_disk, through_an_archive])
def test_a_checkpoint_has_the_output_the_line_the_size_and_the_modes(box, journey, tmp_path):
    process = box.start("stty erase '#'; echo unread; touch ready; read line; echo \"<$line>\"; stty size", pty=True)
    wait_until(lambda: box.files.exists("ready"))
    process.resize(30, 100)
    process.send("halx")
    checkpoint = box.checkpoint()
    for _ in range(2):
        process.send("#f\n")
        assert finish(process) == (0, "unread\r\nhalx\b \bf\r\n<half>\r\n30 100\r\n")
        box.rollback(checkpoint := journey(box, checkpoint, tmp_path))


@pytest.mark.parametrize("modes", ["-echo", "raw -echo"])
def test_a_checkpoint_has_much_unread_input(box, modes):
    text = "".join(f"line {i}\n" for i in range(3000))
    process = box.start(f"stty {modes}; echo ready; {AWAIT_FILE}; head -c {len(text)} | md5sum", pty=True)
    read_until(process, "\n")
    process.send(text)
    box.rollback(box.checkpoint())
    box.files.write("go", "")
    assert finish(process)[1].split()[0] == hashlib.md5(text.encode()).hexdigest()


def test_checkpoints_during_a_flood_lose_and_repeat_nothing(box):
    process = box.start("stty raw; seq 300000", pty=True)
    for _ in range(5):
        box.rollback(box.checkpoint())
    assert finish(process) == (0, "".join(f"{i}\n" for i in range(1, 300_001)))


def test_stopped_output_stays_stopped(box):
    process = box.start("read -s; touch writing; echo held", pty=True)
    process.send("\x13\n")
    wait_until(lambda: box.files.exists("writing"))
    box.rollback(box.checkpoint())
    assert "held" not in process.read(0.05)
    process.send("\x11")
    read_until(process, "held\r\n")


def test_a_slave_that_was_opened_close_on_exec_keeps_each_descriptors_flag(box):
    execute(
        box,
        """
        import fcntl, os
        master, _ = os.openpty()
        peer = fcntl.ioctl(master, 0x5441, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)  # TIOCGPTPEER
        os.dup2(peer, 40)
        """,
    )
    for _ in range(2):
        box.rollback(box.checkpoint())
        assert value(box, "os.get_inheritable(peer), os.get_inheritable(40)") == (False, True)


def test_criu_keeps_a_lone_process_and_refuses_its_jobs_by_name(new_box):
    require_criu()
    box = new_box(engine="criu")
    process = box.start("echo ready; read line; echo $line; sleep 100 & echo started; wait", pty=True)
    read_until(process, "ready\r\n")
    process.send("ha")
    box.rollback(box.checkpoint())
    process.send("lf\n")
    assert read_until(process, "started\r\n") == "half\r\nhalf\r\nstarted\r\n"
    with pytest.raises(deltabox.UnsupportedState, match=r"terminal with process .*sleep"):
        box.checkpoint()
