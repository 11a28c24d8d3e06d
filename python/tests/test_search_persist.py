"""Searches that outlive their program."""

import functools
import http.server
import threading

import pytest

import deltabox
from deltabox import search
from support import value
from test_search import LETTERS, Flaky, box, letters, likeness, short_pauses  # noqa: F401

# ruff: noqa: F811


def reopened(store):
    """What another program would find."""
    store.close()
    return deltabox.Store(store.path)


def shape(result):
    return [([step.action for step in node.path], node.score) for node in result.nodes]


def add(letter, fork):
    fork.run(f"printf {letter} >> word")
    return {"added": letter}


def test_another_program_goes_on_as_if_there_had_been_no_break(box, run_host):
    run_host(f"""
        from deltabox import search
        box = deltabox.Sandbox(store={str(box.store.path)!r})
        box.files.write("word", "")
        box.run_code("alive = 42")

        def likeness(box, node):
            node.notes = {{word := box.files.read("word")}}
            return sum(word.startswith(part) for part in ("c", "ca", "cab")) - 0.1 * node.depth

        with search.mcts(box, lambda *_: {LETTERS!r}, likeness, nodes=5, parallel=1) as result:
            result.persist("a name/with anything")
    """)
    result = search.load("a name/with anything", store=box.store)
    assert (result.ended, result.best.notes, result.best.outcome.ok) == ("nodes", {"ca"}, True)
    search.mcts(result, letters, likeness, nodes=7, parallel=1)
    assert shape(result) == shape(search.mcts(box, letters, likeness, nodes=12, parallel=1))
    assert "+cab" in result.patch()
    assert value(result.checkpoint.fork()[0], "alive") == 42


def test_results_and_functions_come_back(box):
    actions = [r"printf 'a\377'; echo no >&2; exit 3", functools.partial(add, "c"), functools.partial(add, "a")]
    before = search.mcts(box, lambda *_: actions, likeness, nodes=2, depth=1, parallel=1)
    before.persist("kept")
    with reopened(box.store) as store:
        result = search.load("kept", store=store)
        assert [node.outcome for node in result.nodes] == [node.outcome for node in before.nodes]
        search.mcts(result, lambda *_: [], likeness, nodes=9)
        assert (result.ended, result.nodes[-1].outcome) == ("exhausted", {"added": "a"})


@pytest.mark.parametrize("stage", ["propose", "action", "evaluate"])
def test_what_failed_is_tried_again(box, stage):
    with pytest.warns(RuntimeWarning):
        Flaky(stage, failures=1).search(box, retries=0).persist("failed")
    with reopened(box.store) as store:
        result = search.load("failed", store=store)
        assert (result.ended, repr(result.failures[0].error)) == ("failed", "ConnectionError('429')")
        Flaky(stage, failures=0).search(result)
        assert (result.ended, result.score, result.failures) == ("exhausted", 1.8, [])


def test_what_cannot_be_pickled_does_not_cost_the_search(box):
    def propose(fork, node):
        return [lambda fork, letter=letter: add(letter, fork) for letter in "ac"]

    result = search.mcts(box, propose, likeness, nodes=1, depth=1)
    result.root.notes = threading.Lock()
    with pytest.warns(RuntimeWarning, match="1 of .* not kept.*cannot pickle") as warned:
        result.persist("lambdas")
        result = search.load("lambdas", store=box.store)
    assert [warning.filename for warning in warned] == [__file__] * 2
    assert isinstance(result.root.notes, search.Unsaved)
    assert str(result.nodes[1].action) == "<lambda>"
    assert search.mcts(result, propose, likeness, nodes=9, depth=1).score == 0.9  # propose was asked anew


def test_the_disk_holds_only_what_persisted_searches_need(box):
    def needed(*results):
        return {node.checkpoint for result in results for node in result.nodes if node.checkpoint}

    start = box.checkpoint()
    result = search.mcts(start, letters, likeness, nodes=3, depth=2, parallel=1)
    result.persist("early")
    result.persist("latest")
    early_best = result.checkpoint
    search.mcts(result, letters, likeness, nodes=100, depth=2)
    result.persist("latest")
    assert set(box.store.checkpoints()) == needed(result, search.load("early", store=box.store))
    search.remove("early", store=box.store)
    assert set(box.store.checkpoints()) == needed(result) | {early_best}
    search.remove("latest", store=box.store)
    assert box.store.checkpoints() == [start, early_best, result.checkpoint]
    for function in search.load, search.remove:
        with pytest.raises(deltabox.CheckpointNotFound, match="'latest'"):
            function("latest", store=box.store)


def test_a_failure_to_persist_leaves_the_earlier_search_and_leaks_nothing(box, monkeypatch):
    result = search.mcts(box, letters, likeness, nodes=1)
    result.persist("search")
    search.mcts(result, letters, likeness, nodes=3, parallel=1)
    bests = {result.root.checkpoint.id, result.checkpoint.id}
    persist = deltabox.Checkpoint.persist

    def until_the_disk_is_full(checkpoint):
        if checkpoint == result.nodes[-1].checkpoint:
            raise deltabox.LimitExceeded("full")
        persist(checkpoint)

    monkeypatch.setattr(deltabox.Checkpoint, "persist", until_the_disk_is_full)
    with pytest.raises(deltabox.LimitExceeded):
        result.persist("search")
    with reopened(box.store) as store:
        assert len(search.load("search", store=store).nodes) == 2
        search.remove("search", store=store)
        assert {checkpoint.id for checkpoint in store.checkpoints()} <= bests


def test_a_damaged_search_is_named_and_can_be_removed(box):
    search.best_of_n(box, letters, likeness, n=1).persist("search")
    [path] = box.store.path.glob("deltabox-searches/*.json")
    path.write_text(path.read_text()[:50])
    with pytest.raises(deltabox.CorruptCheckpoint, match="search.remove"):
        search.load("search", store=box.store)
    search.remove("search", store=box.store)
    assert not path.exists()


def test_a_running_search_is_neither_persisted_nor_continued(box):
    result = search.mcts(box, letters, likeness, nodes=1)

    def evaluate(fork, node):
        for misuse in lambda: result.persist("half"), lambda: search.mcts(result, letters, likeness, nodes=1):
            with pytest.raises(RuntimeError, match="still running"):
                misuse()
        return 5

    assert search.mcts(result, letters, evaluate, nodes=1).score == 5


def test_like_gives_a_loaded_search_its_network(own_store):
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"127.0.0.1:{server.server_port}"

    def status(fork, node):
        return int(fork.run(f"curl -s -o /dev/null -w '%{{http_code}}' http://{address}").stdout)

    with server, deltabox.Sandbox(store=own_store, network=[address]) as box:
        search.mcts(box, letters, status, nodes=1).persist("online")
        with reopened(own_store) as store:
            result = search.load("online", like=deltabox.Sandbox(store=store, network=[address]))
            search.mcts(result, letters, status, nodes=1)
            assert [node.score for node in result.nodes] == [501] * 3
        server.shutdown()
