"""The deltabox command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .. import DeltaBoxError, __version__
from . import demo, doctor

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="deltabox", description="Sandboxes that checkpoint, roll back and fork.")
    parser.add_argument("--version", action="version", version=f"deltabox {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    doctor_parser = commands.add_parser("doctor", help="try each step on this machine, and explain the first to fail")
    doctor_parser.add_argument("--json", action="store_true", help="print one JSON object")
    demo_parser = commands.add_parser("demo", help="repair a small package by searching with forks and rollbacks")
    for command in (doctor_parser, demo_parser):
        command.add_argument("--store", metavar="DIR", help="default: $DELTABOX_HOME, else the XDG state directory")
    options = parser.parse_args(argv)
    if options.store == "":
        parser.error("--store must not be empty")
    try:
        if options.command == "doctor":
            return doctor.main(options.store, as_json=options.json)
        return demo.main(options.store)
    except (DeltaBoxError, OSError, ValueError) as error:
        print(f"deltabox: {error}\n`deltabox doctor` checks this machine step by step.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
