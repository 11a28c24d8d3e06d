"""python -m guest [--linux SERIES] [--timeout SECONDS] [--cpus N] [--memory SIZE] [--disk IMAGE]... COMMAND..."""

import argparse
import signal
import sys
from pathlib import Path

from guest import FAILED, GuestError, kernel, machine


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m guest", description="Run a command as root in a QEMU guest.")
    parser.add_argument("--linux", choices=kernel.METAPACKAGES, default=kernel.DEFAULT, help="default: %(default)s")
    parser.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="default: %(default)s")
    parser.add_argument("--cpus", type=int, default=1, help="default: 1; more are slower on a busy host")
    parser.add_argument("--memory", default="2G", metavar="SIZE", help="default: %(default)s")
    parser.add_argument("--disk", type=Path, action="append", default=[], help="a raw image, as /dev/vdb and onwards")
    parser.add_argument("program", help="a program, or NAME=VALUE before one")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    # Unwinding stops QEMU and removes the disk.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    command = [options.program, *options.arguments]
    try:
        return machine.run(
            command,
            linux=options.linux,
            timeout=options.timeout,
            cpus=options.cpus,
            memory=options.memory,
            disks=options.disk,
        )
    except GuestError as error:
        print(f"guest: {error}", file=sys.stderr)
        return FAILED


sys.exit(main())
