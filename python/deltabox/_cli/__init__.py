"""The deltabox command."""

from __future__ import annotations

import argparse
import io
import json
import os
import signal
import sys
from collections.abc import Sequence

from .. import DeltaBoxError, Store, __version__
from .._display.text import printable
from . import demo, doctor, guest, images, listing, upkeep

_FAILED = 1
_INTERRUPTED = 128 + signal.SIGINT
_BROKEN_PIPE = 141  # 128 + SIGPIPE, which not every system names

_COMMANDS = {
    "doctor": "try each step on this machine, and explain the first to fail",
    "demo": "repair a small package by searching with forks and rollbacks",
    "ls": "list the persisted checkpoints, with their sizes",
    "tree": "show the persisted checkpoints under their parents",
    "rm": "remove persisted checkpoints; their descendants stay usable",
    "gc": "free what no checkpoint needs",
    "export": "write a persisted checkpoint to one file",
    "import": "read such a file, and persist its checkpoint",
    "pull": "unpack a container image from a registry, an archive or a directory",
    "images": "list the unpacked images, with their sizes",
    "rmi": "remove an image that nothing needs",
    "guest": "build what microVMs boot from, and print the name of its base",
}


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        status = _run(options)
        print(end="", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
        return _BROKEN_PIPE
    except (DeltaBoxError, OSError, ValueError) as error:
        _complain(error, options)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="deltabox", description="Sandboxes that checkpoint, roll back and fork.")
    parser.add_argument("--version", action="version", version=f"deltabox {__version__}")
    parser.set_defaults(json=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {name: subparsers.add_parser(name, help=text, description=text) for name, text in _COMMANDS.items()}
    for name, command in commands.items():
        command.add_argument(
            "--store", metavar="DIR", type=_not_empty, help="default: $DELTABOX_HOME, else the XDG state directory"
        )
        if name != "demo":
            command.add_argument("--json", action="store_true", help="print one JSON object")
    commands["rm"].add_argument("keys", metavar="CHECKPOINT", nargs="+", type=_not_empty, help="an id or a name")
    commands["export"].add_argument("key", metavar="CHECKPOINT", type=_not_empty, help="an id or a name")
    for name in ("export", "import"):
        commands[name].add_argument("file", metavar="FILE", type=_not_empty)
    commands["pull"].add_argument("image", metavar="IMAGE", type=_not_empty, help="a registry reference or a path")
    commands["rmi"].add_argument("image", metavar="IMAGE", type=_not_empty, help="an id, a reference or a path")
    commands["guest"].add_argument("--kernel", metavar="VMLINUX", type=_not_empty, help="install this kernel first")
    base = commands["guest"].add_mutually_exclusive_group()
    base.add_argument("--image", metavar="IMAGE", type=_not_empty, help="default: this machine's programs and Python")
    base.add_argument("--renew", action="store_true", help="copy this machine's anew, even if no package has changed")
    return parser


def _not_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _run(options: argparse.Namespace) -> int:
    if options.command == "doctor":
        return doctor.main(options.store, as_json=options.json)
    if options.command == "demo":
        return demo.main(options.store)
    if options.command == "import":
        os.stat(options.file)  # before a store is made for it
    elif options.command not in ("pull", "guest") and options.store and not os.path.isdir(options.store):
        raise FileNotFoundError(f"there is no store at {options.store}")
    with Store(options.store, spares=False) as store:
        report = _work_on(store, options)
    print(json.dumps(report.data, indent=2) if options.json else "\n".join(report.lines))
    return 0


def _work_on(store: Store, options: argparse.Namespace) -> listing.Report:
    match options.command:
        case "ls":
            return listing.ls(store)
        case "tree":
            return listing.tree(store)
        case "rm":
            return upkeep.rm(store, options.keys)
        case "gc":
            return upkeep.gc(store)
        case "export":
            return upkeep.export(store, options.key, options.file)
        case "pull":
            return images.pull(store, options.image)
        case "images":
            return images.ls(store)
        case "rmi":
            return images.rmi(store, options.image)
        case "guest":
            return guest.build(store, options.kernel, options.image, renew=options.renew)
        case _:
            return upkeep.import_(store, options.file)


def _complain(error: DeltaBoxError | OSError | ValueError, options: argparse.Namespace) -> None:
    print(f"deltabox: {printable(str(error))}", file=sys.stderr)
    if options.command == "demo":
        print("`deltabox doctor` checks this machine step by step.", file=sys.stderr)
    if options.json:
        other = "os_error" if isinstance(error, OSError) else "invalid_argument"
        code = error.code if isinstance(error, DeltaBoxError) else other
        print(json.dumps({"error": {"code": code, "message": str(error)}}, indent=2))
