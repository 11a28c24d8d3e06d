"""Sockets keep their names, peers, options and unread data."""

import pytest
from harness import check_and_damage, conform, execute, install, refused, set_up

from skips import needs_root


@pytest.fixture
def box(box):
    install(box, "net")
    return box


@pytest.mark.parametrize(
    "name",
    [
        "unix_pairs",
        "unix_names",
        "unix_datagrams",
        "unix_empty_datagrams",
        "unix_rights",
        "tcp_listeners",
        "tcp_connections",
        "tcp_ended",
        "udp_sockets",
        "netlink_sockets",
    ],
)
def test_kept(box, name):
    conform(box, name)


@needs_root("a second user ID needs root")
def test_peer_credentials_of_another_user(box):
    conform(box, "unix_users")


def test_connect_that_waits_for_the_backlog_goes_on(box):
    set_up(box, "tcp_listeners")
    box.rollback(box.checkpoint())
    execute(box, "fixture.check(); fixture.finish_dialling()")


@pytest.mark.parametrize("name", ["unix_pairs", "unix_rights", "tcp_listeners", "tcp_ended", "udp_sockets"])
def test_refused_checkpoint_disturbs_nothing(box, name):
    set_up(box, name)
    # This is found last of all, so everything else has been read, on each try.
    source = "import net, socket\nserver = net.listener()\nserver.setsockopt(6, socket.TCP_DEFER_ACCEPT, 60)\n"
    refused(box, source + "client = socket.create_connection(server.getsockname())", "still being made")
    check_and_damage(box)


@pytest.mark.parametrize(
    ("source", "words", "afterwards"),
    [
        (
            "s = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)\n"
            "s.send(bytes([16, 0, 0, 0, 1, 0, 5]).ljust(16, b'\\0'))",
            "a netlink socket with unread messages",
            "assert s.recv(99)",
        ),
        (
            "a, b = net.connection(); a.send(b'ab', socket.MSG_OOB)",
            "a TCP socket with urgent data",
            "assert b.recv(1, socket.MSG_OOB) == b'b' and b.recv(9) == b'a'; a.close(); b.close()",
        ),
        (
            "a, b = socket.socketpair(); a.send(b'!', socket.MSG_OOB)",
            "a Unix socket with urgent data",
            "assert b.recv(1, socket.MSG_OOB) == b'!'",
        ),
        (
            "s = net.unix(name='/tmp/s', listen=1); c = net.unix(connect='/tmp/s'); c.send(b'early')",
            "data sent on a connection that is not yet accepted",
            "assert s.accept()[0].recv(9) == b'early'",
        ),
        (
            "s = socket.socket(type=socket.SOCK_DGRAM)\n"
            "s.setsockopt(0, socket.IP_ADD_MEMBERSHIP, bytes([224, 1, 1, 1, 127, 0, 0, 1]))",
            "a multicast group",
            "s.close()",
        ),
    ],
    ids=["netlink", "tcp-urgent", "unix-urgent", "unix-early-data", "multicast"],
)
def test_refused_by_name(box, source, words, afterwards):
    refused(box, f"import net, socket\n{source}", words)
    execute(box, afterwards)
    box.rollback(box.checkpoint())


def test_empty_datagrams_are_never_dropped_after_a_refusal(box):
    set_up(box, "unix_empty_datagrams")
    refused(box, "import net, socket\na, b = net.connection(); a.send(b'!', socket.MSG_OOB)", "urgent data")
    execute(box, "a.close(); b.close()")
    box.rollback(box.checkpoint())
    check_and_damage(box)
    box.checkpoint()
    execute(box, "fixture.sender.send(b'new')")
    box.rollback(box.checkpoint())
    execute(box, "assert fixture.receiver.recv(9) == b'new'")


@pytest.mark.parametrize("kind", ["tcp", "local", "terminal"])
def test_no_byte_is_lost_or_repeated_under_traffic(box, kind):
    install(box, "traffic")
    execute(box, f"import traffic; traffic.{kind}()")
    for _ in range(4):
        checkpoint = box.checkpoint()
        execute(box, "traffic.advance()")
        box.rollback(checkpoint)
        execute(box, "traffic.advance()")


def test_rollbacks_do_not_let_a_blocked_writer_on(box):
    execute(box, "import net\nwriter, reader = net.connection()\nheld, more = len(net.fill(writer)), 0")
    for _ in range(5):
        box.rollback(box.checkpoint())
        execute(box, "more += len(net.fill(writer))")
    execute(box, "assert more < held, (more, held)")
