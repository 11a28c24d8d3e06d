"""The deltabox command."""

from __future__ import annotations

import argparse
import functools
import io
import json
import os
import signal
import sys
from collections.abc import Sequence

from .. import BuildFailed, DeltaBoxError, Store, __version__
from .._display.text import printable
from . import demo, doctor, guest, images, listing, ps, servers, upkeep

_FAILED = 1
_INTERRUPTED = 128 + signal.SIGINT
_BROKEN_PIPE = 141  # 128 + SIGPIPE, which not every system names

_COMMANDS = {
    "doctor": "try each step on this machine, and explain the first to fail",
    "demo": "repair a small package by searching with forks and rollbacks",
    "serve": "serve sandboxes to E2B's SDKs, on loopback",
    "mcp": "give an MCP client a sandbox, on standard input and output",
    "ps": "list the live sandboxes of every program, with their owners and sizes",
    "ls": "list the persisted checkpoints, with their sizes",
    "tree": "show the persisted checkpoints under their parents",
    "rm": "remove persisted checkpoints; their descendants stay usable",
    "gc": "free what no checkpoint needs",
    "export": "write a persisted checkpoint to one file",
    "import": "read such a file, and persist its checkpoint",
    "pull": "unpack a container image from a registry, an archive or a directory",
    "build": "make an image from a Dockerfile",
    "images": "list the unpacked images, with their sizes",
    "save": "write a built image to one file, for pull to read elsewhere",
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
        if name not in ("demo", "serve", "mcp"):
            command.add_argument("--json", action="store_true", help="print one JSON object")
    commands["rm"].add_argument("keys", metavar="CHECKPOINT", nargs="+", type=_not_empty, help="an id or a name")
    commands["export"].add_argument("key", metavar="CHECKPOINT", type=_not_empty, help="an id or a name")
    for name in ("export", "import"):
        commands[name].add_argument("file", metavar="FILE", type=_not_empty)
    commands["pull"].add_argument("image", metavar="IMAGE", type=_not_empty, help="a registry reference or a path")
    for name in ("rmi", "save"):
        commands[name].add_argument("image", metavar="IMAGE", type=_not_empty, help="an id, a reference or a path")
    commands["save"].add_argument("file", metavar="FILE", type=_not_empty)
    commands["gc"].add_argument("--build-cache", action="store_true", help="forget the cached steps of builds too")
    _add_build_options(commands["build"])
    servers.add_serve_options(commands["serve"])
    servers.add_mcp_options(commands["mcp"])
    commands["guest"].add_argument("--kernel", metavar="VMLINUX", type=_not_empty, help="install this kernel first")
    base = commands["guest"].add_mutually_exclusive_group()
    base.add_argument("--image", metavar="IMAGE", type=_not_empty, help="default: this machine's programs and Python")
    base.add_argument("--renew", action="store_true", help="copy this machine's anew, even if no package has changed")
    return parser


def _add_build_options(command: argparse.ArgumentParser) -> None:
    add = functools.partial(command.add_argument, type=_not_empty)
    add("context", metavar="CONTEXT", help="the directory that COPY reads")
    add("-f", "--file", metavar="DOCKERFILE", help="default: CONTEXT/Dockerfile")
    add("-t", "--tag", metavar="TAG", help="a name for the image, such as app:1")
    add("--target", metavar="STAGE", help="default: the last stage")
    add("--build-arg", metavar="NAME[=VALUE]", action="append", default=[], help="with no value, the environment's")
    add("--allow", metavar="HOST", action="append", default=[], help="let the steps reach this host")
    command.add_argument("--network", action="store_true", help="let the steps reach every public host")
    command.add_argument("--no-cache", action="store_true", help="perform every step again")
    command.add_argument("-q", "--quiet", action="store_true", help="show no steps, and no output but a failure's")


def _not_empty(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _run(options: argparse.Namespace) -> int:
    if options.command == "doctor":
        return doctor.main(options.store, as_json=options.json)
    if options.command == "demo":
        return demo.main(options.store)
    if options.command in ("serve", "mcp"):
        servers.become(options)
    if options.command == "import":
        os.stat(options.file)  # before a store is made for it
    elif options.command == "build":
        os.stat(options.context)
    elif options.command not in ("pull", "guest") and options.store and not os.path.isdir(options.store):
        raise FileNotFoundError(f"there is no store at {options.store}")
    if options.command == "ps":
        report = ps.ps(options.store)
    else:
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
            return upkeep.gc(store, build_cache=options.build_cache)
        case "export":
            return upkeep.export(store, options.key, options.file)
        case "pull":
            return images.pull(store, options.image)
        case "build":
            return images.build(store, options)
        case "save":
            return images.save(store, options.image, options.file)
        case "images":
            return images.ls(store)
        case "rmi":
            return images.rmi(store, options.image)
        case "guest":
            return guest.build(store, options.kernel, options.image, renew=options.renew)
        case _:
            return upkeep.import_(store, options.file)


def _complain(error: DeltaBoxError | OSError | ValueError, options: argparse.Namespace) -> None:
    lines = str(error).splitlines() if isinstance(error, BuildFailed) else [str(error)]
    if options.command == "build" and not options.quiet:
        del lines[1:]  # the command's output has been shown
    print("deltabox:", "\n".join(map(printable, lines)), file=sys.stderr)
    if options.command == "demo":
        print("`deltabox doctor` checks this machine step by step.", file=sys.stderr)
    if options.json:
        other = "os_error" if isinstance(error, OSError) else "invalid_argument"
        code = error.code if isinstance(error, DeltaBoxError) else other
        print(json.dumps({"error": {"code": code, "message": str(error)}}, indent=2))
