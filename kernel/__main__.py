"""python -m kernel {apply,build,run,test}"""

import argparse
import signal
import sys
from pathlib import Path

from guest import FAILED, GuestError
from guest.kernel import prepare
from kernel import HERE, boot, build, tree


def _parser() -> argparse.ArgumentParser:
    which = argparse.ArgumentParser(add_help=False)
    which.add_argument(
        "--kernel",
        choices=["debian", *build.FLAVOURS],
        default="debian",
        help="a module for Debian's (the default), or a whole one: guest has the patch built in, debug has KASAN",
    )
    booting = argparse.ArgumentParser(add_help=False, parents=[which])
    booting.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="default: %(default)s")
    booting.add_argument("--cpus", type=int, default=1, help="default: 1; more are slower on a busy host")

    parser = argparse.ArgumentParser(prog="python -m kernel", description="Overlayfs with switchable layers.")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("apply", help="patch the source of Linux 6.12").add_argument("tree", type=Path)
    building = actions.add_parser("build", parents=[which], help="build, and print the paths of what was made")
    building.add_argument("--release", help="a Debian kernel, as `uname -r` names it; default: the guest's")
    running = actions.add_parser("run", parents=[booting], help="run a command in the guest, with /mnt/{ext4,xfs}")
    running.add_argument("program", help="a program, or NAME=VALUE before one")
    running.add_argument("arguments", nargs=argparse.REMAINDER)
    testing = actions.add_parser("test", parents=[booting], help="run the patch's tests in the guest")
    testing.add_argument("arguments", nargs="*", help="after --, for the program of kernel/tests/main.c")
    return parser


def _build(flavour: str, release: str) -> build.Built:
    return build.Built(None, build.module(release)) if flavour == "debian" else build.whole(release, flavour)


def _act(options: argparse.Namespace) -> int:
    if options.action == "apply":
        tree.apply(options.tree)
        return 0
    if options.action == "build":
        built = _build(options.kernel, options.release or prepare().release)
        print(*filter(None, [built.image, built.module]), sep="\n")
        return 0
    if options.action == "test":
        command = [str(HERE / "tests/run"), str(build.tests()), *options.arguments]
    else:
        command = [options.program, *options.arguments]
    return boot.run(_build(options.kernel, prepare().release), command, timeout=options.timeout, cpus=options.cpus)


def main() -> int:
    # Unwinding stops QEMU and removes the disks.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return _act(_parser().parse_args())
    except GuestError as error:
        print(f"kernel: {error}", file=sys.stderr)
        return FAILED


sys.exit(main())
