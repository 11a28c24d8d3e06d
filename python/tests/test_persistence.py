"""persist(), collection, and several programs on one store."""

import asyncio
import contextlib
import datetime
import os
import random
import stat

import pytest

import deltabox
from stored import IMPORTS, MIB, allocated, assert_busy, assert_runs, begin, block_files, data, make_busy, stepped
from support import execute, output, value, wait_until


@pytest.fixture
def box(new_box, own_store):
    return new_box(store=own_store)


def test_a_busy_checkpoint_runs_in_the_next_program(box, own_store, run_host):
    make_busy(box).checkpoint("busy").persist()
    own_store.close()
    source = """
        from stored import assert_busy
        assert_busy(deltabox.Store().get("busy").fork()[0])
        box = deltabox.Sandbox()
        box.rollback("busy")
        box.checkpoint("again").persist()
    """
    run_host(source, env={"DELTABOX_HOME": str(own_store.path), **IMPORTS})
    with deltabox.Store(own_store.path) as store:
        assert store.get("again").parent == store.get("busy")
        store.get("busy").release()
        store.gc()
        assert_busy(store.get("again").fork()[0])


def test_only_the_persisted_outlive_the_program_with_their_ids_names_times_and_ancestry(box, own_store):
    began = datetime.datetime.now(datetime.timezone.utc)
    root, middle, leaf = (box.checkpoint(name) for name in ("root é\n/..", "middle", None))
    middle.evict()
    for checkpoint in (leaf, root, root):
        checkpoint.persist()
    assert [(each.persisted, each.warm) for each in (root, middle)] == [(True, True), (False, False)]
    assert began <= root.created <= leaf.created
    own_store.close()

    with deltabox.Store(own_store.path) as store:
        found = store.checkpoints()
        assert [(each.id, each.name, each.created) for each in found] == [
            (each.id, each.name, each.created) for each in (root, leaf)
        ]
        assert [(each.parent, each.persisted, each.warm) for each in found] == [
            (None, True, False),
            (found[0], True, False),
        ]
        for key in (middle.id, "middle", "../format", "."):
            with pytest.raises(deltabox.CheckpointNotFound):
                store.get(key)
        with found[1].fork()[0] as fork:
            assert value(fork, "1 + 1") == 2


def test_a_name_finds_this_program_s_checkpoint_before_a_newer_persisted_one(box, own_store, run_host):
    mine = box.checkpoint("label")
    source = """
        box = deltabox.Sandbox(env={"WORD": "theirs"})
        for _ in range(2):
            (checkpoint := box.checkpoint("label")).persist()
        print(checkpoint.id)
    """
    newest = run_host(source, env={"DELTABOX_HOME": str(own_store.path)}).strip()
    assert own_store.get("label") == mine
    mine.release()
    assert own_store.get("label").id == newest
    assert output(own_store.get("label").fork()[0], "echo $WORD") == "theirs\n"


def test_the_store_is_private_versioned_and_made_at_need(box, own_store):
    start = box.checkpoint()
    own_store.settle()
    assert not data(own_store).exists()
    start.persist()
    assert (data(own_store) / "format").read_text() == "deltabox store 1\n"
    assert stat.S_IMODE(data(own_store).stat().st_mode) == 0o700


def test_each_checkpoint_stores_what_changed_and_stands_without_its_ancestors(box, own_store):
    begin(box, 16)
    checksum = output(box, "head -c 4M /dev/urandom | tee /tmp/big | sha256sum")
    stepped(box, 0).persist()
    before = allocated(data(own_store))
    chain = [stepped(box, n, pages=256) for n in range(1, 9)]
    for checkpoint in chain:
        checkpoint.persist()
    assert 8 * MIB < allocated(data(own_store)) - before <= 8 * (1.5 * MIB + 256 * 1024)
    usage = own_store.usage()
    assert usage.bytes == pytest.approx(allocated(data(own_store)), rel=0.05)
    for size in usage.checkpoints.values():
        assert size.own_bytes < 2 * MIB and size.bytes > 20 * MIB
    own_store.close()

    with deltabox.Store(own_store.path) as store:
        *ancestors, leaf = store.checkpoints()
        for checkpoint in ancestors:
            checkpoint.release()
        store.gc()
        assert allocated(data(store)) < before + MIB
        assert_runs(leaf)
        assert output(leaf.fork()[0], "sha256sum < /tmp/big") == checksum


def test_a_restored_checkpoint_s_children_store_what_changed(box, own_store):
    stepped(begin(box, 16), 0).persist()
    own_store.close()
    with deltabox.Store(own_store.path) as store:
        before = allocated(data(store))
        stepped(store.checkpoints()[0].fork()[0], 1, pages=256).persist()
        assert allocated(data(store)) - before < 2 * MIB


def test_collection_runs_by_itself_and_spares_what_a_sandbox_uses(box, own_store):
    output(begin(box, 8), "head -c 4M /dev/urandom > big")
    stepped(box, 1).persist()
    own_store.close()
    with deltabox.Store(own_store.path) as store:
        [start] = store.checkpoints()
        [fork] = start.fork()
        start.release()
        assert store.checkpoints() == []
        store.gc()
        later = stepped(fork, 2)
        later.evict()
        assert_runs(later)
        later.release()
        fork.close()
        wait_until(lambda: allocated(data(store)) < 64 * 1024, lambda: allocated(data(store)))
        assert store.gc() == 0


def test_another_program_s_removal_and_collection_harm_no_user_of_a_checkpoint(box, own_store, run_host):
    begin(box)
    persisted, evicted = stepped(box, 1), stepped(box, 2)
    persisted.persist()
    for checkpoint in (persisted, evicted):
        checkpoint.evict()
    source = """
        store = deltabox.Store()
        [checkpoint] = store.checkpoints()
        checkpoint.release()
        store.gc()
    """
    run_host(source, env={"DELTABOX_HOME": str(own_store.path)})
    assert_runs(evicted)
    assert_runs(persisted)


WORKER = """
import random
from stored import begin, stepped
store, me = deltabox.Store(memory="24M"), int(os.environ["NUMBER"])
chance, mine = random.Random(me), []
box = begin(deltabox.Sandbox())
print("ready"), sys.stdin.readline()
for n in range(6):
    mine.append(stepped(box, 100 * me + n))
    mine[-1].persist()
    if n % 2:
        mine.pop(chance.randrange(len(mine))).release()
    store.gc()
    try:
        box.rollback(anyone_s := chance.choice(store.checkpoints()))
    except deltabox.CheckpointNotFound:
        continue  # its program has just released it
    assert box.run_code("digest()").text == repr(anyone_s.name)
print(*(checkpoint.id for checkpoint in mine))
"""


def test_programs_persist_restore_release_and_collect_at_once(start_host, tmp_path):
    path = tmp_path / "common"
    environment = {"DELTABOX_HOME": str(path), **IMPORTS}
    hosts = [start_host(WORKER, env={**environment, "NUMBER": str(number)}) for number in range(3)]
    assert [host.line() for host in hosts] == ["ready"] * 3
    for host in hosts:
        print(file=host.process.stdin, flush=True)
    kept = {key for host in hosts for key in host.finish().split()}

    with deltabox.Store(path) as store:
        store.gc()
        assert {checkpoint.id for checkpoint in store.checkpoints()} == kept and len(kept) == 9
        for checkpoint in store.checkpoints():
            assert_runs(checkpoint)
            checkpoint.release()
        store.settle()
        store.gc()
    assert block_files(path) == []


def test_the_calls_as_coroutines(box, own_store, other_store, tmp_path):
    execute(box, "x = 1")

    async def main():
        start = await box.aio.checkpoint()
        await asyncio.gather(start.aio.persist(), start.aio.evict(), start.aio.save(tmp_path / "archive"))
        assert (start.persisted, list((await own_store.aio.usage()).checkpoints)) == (True, [start.id])
        await start.aio.release()
        await own_store.aio.settle()
        assert (await own_store.aio.gc(), (await own_store.aio.usage()).checkpoints) == (0, {})
        return await other_store.aio.load(tmp_path / "archive")

    assert value(asyncio.run(main()).fork()[0], "x") == 1


def test_a_released_checkpoint_cannot_go_to_disk(box, tmp_path):
    gone = box.checkpoint()
    gone.release()
    for call in (gone.persist, gone.evict, lambda: gone.save(tmp_path / "archive")):
        with pytest.raises(deltabox.CheckpointNotFound):
            call()
    assert not (tmp_path / "archive").exists()


def test_a_release_during_a_persist_leaves_nothing(own_store):
    box = begin(deltabox.Sandbox(store=own_store), 16)

    async def race(checkpoint, delay):
        persisting = asyncio.ensure_future(checkpoint.aio.persist())
        await asyncio.sleep(delay)
        await checkpoint.aio.release()
        with contextlib.suppress(deltabox.CheckpointNotFound):
            await persisting

    for n, delay in enumerate([0, 0, 0.002, 0.01, 0.03]):
        asyncio.run(race(stepped(box, n, pages=2000), delay))
    box.close()
    own_store.settle(), own_store.gc()
    assert own_store.checkpoints() == []
    assert block_files(own_store) == []


def test_another_program_adds_little_for_the_same_workspace(tmp_path, workspace):
    for number in range(200):
        (folder := workspace / f"part-{number % 7}").mkdir(exist_ok=True)
        (folder / str(number)).write_bytes(random.Random(number).randbytes(60_000))
        os.link(folder / str(number), workspace / f"src/link-{number}")
    listing = "find . -type f -printf '%p %n %i %T@ %C@\\n' | sort; cat */* | sha256sum"
    with deltabox.Store(tmp_path / "store") as store, deltabox.Sandbox(workspace, store=store) as box:
        box.run_code("1")
        box.checkpoint("first").persist()
    before = allocated(data(store))
    (moved := workspace.rename(tmp_path / "moved")).joinpath("added").write_text("new")
    with deltabox.Store(store.path) as store, deltabox.Sandbox(moved, store=store) as box:
        seen = output(box, listing)
        box.checkpoint("second").persist()
        assert allocated(data(store)) - before < 7 * MIB  # the interpreter's memory is about 4
        store.get("first").release()
        store.gc()
    with deltabox.Store(store.path) as store:
        assert output(store.get("second").fork()[0], listing) == seen
