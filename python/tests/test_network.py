"""The proxy and expose(), against servers that these tests start on loopback."""

import contextlib
import shutil
import socket
import ssl
import subprocess
import sys

import pytest

import deltabox
from support import execute, output, require_criu, value
from web import serving

CLIENT = """
import http.client, os, socket, urllib.error, urllib.request
GATEWAY = ('127.255.255.254', 61080)

def ask(url, method='GET', **headers):
    connection = http.client.HTTPConnection(*GATEWAY, timeout=20)
    connection.request(method, url, headers=headers)
    return connection.getresponse()

def get(url, **options):
    reply = ask(url, **options)
    return reply.status, reply.read().decode()

def rest(reply):
    try:
        return reply.read().decode()
    except ConnectionResetError:
        return 'reset'
"""


@pytest.fixture
def connected(store, no_host_proxy):
    with contextlib.ExitStack() as stack:

        def start(network, **options):
            box = stack.enter_context(deltabox.Sandbox(network=network, store=store, **options))
            execute(box, CLIENT)
            return box

        yield start


def test_only_what_is_listed_is_reached(connected, server):
    with serving() as other:
        box = connected([server.address])
        assert value(box, f"urllib.request.urlopen('http://{server.address}/?a;b').read()") == b"first, second"
        assert server.requests[0][1] == "/?a;b"
        assert value(box, f"get('http://{other.address}/')")[0] == 403
        for network in (True, False):
            box = connected(network)
            for host in ("127.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]"):
                assert value(box, f"get('http://{host}:{other.server_port}/')")[0] == 403
                assert value(box, f"ask('{host}:{other.server_port}', 'CONNECT').status") == 403
        assert "no network" in value(box, f"get('http://{other.address}/')")[1] and "proxy" not in output(box, "env")
        assert not other.requests


@pytest.mark.parametrize("moving", ["switching", "copying out", "through CRIU"])
def test_a_reply_in_flight_survives_a_checkpoint_and_no_clone_gets_it(connected, server, moving):
    if moving == "through CRIU":
        require_criu()
    box = connected([server.address], engine="criu" if moving == "through CRIU" else "fork")
    if moving == "copying out":
        execute(box, "bound = socket.socket(socket.AF_UNIX); bound.bind('/tmp/socket')")
    execute(box, f"reply = ask('http://{server.address}/slow')")
    for turn in range(2):
        box.files.write("turn", str(turn))
        during = box.checkpoint()
    server.go_on.set()
    execute(box, "import select; select.select([reply], [], [], 20)")
    arrived = box.checkpoint()
    assert value(box, "rest(reply)") == "first, second"
    during.evict()
    for checkpoint in (during, arrived):
        box.rollback(checkpoint)
        with checkpoint.fork()[0] as fork:
            for timeline in (box, fork):
                timeline.checkpoint()
                assert value(timeline, "rest(reply)") == "reset"
                assert value(timeline, f"get('http://{server.address}/')") == (200, "first, second")


def test_rules_stay_with_the_sandbox(connected, server, tmp_path):
    allowed, denied, request = connected([server.address]), connected(False), f"get('http://{server.address}/')[0]"
    open_state, shut_state = allowed.checkpoint(), denied.checkpoint()
    allowed.rollback(shut_state)
    denied.rollback(open_state)
    assert (value(allowed, request), value(denied, request)) == (200, 403)
    assert "http_proxy" in output(allowed, "env") and "proxy" not in output(denied, "env")
    with allowed.fork()[0] as one, denied.fork()[0] as other:
        assert (value(one, request), value(other, request)) == (200, 403)
    open_state.save(tmp_path / "file")
    with deltabox.Store(tmp_path / "other") as elsewhere:
        assert value(elsewhere.load(tmp_path / "file").fork()[0], request) == 403


SECURE = """
import deltabox, sys
route = deltabox.Route(f'https://{sys.argv[1]}', headers={'Authorization': 'Bearer sesame-4711'})
with deltabox.Sandbox(network=[route, sys.argv[1]], store=sys.argv[2] + '/store') as box:
    box.files.upload(sys.argv[2] + '/certificate', '/tmp/certificate')
    box.run_code('import ssl; from urllib.request import Request, urlopen')
    box.run_code('trust = ssl.create_default_context(cafile="/tmp/certificate")')
    print(box.run_code(f'urlopen(Request("{route.url}/routed", headers=dict(Authorization="none"))).read()').text)
    print(box.run_code(f'urlopen("{route.origin}/tunnelled", context=trust).read()').text)
    box.checkpoint().save(sys.argv[2] + '/archive')
"""


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the server's certificate")
def test_https_is_tunnelled_and_a_route_keeps_its_key_outside(tmp_path, monkeypatch, no_host_proxy):
    make = (
        "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *make.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))  # read once by each program
    with serving(context) as server:
        printed = subprocess.check_output([sys.executable, "-c", SECURE, server.address, tmp_path], text=True)
    assert printed == "b'first, second'\n" * 2
    seen = [(path, headers["Authorization"]) for _, path, headers in server.requests]
    assert seen == [("/routed", "Bearer sesame-4711"), ("/tunnelled", None)]
    assert b"sesame-4711" not in (tmp_path / "archive").read_bytes()


def test_the_hosts_own_proxy_is_used(connected, server, monkeypatch):
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://user:word@{server.address}")
    box = connected(["192.0.2.1"])  # reserved for documentation; only the stand-in proxy hears of it
    assert value(box, "get('http://192.0.2.1/page')") == (200, "first, second")
    assert value(box, "ask('192.0.2.1:443', 'CONNECT').status") == 200
    assert value(box, "get('http://192.0.2.2/')")[0] == 403
    assert [request[:2] for request in server.requests] == [
        ("GET", "http://192.0.2.1/page"),
        ("CONNECT", "192.0.2.1:443"),
    ]
    assert all(headers["Proxy-Authorization"] == "Basic dXNlcjp3b3Jk" for *_, headers in server.requests)
    assert "word" not in output(box, "env")


@pytest.mark.parametrize(
    "network",
    [
        ["https://example.org"],
        [deltabox.Route("https://example.org/v1", headers={})],
        [deltabox.Route("https://example.org", headers={"Key": "sesame\nHost: other"})],
    ],
)
def test_bad_rules_are_refused_without_their_secrets(network, store):
    with pytest.raises(ValueError, match=r"example\.org") as raised:
        deltabox.Sandbox(network=network, store=store)
    assert "sesame" not in f"{raised.value} {network}"


ECHO = """
import socket, threading
word = b'first'
listener = socket.create_server(({host!r}, 8000), family=socket.AF_INET6 if ':' in {host!r} else socket.AF_INET)
def answer(peer):
    with peer:
        while peer.recv(1):
            peer.sendall(word)
def serve():
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],)).start()
"""


def hear(connection):
    connection.sendall(b"?")
    return connection.recv(100)


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "::1"])
def test_expose_follows_the_sandbox_and_every_fork_has_the_port(box, host):
    execute(box, ECHO.format(host=host) + "threading.Thread(target=serve).start()")
    address = box.expose(8000)
    assert box.expose(8000) == address and address[0] == "127.0.0.1"
    with socket.create_connection(address, timeout=20) as kept:
        assert hear(kept) == b"first"
        start = box.checkpoint()
        execute(box, "word = b'second'")
        with box.fork()[0] as fork, socket.create_connection(fork.expose(8000), timeout=20) as other:
            execute(fork, "word = b'fork'")
            assert (hear(kept), hear(other)) == (b"second", b"fork")
        box.rollback(start)
        with pytest.raises(ConnectionResetError):
            kept.recv(1)
    with socket.create_connection(address, timeout=20) as fresh:
        assert hear(fresh) == b"first"
    # Nothing listens there. The reset may come before `connect` has returned.
    with pytest.raises(ConnectionResetError), socket.create_connection(box.expose(8001), timeout=20) as unheard:
        hear(unheard)
    box.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_a_visitor_that_waits_to_be_accepted_is_not_lost(box):
    execute(box, ECHO.format(host="127.0.0.1"))
    with socket.create_connection(box.expose(8000), timeout=20) as waiting:
        execute(box, "import select; select.select([listener], [], [], 20)")
        with pytest.raises(deltabox.UnsupportedState, match="from outside that it has not accepted"):
            box.checkpoint()
        execute(box, "threading.Thread(target=serve).start()")
        assert hear(waiting) == b"first"
