"""An OpenMP loop that checks its own sums. Between add() and words(), its four threads are computing."""

from common import DATA, Dialogue, output


class Client:
    def __init__(self):
        output("gcc", "-O2", "-fopenmp", "-o", DATA / "loop", "openmp_loop.c")
        self.loop = Dialogue(DATA / "loop")

    def add(self, word):
        self.loop.ask(f"+{word}")

    def words(self):
        return self.loop.ask("?").split()
