"""A child that the calling program forks after its first use has an engine of its own."""

import pytest

from support import descendants, live_processes, wait_until

PARENT = """
import multiprocessing, warnings
warnings.simplefilter("ignore", DeprecationWarning)
forking = multiprocessing.get_context("fork")
parent = deltabox.Sandbox()
parent.run_code("x = 'parent'")

def work(number, store=None):
    with deltabox.Sandbox(store=store) as box:
        box.run_code(f"x = {number}")
        start = box.checkpoint()
        box.run_code("x = None")
        box.rollback(start)
        return int(start.fork()[0].run_code("x").text)

def in_child(function, *arguments):
    child = forking.Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode == 0, child.exitcode
"""


def test_the_workers_of_a_pool(run_host):
    source = """
with forking.Pool(2, maxtasksperchild=2) as pool:  # a thread forks the later ones
    print(pool.map(work, range(5), chunksize=1))
print(parent.run_code("x").text, parent.store.stats().sandboxes)
"""
    assert run_host(PARENT + source) == "[0, 1, 2, 3, 4]\n'parent' 1\n"


def test_grandchildren_and_the_store_of_their_ancestor(run_host):
    source = """
def descend(depth):
    if depth != 2:
        print(work(depth, parent.store))
    if depth < 4:
        in_child(descend, depth + 1)
    print(work(-depth))
in_child(descend, 1)
"""
    assert run_host(PARENT + source).split() == ["1", "3", "4", "-4", "-3", "-2", "-1"]


def test_checkpoints_pass_both_ways_through_the_store(run_host):
    source = """
def extend():
    [box] = deltabox.Store().get("given").fork()
    box.run_code("x += ' and child'")
    box.checkpoint("returned").persist()
parent.checkpoint("given").persist()
in_child(extend)
print(parent.store.get("returned").fork()[0].run_code("x").text)
"""
    assert run_host(PARENT + source) == "'parent and child'\n"


def test_signals_act_in_the_child_as_the_program_set_them(run_host):
    source = """
import ctypes, resource
def crash():
    work(1)
    reader, writer = os.pipe()
    os.close(reader)
    try:
        os.write(writer, b"x")
    except BrokenPipeError:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
child = forking.Process(target=crash)
child.start()
child.join()
print(child.exitcode == -signal.SIGSEGV)
"""
    assert run_host(PARENT + source) == "True\n"


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_nothing_outlives_the_child(start_host, ending):
    source = f"""
print("parent")
input()
if (child := os.fork()) == 0:
    box = deltabox.Sandbox()
    forks = box.checkpoint().fork(2)
    print(os.getpid())
    input()
    {ending}
os.waitpid(child, 0)
sys.stdin.read()
print(parent.run_code("x").text)
"""
    host = start_host(PARENT + source)
    assert host.line() == "parent"
    before = set(host.store.glob("deltabox-run-*"))
    print(file=host.process.stdin, flush=True)
    processes = descendants(int(host.line()))
    assert len(processes) > 6 and set(host.store.glob("deltabox-run-*")) - before
    print(file=host.process.stdin, flush=True)
    wait_until(lambda: processes.isdisjoint(live_processes()) and set(host.store.glob("deltabox-run-*")) <= before)
    assert host.finish() == "'parent'\n"
