"""A plain Python process that answers as a sandbox's interpreter does: one line of JSON in, one out."""

import json
import os
import sys
import time


def fork_round_trip(count, work):
    """Milliseconds from the first fork until every child has done the work and answered."""
    answers, answer = os.pipe()
    hold, release = os.pipe()
    start = time.perf_counter()
    for _ in range(count):
        if os.fork() == 0:
            work()
            os.write(answer, b"1")
            # Its exit would compete with the others, and with the parent's waking.
            os.close(release)
            os.read(hold, 1)
            os._exit(0)
    for _ in range(count):
        os.read(answers, 1)
    elapsed = time.perf_counter() - start
    for descriptor in (answers, answer, hold, release):
        os.close(descriptor)
    for _ in range(count):
        os.wait()
    return elapsed * 1000


def time_of(work):
    """In milliseconds, and without freeing what it returns."""
    start = time.perf_counter()
    _ = work()
    return (time.perf_counter() - start) * 1000


def serve():
    scope = {"fork_round_trip": fork_round_trip, "time_of": time_of}
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        statements, expression = json.loads(line)
        exec(statements, scope)
        print(json.dumps(eval(expression, scope)), file=replies, flush=True)


serve()
