"""Which random generators a fork reseeds."""

import pytest

import deltabox
from support import execute, value

SETUP = """
from numpy.random import *
import copy, pickle, random, numpy

class OwnRandom(random.Random):
    __eq__ = lambda self, other: True  # which leaves it no hash

class OwnBits(PCG64):
    pass

def after(generator, step):
    step(generator)
    return generator

def given_state(bits, source):
    bits.state = source.state
    return Generator(bits)

def draw(source):
    if isinstance(source, random.Random):
        return source.gauss(0, 1)
    if isinstance(source, SeedSequence):
        return int(source.generate_state(1, "uint64")[0])
    return float(source.normal())
"""
# S is the seed, or None.
KINDS = [
    "random.Random(S)",
    "OwnRandom(S)",
    "after(random.Random(S), draw)",
    "after(random.Random(), lambda g: g.seed(S))",
    "after(random.Random(1), lambda g: g.seed(a=S))",
    "after(random.Random(), lambda g: g.setstate(random.Random(S).getstate()))",
    "copy.deepcopy(random.Random(S))",
    "default_rng(S)",
    *(f"Generator({bits}(seed=S))" for bits in ("MT19937", "PCG64DXSM", "Philox", "SFC64", "OwnBits")),
    "default_rng(S).spawn(2)[1].spawn(1)[0]",
    "default_rng(SeedSequence(S).spawn(2)[1])",
    "Generator(PCG64(S).jumped())",
    "given_state(SFC64(), SFC64(S))",
    "pickle.loads(pickle.dumps(default_rng(S)))",
    "SeedSequence(S)",
    "SeedSequence(S).spawn(1)[0]",
    "RandomState(S)",
    "RandomState(PCG64(S))",
    "after(RandomState(S), lambda g: g.randn())",
    "copy.deepcopy(after(RandomState(S), draw))",
    "after(RandomState(), lambda g: g.seed(S))",
    "after(RandomState(1), lambda g: g.seed(S))",
]
SEEDED_OTHERWISE = [
    "Generator(Philox(key=1))",
    "Generator(copy.copy(Philox(key=1)))",
    "default_rng(SeedSequence().entropy)",
    "default_rng(SeedSequence(SeedSequence().entropy)).spawn(1)[0]",
    "after(RandomState(), lambda g: g.set_state(RandomState(1).get_state()))",
]
UNSEEDED = [kind.replace("(S)", "(None)").replace("=S)", "=None)") for kind in KINDS]
SEEDED = [kind.replace("(S)", "(7)").replace("=S)", "=7)") for kind in KINDS] + SEEDED_OTHERWISE
DRAW = "{source: draw(generator) for source, generator in made.items()}"


@pytest.fixture(scope="module")
def start(shared_store):
    with deltabox.Sandbox(store=shared_store) as box:
        execute(box, SETUP)
        execute(box, f"made = {{source: eval(source) for source in {UNSEEDED + SEEDED}}}")
        checkpoint = box.checkpoint()
    yield checkpoint
    checkpoint.release()


def differing(first, second):
    return [source for source in first if first[source] != second[source]]


def test_those_with_no_seed_differ_and_the_others_replay(start):
    plain, again = (value(fork, DRAW) for fork in start.fork(2, reseed=False))
    assert plain == again
    first, second = (value(fork, DRAW) for fork in start.fork(2))
    assert differing(first, second) == differing(first, plain) == UNSEEDED


def test_forks_of_a_fork_differ_too_and_a_rollback_replays(start, store):
    [fork] = start.fork()
    value(fork, DRAW)
    assert differing(*(value(child, DRAW) for child in fork.fork(2))) == UNSEEDED
    before = fork.checkpoint()
    drawn = value(fork, DRAW)
    fork.rollback(before)
    assert value(fork, DRAW) == drawn


def test_what_is_spawned_after_the_fork(start):
    source = """
        children = [*made["default_rng(%s)"].spawn(2), *map(default_rng, made["SeedSequence(%s)"].spawn(2))]
        [draw(child) for child in children]
    """
    forks = start.fork(2)
    assert len({number for fork in forks for number in value(fork, source % (None, None))}) == 8
    first, second = (value(fork, source % (7, 7)) for fork in forks)
    assert first == second


def test_copies_stay_equal_and_the_global_generators_are_reseeded_even_with_a_seed(start):
    [box] = start.fork()
    execute(box, "pairs = [(g, copy.deepcopy(g)) for g in (random.Random(), default_rng(), RandomState())]")
    execute(box, "random.seed(1); numpy.random.seed(1)")
    forks = box.fork(2)
    assert value(forks[0], "[draw(one) == draw(other) for one, other in pairs]") == [True] * 3
    assert len({number for fork in forks for number in value(fork, "random.random(), numpy.random.rand()")}) == 4


def test_the_workload_sees_what_it_would_in_a_plain_python(box):
    source = """
from numpy.random import *
import hashlib, inspect, pickle, random, sys, weakref, numpy
seen = [type(random.__loader__).__name__, type(numpy.random.__spec__.loader).__name__]
for make in (random.Random, default_rng, RandomState, MT19937, SeedSequence):
    seen += [type(make()).__mro__, dir(make()), hashlib.md5(pickle.dumps(make(1))).hexdigest()]
    blocks = sys.getallocatedblocks()
    for _ in range(1000):
        make()
    seen.append(sys.getallocatedblocks() - blocks < 800)
seen += [weakref.ref(random.Random())(), inspect.signature(random.Random.seed), random.Random.seed.__doc__]
seen += [RandomState.normal.__doc__, PCG64.state.__doc__, pickle.loads(pickle.dumps(random.Random().seed)).__name__]
for mistake in ("random.Random([])", "default_rng(-1)", "RandomState().seed(-1)", "setattr(PCG64(), 'state', 1)"):
    try:
        eval(mistake)
    except Exception as error:
        seen.append(error)
print(*seen, sep="\\n")
"""
    assert execute(box, source).stdout == box.run("python3 -", stdin=source).stdout


def test_a_fork_does_not_walk_the_heap(start):
    [box] = start.fork()
    execute(box, "import sys; walks = []; sys.addaudithook(lambda name, _: name[:3] == 'gc.' and walks.append(name))")
    assert value(box.fork()[0], "walks") == []


def test_a_module_of_the_user_s_with_a_library_s_name(box):
    box.files.write("random.py", "mine = True")
    box.files.write("torch.py", "raise ValueError('broken')")
    assert box.run_code("import torch").error.traceback.count("  File ") == 2
    execute(box, "import sys; sys.modules.pop('random', None); import random")
    assert value(box.fork()[0], "random.mine")
