"""An exposed port serves only the user who exposed it."""

import contextlib
import os
import socket

import pytest

import deltabox
import microvms
from skips import needs_root
from support import PATIENCE, execute, value

LISTENER = "import socket; listener = socket.create_server(('127.0.0.1', 8000))"
NEXT_MESSAGE = "listener.accept()[0].recv(99)"
OTHER_USER = 4242


@pytest.fixture(params=["process", "microvm"])
def listening(request, store):
    machine = microvms.using("stand-in", request) if request.param == "microvm" else contextlib.nullcontext()
    with machine, deltabox.Sandbox(store=store, isolation=request.param) as box:
        execute(box, LISTENER)
        yield box


def test_its_owner_is_served_over_either_kind_of_socket(listening):
    host, port = listening.expose(8000)
    for name in (host, f"::ffff:{host}"):
        with socket.create_connection((name, port), PATIENCE) as client:
            client.sendall(b"mine")
            client.shutdown(socket.SHUT_WR)
            assert value(listening, NEXT_MESSAGE) == b"mine"


def as_other_user(action):
    """Gives whether a child that runs it as another user ends without an exception."""
    if not (child := os.fork()):
        try:
            os.setuid(OTHER_USER)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@needs_root("it connects as a second user")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_another_user_is_reset_and_nothing_of_theirs_gets_in(listening, caplog):
    address = listening.expose(8000)

    def visit():
        with pytest.raises(ConnectionError), socket.create_connection(address, PATIENCE) as client:
            client.sendall(b"theirs")
            client.recv(1)

    def leave_at_once():
        for _ in range(50):
            with contextlib.suppress(ConnectionError), socket.create_connection(address, PATIENCE) as client:
                client.sendall(b"theirs")

    assert as_other_user(visit) and as_other_user(leave_at_once)
    with socket.create_connection(address, PATIENCE) as client:
        client.sendall(b"mine")
        assert value(listening, NEXT_MESSAGE) == b"mine"
    assert f"it is from user {OTHER_USER}" in caplog.text
