"""Damaged files, newer formats and full disks give a clear error, and the running sandbox goes on."""

import hashlib
import os
import random
import shutil
import struct

import pytest

import deltabox
from stored import IMPORTS, assert_runs, begin, block_files, data, flip, stepped
from support import in_own_namespaces, tree, value


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A closed store with two persisted checkpoints, and an archive of the second."""
    directory = tmp_path_factory.mktemp("originals")
    with deltabox.Store(directory / "store") as store, deltabox.Sandbox(store=store) as box:
        begin(box)
        checkpoints = stepped(box, 1), stepped(box, 2)
        for checkpoint in checkpoints:
            checkpoint.persist()
        checkpoints[1].save(directory / "archive")
    return directory, checkpoints


@pytest.fixture
def path(originals, tmp_path):
    return shutil.copytree(originals[0] / "store", tmp_path / "copy")


@pytest.fixture
def archive(originals, tmp_path):
    return tmp_path / shutil.copy(originals[0] / "archive", tmp_path / "archive")


def flip_throughout(file):
    for offset in range(100, file.stat().st_size, 100_000):
        flip(file, offset)


DAMAGE = {
    "flipped": flip_throughout,
    "halved": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
}


@pytest.mark.parametrize("damage", [*DAMAGE.values(), os.remove], ids=[*DAMAGE, "removed"])
def test_damaged_blocks(path, originals, damage, tmp_path):
    for file in block_files(path):
        damage(file)
    key = originals[1][1].id
    with deltabox.Store(path) as store, deltabox.Sandbox(store=store) as box:
        good = stepped(begin(box), 3)
        for use in (box.rollback, deltabox.Checkpoint.fork, lambda damaged: damaged.save(tmp_path / "archive")):
            with pytest.raises(deltabox.CorruptCheckpoint):
                use(store.get(key))
        assert value(box, "digest()") == good.name and not (tmp_path / "archive").exists()
        good.persist()
        for damaged in store.usage().damaged:
            store.remove_damaged(damaged)
        store.gc()
    with deltabox.Store(path) as store:
        assert_runs(store.get(good.id))


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_record_is_listed_harms_no_other_and_can_be_removed(path, originals, damage):
    bad, good = originals[1]
    DAMAGE[damage](data(path) / "checkpoints" / bad.id)
    with deltabox.Store(path) as store:
        with pytest.raises(deltabox.CorruptCheckpoint, match=bad.id):
            store.get(bad.id)
        with pytest.raises(deltabox.CorruptCheckpoint, match=bad.id):
            store.gc()  # it cannot tell which blocks that record needs
        assert [checkpoint.id for checkpoint in store.checkpoints()] == [good.id]
        assert list(store.usage().damaged) == [bad.id]
        for wrong in (good.id, "../format"):
            with pytest.raises((ValueError, deltabox.CheckpointNotFound)):
                store.remove_damaged(wrong)
        store.remove_damaged(bad.id)
        store.gc()
        assert store.usage().damaged == {}
        assert_runs(store.get(good.name))


def test_damage_under_an_evicted_checkpoint(new_box, own_store):
    box = begin(new_box(store=own_store))
    start = stepped(box, 1)
    start.evict()
    now = value(box, "step(2); digest()")
    for file in block_files(own_store):
        flip_throughout(file)
    with pytest.raises(deltabox.CorruptCheckpoint):
        box.rollback(start)
    assert value(box, "digest()") == now

    # What is written from now on must not lean on the damaged blocks.
    later = box.checkpoint(now)
    later.evict()
    assert_runs(later)


def test_one_flipped_bit_is_refused_or_harmless(path, originals):
    chance, refusals = random.Random(1), 0
    for _ in range(3):
        [file] = chance.choices(block_files(path), [file.stat().st_size for file in block_files(path)])
        offset = chance.randrange(file.stat().st_size)
        flip(file, offset)
        with deltabox.Store(path, spares=False) as store:
            try:
                assert_runs(store.get(originals[1][1].id))
            except deltabox.CorruptCheckpoint:
                refusals += 1
        flip(file, offset)
    assert refusals


def test_a_newer_store_is_refused_and_left_alone(path, originals):
    (data(path) / "format").write_text("deltabox store 2\n")
    before = tree(data(path))
    for use in (deltabox.Store.gc, deltabox.Store.checkpoints, lambda store: store.get(originals[1][0].id)):
        with pytest.raises(deltabox.HostUnsupported, match="newer"), deltabox.Store(path) as store:
            use(store)
    assert tree(data(path)) == before


def test_a_newer_archive_is_refused(archive, own_store):
    body = archive.read_bytes()[:-32].replace(b"deltabox archive 1\n", b"deltabox archive 2\n", 1)
    archive.write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(deltabox.HostUnsupported, match="newer"):
        own_store.load(archive)


@pytest.mark.parametrize(("size", "blocks"), [((256 << 30) + 1, 1), (1 << 20, (1 << 27) + 1)])
def test_an_archive_past_the_limits_is_refused_before_anything_is_written(own_store, tmp_path, size, blocks):
    (tmp_path / "huge").write_bytes(b"deltabox archive 1\n" + struct.pack("<QQ", size, blocks))
    os.truncate(tmp_path / "huge", size)  # a hole
    with pytest.raises(deltabox.LimitExceeded):
        own_store.load(tmp_path / "huge")
    assert list(data(own_store).glob("blocks/*")) == []


def test_a_damaged_archive_is_refused_and_leaves_nothing(archive, own_store):
    whole, chance = archive.read_bytes(), random.Random(1)
    cuts = [0, 5, 19, 30, len(whole) - 32, len(whole) - 1, *chance.sample(range(len(whole)), 4)]
    for content in [*(whole[:cut] for cut in cuts), whole + b"\0", b"not an archive\n" * 99]:
        archive.write_bytes(content)
        with pytest.raises(deltabox.CorruptCheckpoint):
            own_store.load(archive)
    archive.write_bytes(whole)
    for offset in [0, len(whole) - 1, *chance.sample(range(4096, len(whole)), 10)]:
        flip(archive, offset)
        with pytest.raises(deltabox.CorruptCheckpoint):
            own_store.load(archive)
        flip(archive, offset)
    own_store.gc()
    assert own_store.checkpoints() == [] and own_store.usage().bytes < 64 * 1024
    assert_runs(own_store.load(archive))


FULL_DISK = """
from stored import assert_runs, begin, stepped
from support import value

def refused(call):
    try:
        call()
    except deltabox.LimitExceeded as error:
        assert "space" in str(error), error
    else:
        raise AssertionError(f"{call} found room")

small, roomy = os.environ["SMALL"], deltabox.Store()
try:
    store = deltabox.Store(small + "/store")
    box = deltabox.Sandbox(store=store)
except deltabox.HostUnsupported:
    sys.exit(print("no tmpfs"))
kept = stepped(begin(box), 1)
kept.persist()
kept.save(small + "/archive")
before = open(small + "/archive", "rb").read()

big = stepped(begin(box, 80), 2)
for call in (big.persist, big.evict, lambda: big.save(small + "/archive")):
    refused(call)
    assert (big.warm, big.persisted, value(box, "digest()")) == (True, False, big.name)
assert open(small + "/archive", "rb").read() == before and sorted(os.listdir(small)) == ["archive", "store"]

# The budget cannot be kept, and that loses nothing. No call can say so, and so the log does, once.
import logging.handlers
logging.getLogger("deltabox").addHandler(log := logging.handlers.BufferingHandler(100))
deltabox.Store(store.path, memory=0).settle()
assert_runs(big)
assert [record.levelname for record in log.buffer if "space" in record.getMessage()] == ["WARNING"]
deltabox.Store(store.path, memory="1G")
big.release()

stepped(begin(deltabox.Sandbox(store=roomy), 80), 3).save(roomy.path / "archive")
refused(lambda: store.load(roomy.path / "archive"))

# What the failures wrote is gone, so there is room again.
box.rollback(kept)
stepped(box, 4).persist()
store.close()
for checkpoint in deltabox.Store(store.path).checkpoints():
    assert_runs(checkpoint)
    print("runs")
"""


def test_a_full_disk(run_host, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    before = in_own_namespaces(f"mount -t tmpfs -o size=80m none {small}")
    printed = run_host(FULL_DISK, before=before, env={**IMPORTS, "SMALL": str(small)})
    if printed == "no tmpfs\n":
        pytest.skip("a store can be on tmpfs from Linux 6.6")
    assert printed == "runs\nruns\n"
