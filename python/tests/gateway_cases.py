"""Names and plain TCP. test_gateway.py runs these, on a network that has only the servers below."""

import contextlib
import os
import resource
import socket
import socketserver
import struct
import subprocess
import threading

import pytest

import deltabox
import microvms
from support import PATIENCE, execute, output, value

PUBLIC, OTHER, PRIVATE, NOWHERE = "203.0.113.5", "203.0.113.6", "10.1.2.3", "203.0.113.99"
A, TXT, AAAA, SRV = 1, 16, 28, 33
RECORDS = {
    **{(name, A): socket.inet_aton(PUBLIC) for name in ("one.test", "two.test", "a.many.test", "b.many.test")},
    ("private.many.test", A): socket.inet_aton(PRIVATE),
    ("nowhere.many.test", A): socket.inet_aton(NOWHERE),
    ("six.test", AAAA): socket.inet_pton(socket.AF_INET6, "2001:db8::5"),
    ("_db._tcp.many.test", SRV): struct.pack(">3H", 1, 2, 7000) + b"\1a\4many\4test\0",
    ("a.many.test", TXT): 3 * (b"\xc8" + 200 * b"x"),
}
CLIENT = """
import errno, select, socket, urllib.request

def outcome(action, *arguments):
    try:
        return action(*arguments)
    except socket.gaierror as error:
        return {socket.EAI_NONAME: 'unknown', socket.EAI_AGAIN: 'no resolver'}[error.errno]
    except OSError as error:
        return errno.errorcode[error.errno]

def dial(host, port=7000):
    return socket.create_connection((host, port), 20)

def finish(connection, data=b''):
    with connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile().read()

def talk(host, port=7000):
    connection = outcome(dial, host, port)
    return connection if isinstance(connection, str) else finish(connection)

def start(host, port):
    connection = socket.socket()
    connection.setblocking(False)
    assert connection.connect_ex((host, port)) == errno.EINPROGRESS
    return connection

def result(connection):
    assert select.select([], [connection], [], 20)[1]
    return errno.errorcode.get(connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR), 'connected')
"""
GREETING = "SSH-2.0-greeter\n"
WHOLE = GREETING + "0"


class Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        query, reply_through = self.request
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        name, kind = ".".join(labels), int.from_bytes(query[at + 1 : at + 3], "big")
        self.server.asked.add(name)
        data, exists = RECORDS.get((name, kind)), any(name == known for known, _ in RECORDS)
        header = query[:2] + struct.pack(">5H", 0x8180 if exists else 0x8183, 1, bool(data), 0, 0)
        answer = struct.pack(">3HIH", 0xC00C, kind, 1, 0, len(data)) + data if data else b""
        reply_through.sendto(header + query[12 : at + 5] + answer, self.client_address)


class Greeter(socketserver.BaseRequestHandler):
    """Speaks first, and once the client has finished says how much it sent."""

    def handle(self):
        count = 0
        with contextlib.suppress(ConnectionError):
            self.request.sendall(GREETING.encode())
            while data := self.request.recv(1 << 20):
                if data == b"reset":
                    self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    self.request.close()
                    return
                if data.startswith(b"SSH"):
                    return
                count += len(data)
            self.request.sendall(b"%d" % count)


class EveryAddress(socketserver.ThreadingTCPServer):
    address_family, daemon_threads, request_queue_size = socket.AF_INET6, True, 1024


@pytest.fixture(scope="module", autouse=True)
def resolver():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "test_gateway.py runs this file"
    with socketserver.UDPServer(("127.0.0.1", 53), Resolver) as names, EveryAddress(("::", 7000), Greeter) as greeter:
        names.asked = set()
        for server in (names, greeter):
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield names
        for server in (names, greeter):
            server.shutdown()


@pytest.fixture
def asked(resolver):
    resolver.asked.clear()
    return resolver.asked


@pytest.fixture
def connected(new_box):
    def start(network, **options):
        box = new_box(network=network, **options)
        execute(box, CLIENT)
        return box

    return start


@pytest.fixture(params=["process", "microvm"])
def isolation(request):
    with microvms.using("stand-in", request) if request.param == "microvm" else contextlib.nullcontext():
        yield request.param


def test_the_rules_are_the_proxys(connected, isolation, asked, caplog):
    network = ["one.test", "two.test:7001", "*.many.test", "six.test", OTHER, "localhost:7000", "127.0.0.1:7001"]
    box = connected(network, isolation=isolation)
    expected = {
        ("ONE.test.", 7000): WHOLE,
        ("a.many.test", 7000): WHOLE,
        ("six.test", 7000): WHOLE,
        (OTHER, 7000): WHOLE,
        (f"::ffff:{OTHER}", 7000): WHOLE,
        ("localhost", 7000): WHOLE,
        ("localhost", 7001): "ECONNREFUSED",
        ("one.test", 7001): "ECONNREFUSED",
        ("two.test", 7000): "ECONNREFUSED",
        ("private.many.test", 7000): "ECONNREFUSED",
        (PUBLIC, 7000): "ECONNREFUSED",
        (PRIVATE, 7000): "ECONNREFUSED",
        ("nowhere.many.test", 7000): "EHOSTUNREACH",
        ("missing.many.test", 7000): "unknown",
        ("secret.one.test", 7000): "unknown",
    }
    assert value(box, f"{{to: talk(*to) for to in {list(expected)}}}") == expected
    assert {name for name in asked if not name.endswith(".many.test")} == {"one.test", "two.test", "six.test"}
    for reason in ("secret.one.test is not in", "two.test:7000 is not in", f"test:7000, at {PRIVATE}", "unreachable"):
        assert caplog.text.count(reason) == 1


def test_everything_public_and_nothing_at_all(connected, asked):
    ask = f"[talk(host) for host in ('one.test', '{OTHER}', '{PRIVATE}')]"
    assert value(connected(False), ask) == ["no resolver", "ENETUNREACH", "ENETUNREACH"]
    assert not asked
    assert value(connected(True), ask) == [WHOLE, WHOLE, "ECONNREFUSED"]


def test_a_connection_is_like_any_other(connected, caplog):
    box = connected(["one.test"])
    execute(box, "own = [socket.create_server(('0.0.0.0', port)) for port in (7000, 53)]")
    execute(box, "kept = dial('one.test'); address = socket.gethostbyname('one.test')")
    assert value(box, "kept.getpeername() == (address, 7000), socket.gethostbyaddr(address)[0]") == (True, "one.test")
    assert value(box, "select.select(own, [], [], 0)[0]") == []
    execute(box, "own[0].close(); socket.create_server(('0.0.0.0', 7000)).close()")
    assert value(box, "finish(kept, bytes(30_000_000))") == GREETING + "30000000"
    assert value(box, "[result(start(address, port)) for port in (7000, 7001)]") == ["connected", "ECONNREFUSED"]
    execute(box, "cut = dial(address); cut.recv(100); cut.send(b'reset')")
    assert value(box, "outcome(cut.recv, 1)") == "ECONNRESET"
    execute(box, "socket.getaddrinfo('one.test', 0, socket.AF_INET, flags=socket.AI_ADDRCONFIG)")
    execute(box, "udp = socket.socket(type=socket.SOCK_DGRAM); udp.connect((address, 7000)); udp.send(b'?')")
    assert value(box, "outcome(udp.recv, 1)") == "ECONNREFUSED"
    assert "UDP to one.test:7000" in caplog.text


JAVA = """
class Client {
    public static void main(String[] none) throws Exception {
        var connection = new java.net.Socket("one.test", 7000);
        connection.shutdownOutput();
        connection.getInputStream().transferTo(System.out);
    }
}
"""
NODE = """
const dns = require('dns').promises;
console.log(await (await fetch(process.argv[2])).text());
console.log((await dns.resolve4('a.many.test'))[0] == (await dns.lookup('a.many.test')).address);
const [service] = await dns.resolveSrv('_db._tcp.many.test'), [text] = await dns.resolveTxt('a.many.test');
console.log(service.name, text.join('').length);
"""


def test_real_clients(connected, server, tmp_path):
    route = deltabox.Route(f"http://localhost:{server.server_port}", headers={"Key": "sesame"})
    box = connected(["one.test", "*.many.test", route])
    box.files.upload(os.environ["GO_CLIENT"], "client")
    box.files.write("Client.java", JAVA)
    box.files.write("client.js", f"(async () => {{ {NODE} }})()")
    assert output(box, "./client one.test:7000") == output(box, "java -XX:TieredStopAtLevel=1 Client.java") == WHOLE
    assert output(box, f"node client.js {route.url}") == "first, second\ntrue\na.many.test 600\n"
    assert server.requests[0][2]["Key"] == "sesame"
    assert "remote software version greeter" in box.run("ssh -v -F none -p 7000 one.test", timeout=PATIENCE).stderr
    redis = ["redis-server", "--bind", PUBLIC, "--protected-mode", "no", "--save", ""]
    with subprocess.Popen(redis, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as started:
        try:
            assert any("Ready to accept" in line for line in started.stdout)
            assert output(box, "RES_OPTIONS=use-vc redis-cli -h one.test ping") == "PONG\n"
        finally:
            started.kill()


def test_a_route_and_the_hosts_own_proxy(connected, server, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://{server.address}")
    box = connected([deltabox.Route("http://api.test", headers={"Key": "sesame"}), "behind.test"])
    assert value(box, "dial('behind.test', 22).close()") is None
    execute(box, "direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))")
    assert value(box, "direct.open('http://api.test/one').read()") == b"first, second"
    execute(box, "urllib.request.urlopen(f'http://{socket.gethostbyname(\"api.test\")}/two').read()")
    assert value(box, "talk('api.test', 443)") == "ECONNREFUSED"
    seen = [(path, headers["Key"]) for _, path, headers in server.requests]
    assert seen == [("behind.test:22", None), ("http://api.test/one", "sesame"), ("http://api.test/two", "sesame")]


def test_connections_survive_a_checkpoint_and_addresses_survive_everything(connected, isolation):
    box = connected(["*.many.test", "127.0.0.1:7000"], isolation=isolation)
    execute(box, "address = socket.gethostbyname('a.many.test'); kept = [dial(address), dial('127.0.0.1')]")
    execute(box, "kept[1].send(b'a'); unnoticed = start(address, 7000); select.select([], [unnoticed], [], 20)")
    start = box.checkpoint()
    assert value(box, "[finish(one, b'abc') for one in kept]") == [GREETING + "3", GREETING + "4"]
    start.evict()
    box.rollback(start)
    with start.fork()[0] as fork:
        for timeline in (box, fork):
            assert value(timeline, "outcome(unnoticed.connect, (address, 7000))") == "ECONNRESET"
            timeline.checkpoint()
            assert value(timeline, "[outcome(one.recv, 1) for one in kept]") == 2 * ["ECONNRESET"]
            assert value(timeline, "talk(address), talk('127.0.0.1'), talk('b.many.test')") == 3 * (WHOLE,)
    address = value(box, "address")
    box.rollback(start, processes=False)
    assert output(box, ["bash", "-c", f"head -1 </dev/tcp/{address}/7000"]) == GREETING


UNFINISHED = """
address = socket.gethostbyname('a.many.test')
waiting = start(address, 7002)
failed = [start(address, 7001), start(socket.gethostbyname('nowhere.many.test'), 7000)]
asking, refused = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
asking.connect(('198.19.255.254', 53)); asking.send(bytes(12))
refused.connect((address, 7000)); refused.send(b'?')
for one in (*failed, asking, refused):
    select.select([one], [], [], 20)
"""


def test_each_sandbox_keeps_its_rules_whatever_it_loads(connected, other_store, tmp_path):
    with socket.create_server((PUBLIC, 7002), backlog=0) as full, socket.create_connection((PUBLIC, 7002)):
        first = connected(["*.many.test"])
        execute(first, UNFINISHED)
        start = first.checkpoint()
        start.save(tmp_path / "archive")
        full.listen(16)
        loaded = other_store.load(tmp_path / "archive")
        for network, checkpoint, store, connect, talk in [
            (False, start, first.store, "ECONNREFUSED", "ENETUNREACH"),
            (["one.test"], start, first.store, "ECONNREFUSED", "ECONNREFUSED"),
            (False, loaded, other_store, "ECONNREFUSED", "ENETUNREACH"),
            (["*.test"], loaded, other_store, "connected", WHOLE),
        ]:
            box = connected(network, store=store)
            box.rollback(checkpoint)
            assert value(box, "result(waiting), talk(address)") == (connect, talk)
            box.rollback(box.checkpoint())
            assert value(box, "[result(one) for one in (*failed, refused)]") == 3 * ["ECONNREFUSED"]
            assert value(box, "asking.getpeername()") == ("198.19.255.254", 53)


def test_a_server_inside_comes_before_the_hosts_loopback(connected, caplog):
    box = connected(["localhost:7000"])
    execute(box, "outside = dial('127.0.0.1'); own = socket.create_server(('0.0.0.0', 7000))")
    execute(box, "client = dial('127.0.0.1'); accepted = own.accept()[0]; accepted.send(b'own')")
    start = box.checkpoint()
    for each in (box, connected(["localhost:7001"]), connected(False)):
        each.rollback(start)
        assert value(each, "client.recv(100), outcome(outside.recv, 1)") == (b"own", "ECONNRESET")
        assert value(each, "own.close() or talk('127.0.0.1')") == (WHOLE if each is box else "ECONNREFUSED")
    assert not caplog.text


def test_a_rollback_shows_no_change_to_the_network(connected):
    box = connected(["one.test"])
    execute(box, "watch = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW); watch.bind((0, 0x551))")
    before = output(box, "ip address; ip route")
    box.rollback(box.checkpoint())
    assert output(box, "ip address; ip route") == before
    assert value(box, "select.select([watch], [], [], 0)[0]") == []


def test_a_connect_waits_at_the_limit(connected):
    box, limits = connected([PUBLIC]), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, limits[1]))  # a quarter of that is the limit
    try:
        execute(box, f"kept = [start('{PUBLIC}', 7000) for _ in range(250)]")
        assert value(box, "{result(one) for one in kept}") == {"connected"}
        execute(box, f"late = start('{PUBLIC}', 7000)")
        assert value(box, "select.select([], [late], [], 0.1)[1]") == []
        assert value(box, "finish(kept[0].setblocking(True) or kept[0]), result(late)") == (WHOLE, "connected")
    finally:
        box.close()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
