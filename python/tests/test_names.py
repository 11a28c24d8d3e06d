"""Which checkpoint a name finds."""

import pytest

import deltabox


@pytest.fixture
def task(new_box):
    """Makes a sandbox and its checkpoint "start", which hold a text."""

    def make(text, **options):
        box = new_box(**options)
        return box, marked(box, text, "start")

    return make


def marked(box, text, name):
    box.files.write("mark", text)
    return box.checkpoint(name)


def mark_at(box, name):
    box.rollback(name)
    return box.files.read("mark")


def test_a_fork_prefers_its_nearest_ancestor(task):
    box, _ = task("far")
    marked(box, "near", "start")
    [child] = box.fork()
    [grandchild] = child.fork()
    marked(box, "the parent's, after the fork", "start")
    task("a stranger's")
    assert mark_at(child, "start") == mark_at(grandchild, "start") == "near"
    marked(child, "its own", "start")
    assert mark_at(child, "start") == "its own"


def test_a_fork_that_has_gone_back_still_prefers_what_it_was_forked_from(task):
    box, _ = task("first")
    [child] = marked(box, "its own line", "later").fork()
    marked(box, "the parent's", "later")
    assert [mark_at(child, name) for name in ("start", "later")] == ["first", "its own line"]


def test_a_relatives_checkpoint_comes_before_a_strangers(task):
    box, _ = task("first")
    [child] = box.fork()
    marked(child, "the child's", "best")
    marked(task("other")[0], "a stranger's", "best")
    assert mark_at(box, "best") == "the child's"


@pytest.mark.parametrize("persisted", [False, True])
def test_a_live_strangers_checkpoint_needs_its_id(task, new_box, persisted):
    stranger, start = task("a stranger's")
    if persisted:
        start.persist()
    box = new_box()
    for call in (box.rollback, box.diff):
        with pytest.raises(deltabox.CheckpointNotFound, match=f"unrelated sandbox {stranger.id}.*{start.id}"):
            call("start")
    assert box.files.list() == []
    assert mark_at(new_box(), start.id) == "a stranger's"
    stranger.close()
    assert mark_at(box, "start") == "a stranger's"


def test_a_diff_since_a_name_means_the_ancestor(task):
    box, _ = task("same")
    later = box.checkpoint()
    [child] = later.fork()
    task("a stranger's")
    assert not later.diff("start") and not child.diff("start")


def test_ancestors_that_another_program_persisted_come_first_too(task, tmp_path):
    with deltabox.Store(tmp_path / "store") as store:
        box, start = task("mine", store=store)
        for checkpoint in (start, marked(box, "later", "tip"), task("a stranger's", store=store)[1]):
            checkpoint.persist()
    with deltabox.Store(tmp_path / "store") as store:
        assert mark_at(store.get("tip").fork()[0], "start") == "mine"
