"""Searches. The state is a word in a file, and each action adds a letter."""

import functools
import itertools
import os
import pty
import signal
import subprocess
import threading

import pytest

import deltabox
from deltabox import search
from support import PATIENCE, execute, value, wait_until

LETTERS = [f"printf {letter} >> word" for letter in "abc"]


def letters(box, node):
    return LETTERS


def likeness(box, node):
    """How much of the start of "cab" the word is."""
    word = box.files.read("word")
    return sum(word.startswith(part) for part in ("c", "ca", "cab")) - 0.1 * node.depth


def held(store):
    stats = store.stats()
    return stats.sandboxes, stats.checkpoints


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("deltabox.search._steps._PAUSE_SECONDS", (0.001,))


@pytest.fixture
def box(own_store):
    with deltabox.Sandbox(store=own_store) as box:
        box.files.write("word", "")
        yield box


@pytest.mark.parametrize("parallel", [1, 4])
def test_mcts_gives_the_best_checkpoint_its_actions_and_its_patch(box, tmp_path, parallel):
    with search.mcts(box, letters, likeness, nodes=500, depth=3, target=2.7, parallel=parallel) as result:
        assert (result.ended, result.score) == ("target", 2.7)
        assert result.actions == [LETTERS[2], LETTERS[0], LETTERS[1]]
        assert all(step.outcome.ok for step in result.best.path)
        assert box.files.read("word") == ""
        (tmp_path / "word").touch()
        subprocess.run(["git", "apply"], input=result.patch().encode(), cwd=tmp_path, check=True)
        box.rollback(result.checkpoint)
    assert (tmp_path / "word").read_text() == box.files.read("word") == "cab"
    assert held(box.store) == (1, 0)
    with pytest.raises(deltabox.CheckpointNotFound, match="released"):
        result.patch()


@pytest.mark.parametrize("scale", [1e-3, 1e6])
def test_scores_guide_it_whatever_their_scale(box, scale):
    result = search.mcts(box, letters, lambda *state: scale * (likeness(*state) - 9), nodes=12, parallel=1)
    assert (len(result.actions), result.ended, len(result.nodes)) == (3, "nodes", 13)  # breadth first takes 32


def test_what_propose_and_evaluate_do_is_thrown_away_and_what_actions_do_stays(box):
    execute(box, "steps = []")

    def propose(fork, node):
        fork.run("touch proposed")
        return [lambda fork: value(fork, "steps.append('action'); len(steps)")]

    def evaluate(fork, node):
        fork.run("touch evaluated")
        return value(fork, "steps.append('evaluation'); len(steps)")

    result = search.mcts(box, propose, evaluate, nodes=2)
    box.rollback(result.checkpoint)
    assert (value(box, "steps"), box.files.list(), result.best.outcome) == (["action"] * 2, ["word"], 2)


def test_actions_run_at_once_up_to_the_limit(box):
    meeting, live = threading.Barrier(3), []

    def meet(fork):
        meeting.wait(PATIENCE)
        live.append(held(box.store)[0])

    result = search.best_of_n(box, lambda *_: itertools.repeat(meet), lambda *_: 1, n=6, parallel=3)
    assert (len(result.nodes), result.failures, max(live)) == (7, [], 4)


def test_best_of_n_keeps_only_the_winner_even_if_the_start_was_better(box):
    start = box.checkpoint()
    commands = ["echo -5", "echo -2", "echo -3", "echo 0"]
    result = search.best_of_n(start, lambda *_: commands, lambda _, node: int(node.outcome.stdout), n=3)
    assert (result.actions, result.score) == (["echo -2"], -2)
    assert box.store.checkpoints() == [start, result.checkpoint]
    result.release()
    assert box.store.checkpoints() == [start]


def test_dead_ends_are_released(box):
    result = search.mcts(box, letters, likeness, nodes=100, depth=2)
    assert (result.ended, len(result.nodes)) == ("exhausted", 13)
    assert box.store.checkpoints() == [node.checkpoint for node in (result.root, *result.best.path)]


def test_keep_prunes_the_lowest(box):
    result = search.mcts(box, letters, likeness, nodes=100, depth=3, keep=1, parallel=1, exploration=0)
    assert (result.score, result.ended, held(box.store)) == (2.7, "exhausted", (1, 4))
    assert len(result.nodes) == 10


def test_a_persisted_winner_survives_the_release(box):
    with search.best_of_n(box, letters, likeness, n=3) as result:
        winner = result.checkpoint
        winner.persist()
    assert box.store.checkpoints() == [winner]


def test_the_time_budget_ends_commands_and_does_not_wait_for_a_model(box):
    answered = threading.Event()

    def evaluate(fork, node):
        answered.wait(4 * PATIENCE)
        return 1

    result = search.best_of_n(box, lambda *_: ["sleep 1000", "true"], evaluate, n=2, seconds=1)
    assert (result.ended, result.score, result.actions) == ("seconds", None, [])
    wait_until(lambda: held(box.store) == (1, 1))
    answered.set()
    assert len(result.nodes) == 1


def test_a_command_that_times_out_is_a_result(box):
    result = search.best_of_n(box, lambda *_: ["sleep 1000"], lambda _, node: node.outcome.timed_out, n=1, timeout=0.05)
    assert result.score == 1


def raises(fork):
    raise KeyError("mine")


def holds_what_no_checkpoint_can(fork):
    execute(fork, "held = open('/proc/self/ns/uts')")


@pytest.mark.parametrize(
    ("action", "score", "error"),
    [
        (raises, lambda _: 0, KeyError),
        (holds_what_no_checkpoint_can, lambda _: 0, deltabox.UnsupportedState),
        ("true", raises, KeyError),
        ("true", lambda fork: fork.close() or fork.run("true"), deltabox.SandboxClosed),
        ("true", lambda _: None, TypeError),
        ("true", lambda _: "1", TypeError),
        ("true", lambda _: float("nan"), ValueError),
    ],
)
def test_a_failure_has_no_score_and_leaks_nothing(own_store, action, score, error):
    def evaluate(fork, node):
        return -1 if node.action == "false" else score(fork)

    with deltabox.Sandbox(store=own_store, engine="fork") as box:
        with pytest.warns(RuntimeWarning, match=f"1 of .*{error.__name__}") as warned:
            result = search.best_of_n(box, lambda *_: [action, "false"], evaluate, n=2)
        [failure] = result.failures
        acted = action == "true"  # its state is kept, to be evaluated again
        assert (type(failure.error), failure.score, bool(failure.checkpoint)) == (error, None, acted)
        assert (result.score, held(own_store), warned[0].filename) == (-1, (1, 2 + acted), __file__)
        result.release()

        with pytest.raises(error):  # with no success at all, there is nothing to give
            search.best_of_n(box, lambda *_: [action], evaluate, n=1)
        assert held(own_store) == (1, 0)


class Flaky:
    """Functions that add letters. One `stage` raises `failures` times at the word "c", which leads to the best."""

    def __init__(self, stage, failures):
        self.stage, self.failures, self.acted = stage, failures, []

    def reach(self, stage, fork):
        if stage == self.stage and fork.files.read("word") == "c" and self.failures:
            self.failures -= 1
            fork.files.write("word", "spoilt")
            raise ConnectionError("429")

    def propose(self, fork, node):
        self.reach("propose", fork)
        return [functools.partial(self.act, letter) for letter in "ac"]

    def act(self, letter, fork):
        fork.run(f"printf {letter} >> word")
        self.reach("action", fork)
        self.acted.append(fork.files.read("word"))

    def evaluate(self, fork, node):
        self.reach("evaluate", fork)
        return likeness(fork, node)

    def search(self, start, **options):
        return search.mcts(start, self.propose, self.evaluate, **{"nodes": 100, "depth": 2} | options)


STAGES = ["propose", "action", "evaluate"]
EVERY_WORD = ["a", "aa", "ac", "c", "ca", "cc"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stage", STAGES)
def test_a_passing_error_costs_nothing(box, stage):
    model = Flaky(stage, failures=3)
    result = model.search(box)
    assert (result.ended, result.score, result.failures, len(result.nodes)) == ("exhausted", 1.8, [], 7)
    assert (sorted(model.acted), model.failures) == (EVERY_WORD, 0)


@pytest.mark.parametrize("stage", STAGES)
def test_a_lasting_error_ends_it_as_failed_and_continuing_tries_again(box, stage):
    model = Flaky(stage, failures=3)
    with pytest.warns(RuntimeWarning, match="429"):
        result = model.search(box, retries=1)
    assert (result.ended, len(result.failures), model.failures) == ("failed", 1, 1)
    with pytest.warns(RuntimeWarning, match="429"):
        assert model.search(result, retries=0).ended == "failed"

    model.search(result)
    assert (result.ended, result.score, result.failures, len(result.nodes)) == ("exhausted", 1.8, [], 7)
    assert sorted(model.acted) == EVERY_WORD  # no action that had worked was done again
    assert held(box.store) == (1, 3)


def test_the_end_does_not_wait_for_a_retry(box, monkeypatch):
    monkeypatch.setattr("deltabox.search._steps._PAUSE_SECONDS", (1000,))
    before = set(threading.enumerate())
    assert search.best_of_n(box, lambda *_: [raises], likeness, n=1, seconds=0.3).ended == "seconds"
    wait_until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize(
    ("propose", "evaluate", "error", "message"),
    [
        (lambda *_: "ls", likeness, TypeError, "a list of actions, not str"),
        (lambda *_: None, likeness, TypeError, "a list of actions, not NoneType"),
        (lambda *_: [1], likeness, TypeError, "an action must be"),
        (letters, lambda *_: 1 / 0, ZeroDivisionError, "zero"),
        (letters, lambda _, node: node.depth < 2 or exit(3), SystemExit, "3"),
    ],
)
def test_a_search_that_cannot_go_on_raises_and_releases_all(box, propose, evaluate, error, message):
    with pytest.raises(error, match=message):
        search.mcts(box, propose, evaluate, nodes=20)
    wait_until(lambda: held(box.store) == (1, 0))


def test_a_store_that_closes_meanwhile_ends_it(box):
    with pytest.raises(deltabox.DeltaBoxError):
        search.mcts(box, lambda *_: box.store.close() or LETTERS, likeness, nodes=20)


@pytest.mark.parametrize(
    ("name", "wrong", "error"),
    [
        ("nodes", None, ValueError),
        ("nodes", 0, ValueError),
        ("seconds", -1, ValueError),
        ("target", "1", TypeError),
        ("depth", 1.5, TypeError),
        ("parallel", 0, ValueError),
        ("exploration", float("nan"), ValueError),
        ("keep", 0, ValueError),
        ("timeout", "1", TypeError),
        ("progress", "yes", TypeError),
        ("start", "./repo", TypeError),
        ("propose", LETTERS, TypeError),
        ("evaluate", 1, TypeError),
        ("retries", -1, ValueError),
    ],
)
def test_bad_arguments_are_named(box, name, wrong, error):
    with pytest.raises(error, match=name):
        search.mcts(**{"start": box, "propose": letters, "evaluate": likeness, "nodes": 1, name: wrong})
    assert held(box.store) == (1, 0)


def test_ctrl_c_keeps_the_tree_and_a_second_search_continues_it(box):
    def evaluate(fork, node):
        if node.depth < 2:
            return likeness(fork, node)
        os.kill(os.getpid(), signal.SIGINT)
        with pytest.raises(deltabox.SandboxClosed):
            fork.run("sleep 1000")
        return 99  # comes too late to count

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            search.mcts(box, letters, evaluate, nodes=100, parallel=1)
    finally:
        signal.signal(signal.SIGINT, previous)
    result = search.interrupted()
    assert (result.ended, result.score, result.failures, held(box.store)) == ("interrupted", 0.9, [], (1, 4))
    assert "+c" in result.patch()

    assert search.mcts(result, letters, likeness, nodes=100, depth=2) is result
    assert (result.ended, result.score, len(result.nodes)) == ("exhausted", 1.8, 13)


def test_progress_is_shown_on_a_terminal_or_when_asked_for(box, capsys, monkeypatch):
    search.best_of_n(box, letters, likeness, n=3)
    assert capsys.readouterr() == ("", "")
    search.best_of_n(box, letters, likeness, n=3, progress=True)
    logged = capsys.readouterr().err
    assert logged.endswith("Search: 3 tried, best 0.9 at depth 1, node budget spent\n") and "\x1b" not in logged

    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stderr)
        search.best_of_n(box, letters, lambda *_: shown.read(1000).startswith(b"\r\x1b[KSearching for"), n=1)
        search.best_of_n(box, letters, likeness, n=2, progress=False)
        print("end", file=stderr, flush=True)
        assert b"\r\x1b[KSearch: 1 tried, best 1 at depth 1" in shown.readline()
        assert shown.readline() == b"end\r\n"
