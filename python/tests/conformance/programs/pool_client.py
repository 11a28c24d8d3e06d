"""A multiprocessing pool. Between add() and words(), each worker is in a task, waiting at a barrier."""

import multiprocessing
import os

from common import PATIENCE, agreed, equal, wait_until

WORKERS = 3
barrier = multiprocessing.Barrier(WORKERS + 1)
shared = multiprocessing.Array("c", 4096)
remembered = []


def remember(word):
    barrier.wait()
    remembered.append(word)
    return os.getpid(), remembered


class Client:
    def __init__(self):
        self.pool = multiprocessing.get_context("fork").Pool(WORKERS)
        self.pids = {worker.pid for worker in multiprocessing.active_children()}
        self.tasks = None

    def add(self, word):
        shared.value += f" {word}".encode()
        self.tasks = self.pool.map_async(remember, [word] * WORKERS, chunksize=1)
        wait_until(lambda: barrier.n_waiting == WORKERS)

    def words(self):
        if not self.tasks.ready():
            barrier.wait(PATIENCE)
        answers = dict(self.tasks.get(PATIENCE))
        equal(set(answers), self.pids)
        equal(self.pool.map(abs, range(-100, 0)), list(range(100, 0, -1)))
        return agreed(
            shared_memory=self.pool.apply(read_shared), **{f"worker {pid}": words for pid, words in answers.items()}
        )


def read_shared():
    return shared.value.decode().split()
