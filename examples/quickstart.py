"""Run this beside a project called repo that has tests, with numpy and pytest installed."""

import deltabox

with deltabox.Sandbox("./repo") as box:  # a private copy, at /workspace, which is the working directory
    box.run_code("import numpy as np; x = np.arange(5)")
    start = box.checkpoint("start")

    box.run("rm -rf src")
    box.run_code("x += 1")
    box.rollback(start)  # files, variables, threads and servers are back

    for child in start.fork(8):
        with child:
            print(child.run("pytest -q", timeout=60).ok)
