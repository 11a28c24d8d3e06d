"""A seeded random walk, checked against a plain model. DELTABOX_TEST_SEEDS=1,2,3 walks other ways."""

import dataclasses
import os
import random

import pytest

import deltabox
from support import execute, value

SEEDS = [int(seed) for seed in os.environ.get("DELTABOX_TEST_SEEDS", "1").split(",")]
NAMES = "abc"  # few, so that files and directories keep replacing each other
MOST_SANDBOXES = 4
MOST_CHECKPOINTS = 30

IN_SANDBOX = """
import os, shutil
memory = {}
journal = open("/tmp/journal", "ab", buffering=0)

def clear(path):
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        os.remove(path)

def observe():
    files = {}
    for directory, directories, names in os.walk("."):
        files.update((os.path.join(directory, name)[2:], None) for name in directories)
        for name in names:
            with open(os.path.join(directory, name)) as file:
                files[file.name[2:]] = file.read()
    with open("/tmp/journal") as file:
        return files, memory, file.read()
"""


@dataclasses.dataclass
class State:
    files: dict  # a directory's content is None
    memory: dict
    journal: str = ""  # written through a descriptor that stays open
    depth: int = 0  # checkpoints in its ancestry

    def copy(self):
        return State(dict(self.files), dict(self.memory), self.journal, self.depth)

    def take(self, path):
        """Removes a file or a tree, and gives it by the rest of each name."""
        names = [name for name in self.files if name == path or name.startswith(path + "/")]
        return {name[len(path) :]: self.files.pop(name) for name in names}


class Walk:
    def __init__(self, seed, store, workspace):
        self.random = random.Random(seed)
        (workspace / "a").mkdir(parents=True)
        (workspace / "a" / "b").write_text("imported")
        self.trunk = deltabox.Sandbox(workspace, store=store)
        execute(self.trunk, IN_SANDBOX)
        self.boxes = {self.trunk: State({"a": None, "a/b": "imported"}, {})}
        self.checkpoints = {}

    def check(self, box):
        state = self.boxes[box]
        assert value(box, "observe()") == (state.files, state.memory, state.journal)

    def token(self):
        return f"{self.random.getrandbits(24):x};"

    def place(self, state):
        """A path whose directory exists."""
        directories = [name + "/" for name, content in state.files.items() if content is None and len(name) < 5]
        return self.random.choice(["", *directories]) + self.random.choice(NAMES)

    def write(self, box, state):
        path, text = self.place(state), self.token()
        if state.files.get(path) is None and state.take(path):
            box.files.remove(path)
        box.files.write(path, text)
        state.files[path] = text

    def append(self, box, state):
        if files := [name for name, content in state.files.items() if content is not None]:
            path, text = self.random.choice(files), self.token()
            assert box.run(f"printf '{text}' >> {path}").ok
            state.files[path] += text

    def make_directory(self, box, state):
        path = self.place(state)
        execute(box, f"clear({path!r}); os.mkdir({path!r})")
        state.take(path)
        state.files[path] = None

    def delete(self, box, state):
        path = self.place(state)
        execute(box, f"clear({path!r})")
        state.take(path)

    def rename(self, box, state):
        old, new = self.place(state), self.place(state)
        if old in state.files and not (old.startswith(new) or new.startswith(old)):
            execute(box, f"clear({new!r}); os.rename({old!r}, {new!r})")
            state.take(new)
            state.files.update({new + rest: content for rest, content in state.take(old).items()})

    def remember(self, box, state):
        key, text = self.random.choice(NAMES), self.token()
        execute(box, f"memory[{key!r}] = {text!r}; journal.write(b{text!r})")
        state.memory[key] = text
        state.journal += text

    def checkpoint(self, box, state):
        state.depth += 1
        taken = box.checkpoint()
        self.checkpoints[taken] = state.copy()
        if len(self.checkpoints) > MOST_CHECKPOINTS:
            self.release(box, state, keep=taken)
        return taken

    def release(self, box, state, keep=None):
        if choices := [checkpoint for checkpoint in self.checkpoints if checkpoint != keep]:
            chosen = self.random.choice(choices)
            chosen.release()
            del self.checkpoints[chosen]

    def rollback(self, box, state, target=None):
        if self.checkpoints:
            target = target or self.random.choice(list(self.checkpoints))
            box.rollback(target)
            self.boxes[box] = self.checkpoints[target].copy()

    def fork(self, box, state):
        source, state = self.random.choice([(box, state), *list(self.checkpoints.items())[-3:]])
        for fork in source.fork(self.random.randint(1, 2)):
            self.boxes[fork] = state.copy()
        while len(self.boxes) > MOST_SANDBOXES:
            chosen = self.random.choice([other for other in self.boxes if other is not self.trunk])
            self.check(chosen)
            chosen.close()
            del self.boxes[chosen]

    def to_disk(self, box, state):
        if self.checkpoints:
            chosen = self.random.choice(list(self.checkpoints))
            self.random.choice([chosen.evict, chosen.evict, chosen.persist, box.store.gc])()

    def edit(self, box):
        edits = [self.write, self.write, self.append, self.make_directory, self.delete, self.rename, self.remember]
        self.random.choice(edits)(box, self.boxes[box])

    def wander(self, box):
        if self.random.random() < 0.5:
            self.edit(box)
        else:
            moves = [self.checkpoint, self.checkpoint, self.rollback, self.rollback, self.fork, self.release]
            self.random.choice(moves)(box, self.boxes[box])

    def check_sandboxes(self):
        for box in self.boxes:
            self.check(box)

    def check_checkpoints(self):
        for checkpoint in self.checkpoints:
            self.rollback(self.trunk, None, checkpoint)
            self.check(self.trunk)


@pytest.fixture(params=SEEDS)
def walk(request, own_store, tmp_path):
    return Walk(request.param, own_store, tmp_path / "workspace")


@pytest.mark.timeout(300)
def test_a_bushy_tree(walk):
    for _ in range(600):
        walk.wander(walk.random.choice(list(walk.boxes)))
        walk.check_sandboxes()
    walk.check_checkpoints()


@pytest.mark.timeout(300)
def test_a_tree_that_goes_to_disk_and_to_the_next_opening(walk, own_store):
    for _ in range(120):
        walk.wander(walk.random.choice(list(walk.boxes)))
        if walk.random.random() < 0.4:
            walk.to_disk(walk.trunk, None)
        walk.check_sandboxes()
    walk.check_checkpoints()
    persisted = {checkpoint.id: state for checkpoint, state in walk.checkpoints.items() if checkpoint.persisted}
    assert persisted and own_store.stats().cold_restores
    own_store.close()

    with deltabox.Store(own_store.path) as store:
        store.gc()
        assert [checkpoint.id for checkpoint in store.checkpoints()] == list(persisted)
        walk.trunk = deltabox.Sandbox(store=store)
        walk.checkpoints = {store.get(key): state for key, state in persisted.items()}
        walk.check_checkpoints()


@pytest.mark.timeout(300)
def test_one_chain_past_the_kernel_s_limit_on_layers(walk):
    trunk = walk.trunk
    while walk.boxes[trunk].depth < 650:
        walk.remember(trunk, walk.boxes[trunk])  # so that no layer is empty
        walk.edit(trunk)
        tip = walk.checkpoint(trunk, walk.boxes[trunk])
        if walk.random.random() < 0.2:
            walk.edit(trunk)
            walk.rollback(trunk, None)
            walk.check(trunk)
            walk.rollback(trunk, None, tip)
        if walk.random.random() < 0.05:
            walk.fork(trunk, walk.boxes[trunk])
        if others := [box for box in walk.boxes if box is not trunk]:
            walk.wander(walk.random.choice(others))
        walk.check_sandboxes()
    walk.check_checkpoints()
