"""An interactive bash on a terminal, with a running pipeline, a stopped job, and a job that keeps forking."""

import os
import pty
import re

from common import DATA, agreed, equal, wait_until

PROMPT = b"<ready>"
PIPELINE = 'cat <>inlet | while read -r word; do seen+=" $word"; echo "$seen"; done | tee pipeline.log >/dev/null &'
STOPPING = '(while kill -TSTP $BASHPID; do seen+=" $(<word)"; echo "$seen" >stopping.log; done)'
FORKING = "while sleep 0.05; do :; done &"


class Client:
    def __init__(self):
        pid, self.terminal = pty.fork()
        if pid == 0:
            os.chdir(DATA)
            os.execlp("env", "env", f"PS1={PROMPT.decode()}", "bash", "--norc", "--noediting", "-i")
        self._read()
        for command in ("stty -echo; mkfifo inlet", PIPELINE, STOPPING, FORKING):
            self._enter(command)
        self.jobs = self._jobs()
        equal(re.findall("Running|Stopped", self.jobs), ["Running", "Stopped", "Running"])

    def _read(self):
        text = b""
        while not text.endswith(PROMPT):
            text += os.read(self.terminal, 4096)
        return text.removesuffix(PROMPT).decode()

    def _enter(self, command):
        os.write(self.terminal, f"{command}\n".encode())
        return self._read()

    def _jobs(self):
        return self._enter("echo $$; jobs -l")

    def add(self, word):
        self._enter(f"words+=({word}); echo {word} | tee word >inlet; fg %2")

    def words(self):
        equal(self._jobs(), self.jobs)
        words = self._enter('echo "${words[@]}"').split()
        log = DATA / "pipeline.log"
        wait_until(lambda: log.read_text().count("\n") >= len(words))
        return agreed(
            variable=words,
            pipeline=log.read_text().splitlines()[-1].split(),
            stopped_job=(DATA / "stopping.log").read_text().split(),
        )
