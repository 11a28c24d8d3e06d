"""A real Ray cluster of two nodes, each with its own store. test_ray.py runs this in a network namespace."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

ray = pytest.importorskip("ray", reason="Ray is not installed: pip install 'ray>=2.40'")

from ray.cluster_utils import Cluster  # noqa: E402

import deltabox  # noqa: E402
from deltabox.ray import Pool, _archive  # noqa: E402
from outside import helper_of  # noqa: E402
from support import PATIENCE, descendants, live_processes, wait_until  # noqa: E402
from web import serving  # noqa: E402

DEBIAN = Path(os.environ.get("DELTABOX_TEST_BASES", "/var/cache/deltabox-bases"), "debian.tar")


def add_node(cluster, **options):
    """A raylet waits a fixed 15 seconds for its agent, which is too little on a loaded machine."""
    for tries_left in (2, 1, 0):
        try:
            return cluster.add_node(**options)
        except Exception as error:
            if not tries_left or "timed out during startup" not in str(error):
                raise
    return None


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    addresses = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not addresses and os.getppid() == 1, "run test_ray.py, which keeps Ray off the network"
    cluster = Cluster()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # the actors import this module
        for name in ("first", "second"):
            patch.setenv("DELTABOX_HOME", str(tmp_path_factory.mktemp(name)))
            options = {"include_dashboard": False} if name == "first" else {}
            add_node(cluster, num_cpus=1, resources={name: 1}, object_store_memory=400 * 2**20, **options)
    ray.init(address=cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture(scope="module")
def pool(cluster):
    with Pool(max_sandboxes=2) as pool:
        yield pool


@pytest.fixture
def start(box):
    box.run_code("import random; numbers = [42]")
    box.start("sleep 1000")
    return box.checkpoint()


@pytest.fixture
def shared(pool, start):
    shared = pool.share(start)
    yield shared
    shared.release()


class Meeting:
    """Holds work until the test lets it go."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()

    def attend(self, name):
        (self.directory / f"{name} {os.getpid()}").touch()
        deadline = time.monotonic() + 4 * PATIENCE
        while not self.directory.with_suffix(".over").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def wait_for(self, count):
        """Gives {name: the pid of its actor}."""
        wait_until(lambda: len(os.listdir(self.directory)) >= count)
        return {name: int(pid) for name, pid in map(str.split, os.listdir(self.directory))}

    def end(self):
        self.directory.with_suffix(".over").touch()


@pytest.fixture
def meeting(tmp_path):
    meeting = Meeting(tmp_path / "meeting")
    yield meeting
    meeting.end()


def look(box, n=0, meeting=None):
    live = box.store.stats().sandboxes
    if meeting:
        meeting.attend(n)
    return {
        "node": ray.get_runtime_context().get_node_id(),
        "actor": ray.get_runtime_context().current_actor,
        "pid": os.getpid(),
        "store": box.store.path,
        "live": live,
        "checkpoints": box.store.stats().checkpoints,
        "random": box.run_code("random.random()").text,
        "state": (
            box.run_code(f"numbers.append({n}); numbers").text,
            box.run(f"echo {n} >> README; cat README").stdout,
            any(process.command == "sleep 1000" for process in box.processes()),
        ),
    }


def state_of(n):
    return (f"[42, {n}]", f"hello\n{n}\n", True)


def on_both_nodes(pool, shared, meeting, count=4):
    futures = [pool.submit(shared, look, n, meeting=meeting) for n in range(count)]
    meeting.wait_for(4)
    meeting.end()
    return [future.result() for future in futures]


def count_loads(box):
    """From now on, this actor notes each archive that it loads."""
    load = deltabox.Store.load

    def noted(store, path):
        with open(store.path / "loads", "a") as notes:
            notes.write("load\n")
        return load(store, path)

    deltabox.Store.load = noted


def test_one_checkpoint_moves_once_to_each_node_and_forks_under_the_cap(pool, start, shared, meeting, tmp_path):
    both = on_both_nodes(pool, shared, meeting)
    for actor in {seen["node"]: seen["actor"] for seen in both}.values():
        ray.get(actor.__ray_call__.remote(count_loads))

    shared.release()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_archive, "_PIECE_BYTES", 2**20)
        again = pool.share(start)
    start.release()
    found = on_both_nodes(pool, again, Meeting(tmp_path / "second"), count=16)
    again.release()

    assert [seen["state"] for seen in found] == list(map(state_of, range(16)))
    assert len({seen["random"] for seen in found}) == 16
    assert len({seen["node"] for seen in found}) == 2
    assert max(seen["live"] for seen in found) == 2
    assert [(store / "loads").read_text() for store in {seen["store"] for seen in found}] == ["load\n"] * 2


def test_work_goes_where_its_checkpoint_is_warm(pool, box, shared, meeting):
    other = pool.share(box.checkpoint())
    homes = [pool.submit(checkpoint, look).result()["node"] for checkpoint in (shared, other)]
    assert homes[0] != homes[1]
    assert [pool.submit(checkpoint, look).result()["node"] for checkpoint in (other, shared, shared)] == [
        homes[1],
        homes[0],
        homes[0],
    ]
    held = pool.submit(shared, look, meeting=meeting)
    meeting.wait_for(1)
    assert pool.submit(shared, look).result()["node"] == homes[0]  # although the other node is idle
    meeting.end()
    held.result()
    other.release()


def test_survives_ray_kill_and_leaks_no_process(pool, shared, meeting):
    victim = pool.submit(shared, look).result()
    futures = [pool.submit(shared, look, n, meeting) for n in range(6)]
    interrupted = [int(name) for name, pid in meeting.wait_for(4).items() if pid == victim["pid"]]
    doomed = descendants(victim["pid"])
    assert len(interrupted) == 2 and len(doomed) > 4

    ray.kill(victim["actor"])
    wait_until(lambda: doomed.isdisjoint(live_processes()))
    meeting.wait_for(6)
    meeting.end()
    found = [future.result() for future in futures]
    assert [seen["state"] for seen in found] == list(map(state_of, range(6)))
    assert victim["pid"] not in {seen["pid"] for seen in found}
    assert len({seen["node"] for seen in found}) == 2


def test_survives_a_killed_engine(pool, shared):
    before = pool.submit(shared, look).result()
    doomed = descendants(before["pid"])
    os.kill(helper_of(before["pid"]), signal.SIGKILL)
    wait_until(lambda: doomed.isdisjoint(live_processes()))
    after = pool.submit(shared, look).result()
    assert (after["pid"], after["state"]) == (before["pid"], state_of(0))


def test_an_error_of_the_work_is_raised_and_not_retried(pool, shared, tmp_path):
    def fail(box, error):
        with open(tmp_path / "runs", "a") as runs:
            runs.write(".")
        raise error

    with pytest.raises(KeyError, match="mine"):
        pool.map(shared, fail, [KeyError("mine")])
    with pytest.raises(ray.exceptions.RayActorError):
        pool.submit(shared, fail, ray.exceptions.RayActorError()).result()
    assert (tmp_path / "runs").read_text() == ".."
    assert pool.submit(shared, look).result()["live"] == 1


def test_release_waits_for_work_and_frees_the_nodes(pool, box, shared, meeting, tmp_path):
    futures = [pool.submit(shared, look, n, meeting) for n in range(6)]
    shared.release()
    with pytest.raises(deltabox.CheckpointNotFound):
        pool.submit(shared, look)
    meeting.wait_for(4)
    meeting.end()
    found = [future.result() for future in futures]
    assert [seen["state"] for seen in found] == list(map(state_of, range(6)))
    for seen in found:
        count = seen["actor"].__ray_call__.remote
        wait_until(lambda count=count: ray.get(count(lambda _: deltabox.Store().stats().checkpoints)) == 0)


def test_network_rules_are_given_again(pool, start, shared):
    def fetch(box, url):
        source = f"import urllib.request as r; print(r.urlopen({url!r}).status)"
        return box.run("python", stdin=source, env={"no_proxy": "", "NO_PROXY": ""}).stdout

    with serving() as server:
        url = f"http://{server.address}/"
        assert pool.map(shared, fetch, [url]) == [""]
        allowed = pool.share(start, network=[server.address])
        assert pool.map(allowed, fetch, [url] * 4) == ["200\n"] * 4
        assert pool.submit(allowed, look).result()["state"] == state_of(0)
        allowed.release()
        assert pool.map(shared, fetch, [url] * 4) == [""] * 4


@pytest.mark.parametrize("network", [False, ["example.org"]])
def test_limits_go_with_the_checkpoint(pool, new_box, network):
    def overeat(box):
        return box.run_code("import time; held = b'x' * 2**28; time.sleep(5)").exceeded

    limited = pool.share(new_box(memory="100M").checkpoint(), network=network)
    assert pool.submit(limited, overeat).result() == "memory"
    limited.release()


@pytest.mark.skipif(not DEBIAN.exists(), reason="there is no Debian root: `make bases` makes one")
def test_an_image_goes_to_the_nodes_that_lack_it(pool, new_box):
    box = new_box(image=DEBIAN)
    box.run_code("answer = 42")
    start = box.checkpoint()

    def ask(box):
        return box.run_code("answer").text

    bare = pool.share(start)
    with pytest.raises(deltabox.HostUnsupported, match="give Pool.share"):
        pool.submit(bare, ask).result()
    bare.release()
    assert pool.submit(pool.share(start, image=DEBIAN), ask).result() == "42"


def test_bad_arguments(pool, start, shared):
    for error, message, mistake in [
        (ValueError, "max_sandboxes", lambda: Pool(max_sandboxes=0)),
        (ValueError, "no live node", lambda: Pool(resources={"third": 1})),
        (TypeError, "must be a Checkpoint", lambda: pool.share(start.id)),
        (TypeError, "network must be", lambda: pool.share(start, network="example.org")),
        (TypeError, "what Pool.share", lambda: pool.submit(start, look)),
        (TypeError, "work must be callable", lambda: pool.submit(shared, "ls")),
        (TypeError, "serialize|pickle", lambda: pool.submit(shared, look, start).result()),
    ]:
        with pytest.raises(error, match=message):
            mistake()


def test_a_pool_on_the_drivers_store_keeps_what_is_persisted_and_closes_cleanly(cluster, store, start, meeting):
    start.persist()
    with Pool(max_sandboxes=1, retries=0, resources={"first": 1}, store=store.path) as pool:
        shared = pool.share(start)
        seen = pool.submit(shared, look).result()
        shared.release()
        ray.get(seen["actor"].forget.remote(shared._key, start.id))
        assert start.id in store.usage().checkpoints

        shared = pool.share(start)
        with pytest.raises(ray.exceptions.RayActorError):
            pool.submit(shared, lambda box: os._exit(1)).result()
        futures = [pool.submit(shared, look, n, meeting) for n in range(2)]
        doomed = descendants(meeting.wait_for(1)["0"])
    for future in futures:
        with pytest.raises(deltabox.SandboxClosed):
            future.result()
    with pytest.raises(deltabox.SandboxClosed):
        pool.submit(shared, look)
    wait_until(lambda: doomed.isdisjoint(live_processes()))


def test_survives_the_loss_of_a_node(cluster, pool, shared, meeting):
    """This comes last."""
    futures = [pool.submit(shared, look, n, meeting) for n in range(4)]
    meeting.wait_for(4)
    [second] = cluster.worker_nodes
    cluster.remove_node(second)
    meeting.end()
    found = [future.result() for future in futures]
    assert [seen["state"] for seen in found] == list(map(state_of, range(4)))
    assert pool.map(shared, look, range(4))[3]["node"] == cluster.head_node.node_id
