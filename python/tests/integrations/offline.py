"""Runs a file of tests where Ray can reach nothing: it probes outside addresses as it starts."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Its own process ids too, so that whatever happens, all of Ray ends with this command.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def run_offline(name, tmp_path, **variables):
    cases = Path(__file__).with_name(name)
    pytest_command = [sys.executable, "-m", "pytest", cases, "-v", "--tb=short", "--durations=5", "--timeout=300"]
    pytest_command += [f"--basetemp={tmp_path}/cases", "-p", "no:cacheprovider"]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # the paths of Ray's sockets must fit in 107 bytes
        finished = subprocess.run(
            [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *pytest_command],
            env={
                **{name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")},
                "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
                "RAY_TMPDIR": short,
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on 127.0.0.1
                **variables,
            },
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    print(finished.stdout)
    assert finished.returncode == 0
