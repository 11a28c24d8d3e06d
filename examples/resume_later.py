"""A checkpoint outlives its store's closing, and moves to another store as one file. Its variables come along."""

import tempfile
from pathlib import Path

import deltabox

with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
    here, there, archive = (Path(directory, name) for name in ("here", "there", "progress.deltabox"))

    with deltabox.Store(here) as store, deltabox.Sandbox(store=store) as box:
        box.run_code("squares = (n * n for n in range(100)); next(squares), next(squares)")
        box.checkpoint("progress").persist()

    # The rest could be another program, on another day.
    with deltabox.Store(here) as store:
        store.get("progress").save(archive)

    with deltabox.Store(there) as store:
        [box] = deltabox.load(archive, store=store).fork()
        print(box.run_code("next(squares)").text)  # 4
