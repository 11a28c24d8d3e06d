"""Forks share the files of their lower layers, and none can tell what another does to them."""

from support import execute, value

OPENER = """
import os, threading
errors, done = [], threading.Event()

def open_until_done():
    while not done.is_set():
        try:
            os.close(os.open("README", os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            errors.append(error.strerror)
        done.wait(1e-5)

(opener := threading.Thread(target=open_until_done)).start()
"""


def test_an_open_that_may_not_block_succeeds_while_a_sibling_copies_the_file_up(box):
    start = box.checkpoint()
    with start.fork()[0] as reader:
        execute(reader, OPENER)
        for _ in range(100):
            execute(box, "open('README', 'a').close()")
            box.rollback(start)
        assert value(reader, "done.set(); opener.join(); errors") == []
