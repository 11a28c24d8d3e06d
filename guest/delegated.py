"""In the guest: runs a command in a new cgroup that is delegated as systemd would do it, as the user nobody."""

import argparse
import os
import pwd
import tempfile
from pathlib import Path

from guest import require_guest

ROOT = Path("/sys/fs/cgroup")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m guest.delegated", description=__doc__)
    parser.add_argument("--user", type=pwd.getpwnam, default="nobody")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    user = options.user
    require_guest()

    (ROOT / "cgroup.subtree_control").write_text("+memory +pids")
    cgroup = ROOT / f"delegated-{os.getpid()}"
    cgroup.mkdir()
    os.setxattr(cgroup, "user.delegate", b"1")
    home = Path(tempfile.mkdtemp(dir="/home"))
    for path in (home, cgroup, *(cgroup / f"cgroup.{name}" for name in ("procs", "subtree_control", "threads"))):
        os.chown(path, user.pw_uid, user.pw_gid)
    (cgroup / "cgroup.procs").write_text(str(os.getpid()))

    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    os.environ.update(HOME=str(home), USER=user.pw_name, LOGNAME=user.pw_name)
    os.execvp(options.program, [options.program, *options.arguments])


if __name__ == "__main__":
    main()
