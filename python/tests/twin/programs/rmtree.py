"""shutil.rmtree compares each directory's name with its descriptor, and os.fwalk leaves out those that differ."""

import os
import shutil

from rounds import rounds

for _ in rounds():
    shutil.copytree("tree", "copy", symlinks=True)
    for _ in range(5):
        print(sum(len(names) for _, _, names, _ in os.fwalk("copy")))
    shutil.rmtree("copy")
