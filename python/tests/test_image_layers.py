"""Images that are built on the same layers share them."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import deltabox
import images
from images import Built, Entry, small_root
from skips import by_design
from support import output

RELEASED = os.environ.get("DELTABOX_RELEASED", "")
LARGE = 8 << 20
FILES = {
    "data/large": random.Random(1).randbytes(LARGE),
    "data/kept": "base",
    "data/gone": "base",
    "data/changed": "base",
    "links/first": "base",
    "links/second": Entry(hardlink="links/first"),
    "links/third": Entry(hardlink="links/first"),
}
CHANGES = {"data/.wh.gone": "", "data/changed": "one", "links/first": "one", "etc/passwd": "root:x:0:0::/one:/bin/sh"}
NUMBERS = "stat -c '%n %i %Y %z' /data /data/* /links /links/* /bin"


@pytest.fixture(scope="module")
def base():
    programs = ["/bin/sh", *(f"/usr/bin/{name}" for name in ("cat", "stat"))]
    return images.layer(small_root(*programs) | FILES)


@pytest.fixture(scope="module")
def one(base):
    return Built(base, CHANGES, workdir="/data")


@pytest.fixture(scope="module")
def two(base):
    return Built(base, {"data/changed": "two"})


def on_disk(store):
    return int(subprocess.check_output(["du", "-sB1", store.path / "deltabox-images"]).split()[0])


def layers(store):
    return list(store.path.glob("deltabox-images/layers/*"))


def test_a_shared_layer_is_read_and_stored_once_and_goes_with_its_last_image(one, two, own_store, tmp_path):
    with images.registry() as registry:
        deltabox.pull(registry.push("one:1", one), store=own_store)
    alone = on_disk(own_store)
    lacking = two.oci_layout(tmp_path / "two")
    (lacking / "blobs" / images.digest(two.blobs()[1]).replace(":", "/")).unlink()
    deltabox.pull(lacking, store=own_store)
    assert on_disk(own_store) - alone < LARGE / 8
    assert sum(image.bytes for image in own_store.images()) == pytest.approx(on_disk(own_store), rel=0.05)

    with deltabox.Sandbox(image=two.id, store=own_store) as box:
        before = output(box, NUMBERS)
        own_store.remove_image(one.id)
        assert output(box, "stat -c %h /data/large; cat /data/gone /data/changed") == "1\nbasetwo"
        assert output(box, NUMBERS) == before
    assert len(layers(own_store)) == 2 and own_store.images()[0].bytes > LARGE
    own_store.settle()
    own_store.remove_image(two.id)
    assert not layers(own_store) and on_disk(own_store) < LARGE / 8


def test_programs_that_pull_at_once_share_it_too(base, own_store, tmp_path):
    archives = [Built(base, {"number": str(n)}).docker_archive(tmp_path / f"{n}.tar") for n in range(4)]
    with ThreadPoolExecutor(len(archives)) as pool:
        assert len(set(pool.map(lambda archive: deltabox.pull(archive, store=own_store), archives))) == 4
    assert len(layers(own_store)) == 5


def test_a_sandbox_sees_the_layers_as_one_root(one, own_store, other_store, tmp_path):
    archive = one.docker_archive(tmp_path / "one.tar")
    with deltabox.Sandbox(image=archive, store=own_store) as box:
        assert (
            output(box, "echo $HOME * /links/*") == "/one changed kept large /links/first /links/second /links/third\n"
        )
        before = output(box, NUMBERS)
        box.checkpoint().save(tmp_path / "saved")
        assert output(box, NUMBERS) == before
        assert output(box, "printf + >> /links/second; cat /links/*") == "onebase+base+"
        output(box, "echo new > gone; echo more >> changed")
        patch = box.diff().patch()
        assert patch.count("new file") == 1 and "\n-one\n" in patch
    deltabox.pull(archive, store=other_store)
    with other_store.load(tmp_path / "saved").fork()[0] as box:
        assert output(box, NUMBERS) == before


def test_an_image_of_very_many_layers(base, own_store, tmp_path):
    many = Built(base, *({f"n/{n}": "", f"n/.wh.{n - 1}": ""} for n in range(126)))
    with deltabox.Sandbox(image=many.docker_archive(tmp_path / "many.tar"), store=own_store) as box:
        for turn in range(8):
            box.files.write(f"/turn{turn}", "")
            box.checkpoint()
        assert output(box, "echo /n/*") == "/n/125\n"


def test_a_layer_that_is_not_what_it_claims_is_not_kept_for_others(one, base, own_store, tmp_path):
    liar = Built(base, {"other": ""})
    liar.layers[0] = images.layer({"data/kept": "a lie"})
    with pytest.raises(ValueError, match="bad digest"):
        deltabox.pull(liar.docker_archive(tmp_path / "liar.tar"), store=own_store)
    assert not layers(own_store)


def test_a_lost_layer_is_unpacked_again(one, own_store, tmp_path):
    archive = one.docker_archive(tmp_path / "one.tar")
    deltabox.pull(archive, store=own_store)
    shutil.rmtree(next(layer for layer in layers(own_store) if (layer / "data/large").exists()))
    with deltabox.Sandbox(image=archive, store=own_store) as box:
        assert output(box, "cat kept changed") == "baseone"


WITH_RELEASE = """
import deltabox, sys
directory, command = sys.argv[1:]
with deltabox.Sandbox(image=directory + "/one.tar", store=directory + "/store") as box:
    print(deltabox.__file__, box.run(command).stdout, end="")
    checkpoint = box.checkpoint("old")
    checkpoint.persist()
    checkpoint.save(directory + "/saved")
"""


@pytest.mark.skipif(not RELEASED, reason=by_design("it needs the earlier release that `make test-released` builds"))
def test_the_images_of_an_earlier_release_go_on(one, two, other_store, tmp_path):
    archive = one.docker_archive(tmp_path / "one.tar")
    look = "stat -c '%n %s %Y' /data/* /links/*; cat /links/*"
    command = [sys.executable, "-c", WITH_RELEASE, tmp_path, look]
    environment = os.environ | {"PYTHONPATH": str(Path(RELEASED, "python"))}
    release, before = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True).split(" ", 1)
    assert Path(release).is_relative_to(RELEASED)
    with deltabox.Store(tmp_path / "store") as store:
        assert [image.id for image in store.images()] == [one.id]
        deltabox.pull(two.docker_archive(tmp_path / "two.tar"), store=store)
        with store.get("old").fork()[0] as box:
            assert output(box, look) == before
    assert "format 2" in subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True).stderr
    assert deltabox.pull(archive, store=other_store).id == one.id
    with other_store.load(tmp_path / "saved").fork()[0] as box:
        assert output(box, look) == before
