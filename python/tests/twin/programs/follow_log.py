"""tail -F follows a log that is rotated now and then: once by inotify, and once by looking at its name."""

import os
import subprocess
import time
from pathlib import Path

from rounds import rounds

Path("log").touch()
command = ["tail", "-F", "--lines=+1", "--sleep-interval=0.005", "--max-unchanged-stats=1", "log"]
tails = [
    subprocess.Popen(command + more, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    for more in ([], ["---disable-inotify"])
]
for number in rounds():
    if number % 4 == 0:
        Path("next").touch()
        os.link("log", f"log.{number}")
        os.replace("next", "log")
    for line in range(3):
        with open("log", "a") as log:
            print(number, line, file=log)
        print([tail.stdout.readline() for tail in tails])
        time.sleep(0.02)
for tail in tails:
    tail.terminate()
    print(repr(tail.stdout.read()), tail.wait())
