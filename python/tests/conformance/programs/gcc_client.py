"""A parallel make. Between add() and words(), one compiler is optimizing and another is half-way through its source.

The second includes a FIFO, so it is in mid-compile however long the checkpoint takes to come.
"""

import os
import subprocess

from common import DATA, PATIENCE, equal, output

FUNCTIONS = 60
MAKEFILE = """\
CFLAGS = -O2
main: main.o sums.o
main.o sums.o: stamp
"""
MAIN = """\
#include <stdio.h>
long total(void);
int main(void) {
    printf("%ld %s\\n", total(),
#include "words.h"
    );
}
"""


def sums():
    functions = (
        f"long sum{n}(void) {{ long s = 0; for (volatile int i = 0; i < {n}; i++) s += i * i; return s; }}\n"
        for n in range(FUNCTIONS)
    )
    return "".join(functions) + f"long total(void) {{ return {' + '.join(f'sum{n}()' for n in range(FUNCTIONS))}; }}\n"


class Client:
    def __init__(self):
        for name, text in {"Makefile": MAKEFILE, "main.c": MAIN, "sums.c": sums()}.items():
            (DATA / name).write_text(text)
        os.mkfifo(DATA / "words.h")
        self.built = []

    def add(self, word):
        (DATA / "stamp").touch()
        self.make = subprocess.Popen(["make", "--silent", "--jobs=2"], cwd=DATA)
        self.header = os.open(DATA / "words.h", os.O_WRONLY)  # returns once the compiler has come that far
        os.write(self.header, f'"{" ".join(self.built)} {word}'.encode())

    def words(self):
        if self.make.returncode is None:
            os.write(self.header, b'"\n')
            os.close(self.header)
        equal(self.make.wait(PATIENCE), 0)
        output("make", "--question", cwd=DATA)
        total, *self.built = output(DATA / "main").split()
        equal(int(total), sum(i * i for n in range(FUNCTIONS) for i in range(n)))
        return self.built
