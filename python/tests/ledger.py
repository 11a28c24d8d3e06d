"""Programs that may be killed say what they persist, and a ledger holds their store to it."""

import os

import deltabox
from stored import data


def say(*words):
    os.write(1, " ".join(words).encode() + b"\n")  # one write, so no line is cut short


class Ledger:
    """What the killed programs have said of their checkpoints."""

    def __init__(self, check):
        self.check = check
        self.certain, self.possible, self.confirmed = set(), set(), 0

    def read(self, lines):
        for verb, _, key in (line.partition(" ") for line in lines):
            if verb == "persisting":
                self.possible.add(key)
            elif verb == "persisted":
                self.certain.add(key)
                self.confirmed += 1
            elif verb == "releasing":
                self.certain.discard(key)
            elif verb == "released":
                self.possible.discard(key)

    def audit(self, path):
        with deltabox.Store(path, spares=False) as store:
            found = {checkpoint.id for checkpoint in store.checkpoints()}
            assert self.certain <= found <= self.possible
            self.certain, self.possible = set(found), set(found)
            store.gc()
            usage = store.usage()
            assert usage.damaged == {}
            for checkpoint in store.checkpoints():
                self.check(checkpoint)
        assert [entry.name for entry in path.iterdir() if entry != data(path)] == []
        assert list(data(path).glob("programs/*")) == []
        assert {record.name for record in data(path).glob("checkpoints/*")} == found
