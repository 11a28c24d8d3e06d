"""Routes through CONNECT, and a proxy that is full. The servers are these tests' own, on loopback."""

import contextlib
import resource

import pytest

import deltabox
import microvms
from support import execute, value, wait_until

CLIENT = """
import http.client, resource, socket, ssl
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

def proxy():
    return http.client.HTTPConnection('127.255.255.254', 61080, timeout=60)

def tunnel(address):
    connection = proxy()
    connection.set_tunnel(address)
    connection.connect()
    return connection

def get(connection, url, method='GET', **headers):
    connection.request(method, url, headers=headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()

def failure(action):
    try:
        action()
    except OSError as error:
        return str(error)
"""
WHOLE = (200, "first, second")


@pytest.fixture(params=["process", "microvm"])
def connected(request, store, no_host_proxy):
    with contextlib.ExitStack() as stack:
        if request.param == "microvm":
            stack.enter_context(microvms.using("stand-in", request))

        def start(*network):
            box = stack.enter_context(deltabox.Sandbox(network=network, store=store, isolation=request.param))
            execute(box, CLIENT)
            return box

        yield start


def test_plain_http_in_a_tunnel_gets_the_key(connected, server):
    box = connected(deltabox.Route(f"http://{server.address}", headers={"Key": "sesame"}))
    execute(box, f"kept = tunnel('{server.address}')")
    assert value(box, "get(kept, '/one', Key='none')") == WHOLE
    assert value(box, "get(kept, 'http://other.invalid/two', Host='other.invalid')") == WHOLE
    assert value(box, "get(kept, '/', 'TRACE')")[0] == 403
    seen = [(path, headers["Key"], headers["Host"]) for _, path, headers in server.requests]
    assert seen == [("/one", "sesame", server.address), ("/two", "sesame", server.address)]


@pytest.mark.parametrize("others", [[], ["*"]])
def test_tls_to_a_route_is_told_what_to_call(connected, server, monkeypatch, others):
    monkeypatch.setenv("https_proxy", f"http://{server.address}")  # only this stand-in could hear of the name
    box = connected(deltabox.Route("https://api.invalid", headers={"Key": "sesame"}), *others)
    complaint = value(box, "failure(lambda: tunnel('api.invalid:443'))")
    assert "403" in complaint and "has a Route" in complaint and "call http://api.invalid instead" in complaint
    assert not server.requests


def test_tls_on_a_routes_own_port_is_denied_and_the_host_is_told_why(connected, server, caplog):
    box = connected(deltabox.Route(f"https://{server.address}", headers={"Key": "sesame"}))
    handshake = f"ssl.create_default_context().wrap_socket(tunnel('{server.address}').sock, server_hostname='api')"
    assert "access denied" in value(box, f"failure(lambda: {handshake})")
    wait_until(lambda: f"call http://{server.address} instead" in caplog.text)


@pytest.fixture
def files_allowed():
    """Sets this program's soft limit on open files, of which the proxy's limit is a quarter."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda count: resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_idle_connections_give_way_and_a_slow_reply_does_not(connected, server, files_allowed):
    box = connected(server.address)
    files_allowed(1024)
    execute(box, f"slow = proxy(); slow.request('GET', 'http://{server.address}/slow'); reply = slow.getresponse()")
    execute(box, "idle = [proxy() for _ in range(400)]")
    execute(box, f"for one in idle[:150]: get(one, 'http://{server.address}/')")
    execute(box, "for one in idle[150:]: one.connect()")
    execute(box, "for one in idle[300:]: one.send(b'GET ht')")
    assert value(box, f"get(proxy(), 'http://{server.address}/')") == WHOLE
    server.go_on.set()
    assert value(box, "reply.read()") == b"first, second"


def test_silent_tunnels_are_kept_and_hold_nothing_up(connected, server, files_allowed):
    server.handle_error = lambda *_: None  # they end with a reset
    box = connected(server.address)
    files_allowed(1200)
    execute(box, f"kept = [tunnel('{server.address}') for _ in range(270)]")
    assert value(box, f"get(proxy(), 'http://{server.address}/')") == WHOLE
    assert value(box, "get(kept[0], '/')") == WHOLE
