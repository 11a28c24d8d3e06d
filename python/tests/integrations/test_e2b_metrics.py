"""`get_metrics()` of E2B's SDK, and the server's sandboxes in `deltabox ps`."""

import datetime
import json
import time

import pytest

from deltabox._cli import main

e2b = pytest.importorskip("e2b")

MIB = 1 << 20


def test_samples_show_what_a_sandbox_uses_and_last_through_a_pause(served, capsys):
    created = datetime.datetime.now(datetime.timezone.utc)
    status, made = served.ask("POST", "/sandboxes", {"templateID": "base", "cpuCount": 1, "memoryMB": 512})
    assert status == 201, made
    box = made["sandboxID"]
    try:
        [idle] = e2b.Sandbox.get_metrics(box, start=created, end=datetime.datetime.now(datetime.timezone.utc))
        assert (idle.cpu_count, idle.mem_total) == (1, 512 * MIB) and idle.cpu_used_pct < 50
        assert created <= idle.timestamp and idle.disk_used < idle.disk_total

        commands = e2b.Sandbox.connect(box).commands
        work = "open('file', 'wb').write(b'x' * (2 << 20)); held = b'x' * (32 << 20); print(flush=True)\nwhile 1: pass"
        next(iter(commands.run(f'python3 -c "{work}"', background=True)))
        busy = e2b.Sandbox.get_metrics(box)[-1]
        assert 0 < busy.cpu_used_pct <= 100 and busy.mem_used - idle.mem_used > 30 * MIB
        assert 2 * MIB <= busy.disk_used - idle.disk_used < 4 * MIB

        assert main(["ps", "--json", "--store", str(served.store)]) == 0
        [shown] = [one for one in json.loads(capsys.readouterr().out)["sandboxes"] if one["id"] == box]
        assert (shown["owner"]["pid"], shown["disk_bytes"]) == (served.process.pid, busy.disk_used)

        status, latest = served.ask("GET", f"/sandboxes/metrics?sandbox_ids={box},unknown")
        assert (status, list(latest["sandboxes"])) == (200, [box])
        hour = datetime.timedelta(hours=1)
        assert e2b.Sandbox.get_metrics(box, start=created - 2 * hour, end=created - hour) == []
        assert e2b.Sandbox.get_metrics(box, start=created + hour) == []

        e2b.Sandbox.pause(box, keep_memory=False)
        kept = served.ask("GET", f"/sandboxes/{box}/metrics")[1]
        seconds = [sample["timestampUnix"] for sample in kept]
        assert kept[-1] == latest["sandboxes"][box] and seconds == sorted(set(seconds))
        assert served.ask("GET", f"/sandboxes/metrics?sandbox_ids={box}") == (200, {"sandboxes": {}})
        assert served.ask("GET", f"/sandboxes/{box}")[1]["state"] == "paused"
    finally:
        e2b.Sandbox.kill(box)
    with pytest.raises(e2b.SandboxNotFoundException):
        e2b.Sandbox.get_metrics(box)


def test_bad_queries_are_refused(served, sandbox):
    own = f"/sandboxes/{sandbox.sandbox_id}/metrics"
    for path, cause in {
        f"{own}?start=soon": "start must be whole seconds",
        f"{own}?end=-1": "end must be whole seconds",
        f"{own}?start={int(time.time())}&end=1": "start is after end",
        "/sandboxes/metrics": "sandbox_ids",
        "/sandboxes/metrics?sandbox_ids=" + ",".join(map(str, range(101))): "up to 100",
    }.items():
        status, answer = served.ask("GET", path)
        assert status == 400 and cause in answer["message"], path
