"""All that can be done to a sandbox without its programs being able to tell."""

import itertools
import time

import deltabox

MERGED_BEYOND = 8
"""So many layers are sure to have been merged."""


class Timeline:
    """One history of a workload. `box` is the sandbox in which it now goes on."""

    def __init__(self, box, stores, archive):
        self.box = box
        self.patience = 0
        """The seconds for which a refused checkpoint is tried again."""
        self._stores, self._archive = itertools.cycle(stores), archive
        self._held = []
        self._ticks = itertools.count()

    def close(self):
        self.box.close()
        while self._held:
            self._held.pop().release()

    def write(self):
        """With no change a checkpoint makes no layer, and only after a large one does it move to new mounts."""
        tick = next(self._ticks)
        self.box.files.write("/tmp/tick", str(tick).ljust(1 << 20 if tick % 3 == 2 else 0))

    def checkpoint(self):
        deadline = time.monotonic() + self.patience
        while True:
            try:
                self._held.append(self.box.checkpoint())
                return self._held[-1]
            except deltabox.UnsupportedState as refusal:
                if time.monotonic() >= deadline:
                    raise
                print(f"refused: {refusal}")
                time.sleep(self.patience / 100)

    def rollback(self):
        self.box.rollback(self.checkpoint())

    def rewind(self, meanwhile):
        """Goes on for a while, takes a checkpoint there too, and comes back."""
        checkpoint = self.checkpoint()
        meanwhile()
        self.checkpoint()
        self.box.rollback(checkpoint)

    def fork(self):
        [fork] = self.checkpoint().fork(reseed=False)
        self.box.close()
        self.box = fork

    def evict(self):
        checkpoint = self.checkpoint()
        checkpoint.evict()
        assert not checkpoint.warm
        self.box.rollback(checkpoint)

    def load(self):
        """Leaves nothing behind, so a later load back into this store finds nothing to share."""
        self.checkpoint().save(self._archive)
        self.close()
        self._held.append(next(self._stores).load(self._archive))
        [self.box] = self._held[-1].fork(reseed=False)

    def merge(self):
        for _ in range(MERGED_BEYOND + 1):
            self.write()
            self.checkpoint()
        self.box.store.settle()
        self.write()
        self.rollback()
