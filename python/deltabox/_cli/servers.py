"""`deltabox serve` and `deltabox mcp`: their options, and the program that this process then becomes."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from collections.abc import Callable
from typing import NoReturn

from .. import __version__
from .. import _arguments as arguments
from .._host_python import host_python
from .._raw.library import NATIVE, check_platform

_PROGRAM = NATIVE / "deltabox-server"


def add_serve_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--port", type=_number(0, 65535), default=3000, help="on 127.0.0.1; 0 is any free one; default: 3000")
    add(
        "--template",
        metavar="NAME=IMAGE",
        type=_template,
        action="append",
        default=[],
        help="let clients start from this image",
    )
    add("--max-sandboxes", metavar="N", type=_number(1), default=1000, help="that run at once; default: 1000")
    add("--rate", metavar="N", type=_number(1), default=5000, help="requests a second for each secret; default: 5000")
    add("--audit-log", metavar="FILE", help="default: deltabox-server/audit.jsonl in the store")
    _add_sandbox_options(command)


def add_mcp_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("workspace", metavar="WORKSPACE", nargs="?", help="a directory to copy; default: an empty one")
    _add_sandbox_options(command)


def _add_sandbox_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("each sandbox").add_argument
    add("--image", help="default: this machine's programs and Python")
    add("--network", action="store_true", help="let it reach every public host")
    add("--allow", metavar="HOST", action="append", default=[], help="let it reach this host")
    add("--memory", metavar="SIZE", type=_size, default=0, help="such as 2G")
    add("--disk", metavar="SIZE", type=_size, default=0)
    add("--pids", metavar="N", type=_number(1), default=0, help="processes and threads")
    add("--cpus", metavar="N", type=_number(1), default=0)
    add("--isolation", choices=("process", "microvm"), default="process")


def _number(lowest: int, highest: int = 2**31 - 1) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {highest}")
        return int(text)

    return number


def _size(text: str) -> int:
    try:
        return arguments.size("it", text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _template(text: str) -> tuple[str, str]:
    name, _, image = text.partition("=")
    if not (name and image):
        raise argparse.ArgumentTypeError("must be NAME=IMAGE")
    return name, image


def become(options: argparse.Namespace) -> NoReturn:
    check_platform()
    python = {name.replace("_", ""): value for name, value in dataclasses.asdict(host_python()).items()}
    settings = {
        "store": options.store,
        "image": options.image,
        "python": python,
        "microVM": options.isolation == "microvm",
        "network": ["*"] * options.network + options.allow,
        **{limit: getattr(options, limit) for limit in ("memory", "disk", "pids", "cpus")},
    }
    if options.command == "mcp":
        settings |= {"workspace": options.workspace, "version": __version__}
    else:
        settings |= {
            "port": options.port,
            "templates": dict(options.template),
            "maxSandboxes": options.max_sandboxes,
            "rate": options.rate,
            "auditLog": options.audit_log,
        }
    os.execv(_PROGRAM, [_PROGRAM, options.command, json.dumps(settings, default=os.fsdecode)])
