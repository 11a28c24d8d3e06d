"""Pseudo-terminals keep their settings, their unread data and their sessions."""

import pytest
from harness import check_and_damage, conform, execute, refused, set_up


@pytest.mark.parametrize("name", ["terminal_data", "terminal_sessions"])
def test_kept(box, name):
    conform(box, name)


def test_refused_checkpoint_disturbs_nothing(box):
    set_up(box, "terminal_data")
    source = "import os, tty\nmaster, slave = os.openpty()\ntty.setraw(slave)\nos.write(master, b'x' * 6000)"
    refused(box, source, "a terminal with more unread input")
    execute(box, "left = 6000\nwhile left: left -= len(os.read(slave, left))\nos.close(master); os.close(slave)")
    box.checkpoint()
    check_and_damage(box)


BASH = """
import os, pty, select

pid, master = pty.fork()
if pid == 0:
    os.execve("/bin/bash", ["bash", "--norc", "-i"], {"PS1": "ready> ", "TERM": "dumb", "PATH": os.environ["PATH"]})

def press(keys, until):
    os.write(master, keys)
    seen = b""
    while until not in seen:
        assert select.select([master], [], [], 10)[0], seen
        seen += os.read(master, 4096)

press(b"", b"ready> ")
press(b"(echo $((6 * 7)); exec sed s/in/out/)\\n", b"42")
press(b"half a line in", b"line in")
"""


def test_interactive_bash_keeps_job_control(box):
    execute(box, BASH)
    checkpoint = box.checkpoint()
    for _ in range(2):
        execute(
            box,
            """
press(b"\\n", b"half a loute")
press(b"\\x1a", b"Stopped")
press(b"fg\\nin\\n", b"\\nout")
press(b"\\x03", b"ready> ")
press(b"echo $? >/dev/tty\\n", b"130")
""",
        )
        box.rollback(checkpoint)
