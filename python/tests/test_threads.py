"""Threads of the workload come back, and do not have to cooperate."""

from support import execute, value

IDENTITY = "os.getpid(), sorted(os.listdir('/proc/self/task'))"


def each_copy(box):
    """The sandbox after a checkpoint, then after a rollback, then two forks."""
    start = box.checkpoint()
    yield box
    box.rollback(start)
    yield box
    for fork in start.fork(2):
        with fork:
            yield fork


def test_blas_threads(new_box):
    box = new_box(env={"OPENBLAS_NUM_THREADS": "2"})
    product = "float((matrix @ matrix).sum())"
    execute(box, "import os, numpy; matrix = numpy.ones((400, 400))")
    assert value(box, product) == 400**3
    identity = value(box, IDENTITY)
    assert len(identity[1]) > 1 or value(box, "len(os.sched_getaffinity(0))") == 1
    for copy in each_copy(box):
        assert value(copy, product) == 400**3
        assert value(copy, IDENTITY) == identity


def test_a_thread_pool_keeps_its_threads_and_their_locals(box):
    execute(
        box,
        """
        import os, threading
        from concurrent.futures import ThreadPoolExecutor
        pool, together, local = ThreadPoolExecutor(4), threading.Barrier(4), threading.local()
        def visit(_):
            together.wait()
            return threading.get_native_id(), local.__dict__.setdefault("secret", os.urandom(8))
        """,
    )
    roll_call = f"sorted(pool.map(visit, range(4))), {IDENTITY}"
    expected = value(box, roll_call)
    assert len(set(expected[0])) == 4
    for copy in each_copy(box):
        assert value(copy, roll_call) == expected
    assert value(box, "pool.shutdown(); threading.active_count()") == 1


def test_a_blocked_thread_goes_on_waiting(box):
    execute(
        box,
        """
        import queue, threading
        questions, answers = queue.Queue(), queue.Queue()
        def serve():
            while True:
                answers.put(questions.get() * 2)
        threading.Thread(target=serve, daemon=True).start()
        """,
    )
    for copy in each_copy(box):
        assert value(copy, "questions.put(21); answers.get(), answers.qsize()") == (42, 0)
