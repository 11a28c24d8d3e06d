"""What `deltabox serve` lets its clients do, and what it shows its operator."""

import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.parse

import pytest

import deltabox
import microvms
from deltabox._raw.library import NATIVE
from serving import KEY, serve
from support import PATIENCE, live_processes, wait_until
from web import serving

e2b = pytest.importorskip("e2b")
Sandbox = pytest.importorskip("e2b_code_interpreter").Sandbox

ECHO = """
import http.server, json
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.send_response(201), self.send_header("Content-Type", "application/json"), self.end_headers()
        self.wfile.write(json.dumps([self.path, body, dict(self.headers)]).encode())
    def do_GET(self):
        self.send_response(101), self.send_header("Connection", "Upgrade"), self.send_header("Upgrade", "shout")
        self.end_headers()
        self.wfile.write(self.rfile.readline().upper())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo)
import threading; threading.Thread(target=server.serve_forever, daemon=True).start()
"""


def to(box, port=49983, **more):
    return {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": str(port), "X-Access-Token": token(box), **more}


def token(box):
    return box.traffic_access_token


@pytest.mark.parametrize("route", ["/v2/sandboxes", "/snapshots", "/tree", "/metrics", "/openapi.yaml", "/unknown"])
def test_only_the_key_opens_the_routes(served, sandbox, route):
    for headers in ({}, {"X-API-Key": ""}, {"X-API-Key": KEY[:-1]}, {"X-API-Key": token(sandbox)}):
        assert served.ask("GET", route, headers=headers)[0] == 401
    assert served.ask("GET", route, headers={"Authorization": f"Bearer {KEY}"})[0] in (200, 501)


@pytest.mark.parametrize(("port", "path"), [(49983, "/files?path=/etc/passwd"), (49999, "/contexts"), (8000, "/")])
def test_a_token_opens_only_its_sandbox(served, sandbox, port, path):
    with sandbox.fork()[0] as fork:
        for wrong in ("", token(fork)):
            assert served.ask("GET", path, headers=to(sandbox, port) | {"X-Access-Token": wrong})[0] == 401
        assert served.ask("GET", path, headers=to(sandbox, port))[0] == (502 if port == 8000 else 200)


def test_a_signed_address_opens_one_file_in_one_direction(served, sandbox):
    def fetch(url, method="GET", body=None):
        return served.ask(method, url.removeprefix(served.url), body, {"Content-Type": "application/octet-stream"})

    assert fetch(sandbox.upload_url("signed"), "POST", b"text")[0] == 200
    assert fetch(url := sandbox.download_url("signed", use_signature_expiration=60)) == (200, b"text")
    assert fetch(url.replace("path=signed", "path=other"))[0] == fetch(url, "POST", b"other")[0] == 401
    assert "expired" in fetch(sandbox.download_url("signed", use_signature_expiration=-10))[1]["message"]


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "https://example.org"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "example.org"}],
)
def test_what_a_web_page_sends_is_refused_even_with_the_secrets(served, sandbox, headers):
    assert served.ask("POST", "/v2/sandboxes", {}, {"X-API-Key": KEY, **headers})[0] == 403
    assert served.ask("GET", "/health", headers=to(sandbox, **headers))[0] == 403


def test_it_listens_only_on_loopback(served):
    port = f":{urllib.parse.urlsplit(served.url).port:04X}"
    tables = [line.split() for name in ("tcp", "tcp6") for line in read_lines(f"/proc/net/{name}")]
    assert [row[1] for row in tables if row[1].endswith(port) and row[3] == "0A"] == ["0100007F" + port]


def read_lines(path):
    with contextlib.suppress(FileNotFoundError), open(path) as file:
        return file.readlines()
    return []


def test_ports_are_routed_by_header_or_name_and_learn_no_secret(served, sandbox):
    assert sandbox.run_code(ECHO).error is None
    by_name = {"Host": sandbox.get_host(8000), "E2B-Traffic-Access-Token": token(sandbox), "X-API-Key": "its own"}
    as_bearer = {"Host": sandbox.get_host(8000), "Authorization": f"Bearer {KEY}"}
    for headers in (to(sandbox, 8000, **{"X-API-Key": KEY}), as_bearer, by_name):
        status, (path, body, seen) = served.ask("POST", "/a%2Fb//c?x=1;y", b"text", headers)
        assert (status, path, body) == (201, "/a%2Fb//c?x=1;y", "text")
        assert KEY not in str(seen) and token(sandbox) not in str(seen)
    assert seen["X-Api-Key"] == "its own"

    with contextlib.closing(http.client.HTTPConnection(served.url.removeprefix("http://"), timeout=PATIENCE)) as link:
        link.request("GET", "/", headers=to(sandbox, 8000, Connection="Upgrade", Upgrade="shout"))
        with link.sock.makefile("rb") as answer:
            assert b" 101 " in answer.readline()
            http.client.parse_headers(answer)
            link.sock.sendall(b"hello\n")
            assert answer.readline() == b"HELLO\n"
    assert "port is not open" in served.ask("GET", "/", headers=to(sandbox, 8001))[1]["message"]


def test_a_client_that_stalls_holds_up_nobody(served, sandbox):
    sandbox.commands.run("head -c 64M /dev/zero > large")
    address = urllib.parse.urlsplit(served.url)
    headers = "".join(f"{name}: {value}\r\n" for name, value in to(sandbox, Host=address.netloc).items())
    no_body_yet = "Content-Length: 9\r\n\r\n"
    stalled = (
        "GET /health HTT",
        f"GET /files?path=large HTTP/1.1\r\n{headers}\r\n",
        f"POST /files?path=slow HTTP/1.1\r\n{headers}Content-Type: application/octet-stream\r\n{no_body_yet}1",
        f"POST /sandboxes/{sandbox.sandbox_id}/pause HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {KEY}\r\n{no_body_yet}",
    )
    with contextlib.ExitStack() as cleanup:
        for request in stalled:
            cleanup.enter_context(socket.create_connection((address.hostname, address.port))).sendall(request.encode())
        sandbox.commands.run("yes", background=True)
        assert sandbox.commands.run("rm large; echo answered").stdout == "answered\n"
        assert sandbox.fork()[0].kill() and sandbox.pause() and sandbox.kill()


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"{", 400, "JSON"),
        (b"\xef\xbb\xbf{}", 400, "JSON"),
        ({"timeout": "soon"}, 400, "imeout"),
        ({"timeout": 2**62}, 400, "timeout"),
        ({"envVars": {"A=B": ""}}, 400, "A=B"),
        ({"metadata": {"a": "b" * 70_000}}, 400, "metadata"),
        ({"memoryMB": 2**62}, 400, "memoryMB"),
        ({"templateID": "/etc"}, 404, "not found"),
        ({"templateID": "../.."}, 404, "not found"),
        ({"network": {"allowOut": ["127.0.0.1"]}}, 403, "outside the network"),
        ({"network": {"blockEverything": True}}, 400, "blockEverything"),
        ({"network": {"allowPublicTraffic": True}}, 501, "public traffic"),
        ({"volumeMounts": [{"name": "a", "path": "/a"}]}, 501, "volumes"),
        ({"mcp": {"a": {}}}, 501, "MCP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_create_is_refused_by_name(served, body, status, named):
    answer = served.ask("POST", "/v2/sandboxes", body)[1]
    assert answer["code"] == status and named in answer["message"], answer


def test_a_large_request_is_refused_before_it_is_sent(served):
    assert served.ask("POST", "/v2/sandboxes", b"", {"X-API-Key": KEY, "Content-Length": str(2**30)})[0] == 413


def test_another_programs_checkpoint_is_out_of_reach(served, sandbox):
    with deltabox.Store(served.store) as store, deltabox.Sandbox(store=store) as box:
        (private := box.checkpoint("private")).persist()
        for name in (private.id, private.name):
            assert served.ask("POST", "/v2/sandboxes", {"templateID": name})[0] == 404
            assert served.ask("POST", f"/sandboxes/{sandbox.sandbox_id}/rollback", {"to": name})[0] == 404
            assert served.ask("DELETE", f"/templates/{name}")[0] == 404
        private.release()


def test_the_log_and_the_metrics_say_what_happened_with_no_secret(served):
    def count(event):
        found = re.search(rf'^deltabox_sandbox_events_total{{event="{event}"}} (\d+)', metrics(), re.M)
        return int(found[1]) if found else 0

    def metrics():
        return served.ask("GET", "/metrics")[1].decode()

    paused = count("paused")
    with Sandbox.create(envs={"PASSWORD": "hunter2"}, metadata={"note": "hunter2"}) as box:
        box.commands.run("echo hunter2 > hunter2", envs={"OTHER": "hunter2"})
        served.ask("GET", box.download_url("hunter2").removeprefix(served.url), headers={})
        served.ask("GET", "/hunter2", headers={"X-API-Key": "hunter2"})
        served.ask("GET", "/sandboxes/hunter2")
        box.pause()
        assert count("paused") == paused + 1 and "deltabox_sandboxes_paused 1\n" in metrics()
    assert served.ask("GET", "/health", headers={}) == (200, {"status": "ok"})

    audit = served.store / "deltabox-server" / "audit.jsonl"
    lines = [line for line in map(json.loads, audit.read_text().splitlines()) if line.get("sandbox") == box.sandbox_id]
    assert [line["event"] for line in lines if line["event"] != "request"] == ["created", "paused", "killed"]
    assert {("POST", 49983, 200), ("GET", 49983, 200)} <= {
        (line.get("method"), line.get("port"), line.get("status")) for line in lines
    }
    assert not re.search(f"hunter2|{KEY}|{token(box)}|v1_", audit.read_text() + metrics())
    assert audit.stat().st_mode & 0o077 == 0


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    """A server with limits, and two sites that its operator allows, and one that they do not."""
    with serving() as first, serving() as second, serving() as third:
        options = ["--allow", first.address, "--allow", second.address, "--memory", "512M", "--cpus", "1"]
        options += ["--max-sandboxes", "3", "--rate", "100"]
        no_proxy = {"no_proxy": "*", "NO_PROXY": "*"}
        with serve(tmp_path_factory.mktemp("bounded"), *options, env=no_proxy) as server:
            yield server, [first.address, second.address, third.address]


def test_a_client_can_narrow_the_network_and_not_widen_it(bounded):
    def reached(box):
        script = "for site in {}; do (exec 3<>/dev/tcp/${{site/:/\\/}}) 2>/dev/null && echo $site; done; true"
        return box.commands.run(script.format(" ".join(sites))).stdout.split()

    server, sites = bounded
    server.may_log = "is not in this sandbox's network"
    only_first = {"allow_out": sites[:1], "deny_out": [e2b.ALL_TRAFFIC]}
    with server.chosen():
        with Sandbox.create(allow_internet_access=True, network={"allow_out": [e2b.ALL_TRAFFIC]}) as box:
            assert reached(box) == sites[:2]
            snapshot = box.create_snapshot().snapshot_id
            box.update_network(only_first)
            assert reached(box) == sites[:1]
        with Sandbox.create(snapshot, allow_internet_access=False) as box:
            assert reached(box) == []
        with Sandbox.create(snapshot, network=only_first) as box, box.fork()[0] as fork:
            assert box.pause() and reached(box.connect()) == reached(fork) == sites[:1]
            with pytest.raises(e2b.SandboxException, match="outside the network"):
                box.update_network({"allow_out": sites[2:]})
            with pytest.raises(e2b.SandboxException, match="denying a part"):
                box.update_network({"deny_out": ["127.0.0.1/32"]})
        with Sandbox.create(network={"allow_out": ["127.0.0.0/8"], "deny_out": [e2b.ALL_TRAFFIC]}) as box:
            assert reached(box) == sites[:2]


def test_sizes_counts_and_rates_have_limits(bounded):
    server, _ = bounded
    with server.chosen(), Sandbox.create(memory_mb=128, retries=0) as box:
        assert (box.get_info().memory_mb, box.commands.run("nproc").stdout) == (128, "1\n")
        with pytest.raises(e2b.SandboxException, match="allows a sandbox 512 MiB"):
            Sandbox.create(memory_mb=1024)
        with pytest.raises(e2b.RateLimitException, match="3 sandboxes at most"):
            box.fork(count=3)
        with box.fork(count=2)[0] as fork, Sandbox.connect(fork.sandbox_id):
            assert any(server.ask("GET", "/health", headers=to(box))[0] == 429 for _ in range(10_000))
            assert fork.is_running()


def start(*options, **variables):
    command = [sys.executable, "-m", "deltabox", "serve", "--port", "0", *options]
    env = {name: value for name, value in os.environ.items() if name != "DELTABOX_API_KEY"} | variables
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_server_that_cannot_start_says_why(served, tmp_path):
    port, store = served.url.rpartition(":")[2], ("--store", tmp_path)
    for process, cause in (
        (start("--store", served.store), "another server"),
        (start(*store, "--port", port), "address already in use"),
        (start(*store, DELTABOX_API_KEY="short"), "at least 16 characters"),
    ):
        printed, complaint = process.communicate(timeout=PATIENCE)
        assert (process.returncode, printed, complaint.count("\n")) == (1, "", 1) and cause in complaint


def test_each_sandbox_can_have_a_microvm(stand_in, tmp_path):
    def machines():
        commands = [
            read_lines(f"/proc/{pid}/cmdline")
            for (pid, _), above in live_processes().items()
            if above == server.process.pid
        ]
        return sum(command[0].endswith("monitor\0") for command in commands if command)

    # A real base takes minutes to build, and the stand-in reads none.
    programs = tmp_path / "programs"
    programs.mkdir()
    shutil.copy(NATIVE / "deltabox-server", programs)
    for program in NATIVE.glob("deltabox-*"):
        if program.name not in ("deltabox-server", "deltabox-vm"):
            (programs / program.name).symlink_to(program)
    base = json.dumps({"result": microvms.EMPTY_BASE})
    (programs / "deltabox-vm").write_text(
        f"#!/bin/sh\n[ $1 != monitor ] || exec {NATIVE}/deltabox-vm monitor\necho '{base}'\n"
    )
    (programs / "deltabox-vm").chmod(0o755)
    launch = f"import deltabox._cli as cli; cli.servers._PROGRAM = {str(programs / 'deltabox-server')!r}; cli.main()"
    env = {
        "DELTABOX_FIRECRACKER": str(stand_in / "standin"),
        "DELTABOX_JAILER": "none",
        "DELTABOX_GUEST": str(stand_in),
    }

    with serve(tmp_path / "store", "--isolation", "microvm", env=env, launch=("-c", launch)) as server, server.chosen():
        at_rest = machines()
        with Sandbox.create() as box:
            box.run_code(ECHO + "x = 1")
            waiting = box.commands.run("sleep 100", background=True)
            assert machines() == at_rest + 1
            box.pause()
            wait_until(lambda: machines() == at_rest)
            assert (box.connect().run_code("x").text, box.commands.kill(waiting.pid)) == ("1", True)
            assert server.ask("POST", "/", b"text", to(box, 8000))[1][1] == "text"
        wait_until(lambda: machines() == at_rest)
