"""python -m bench [--quick] [SCENARIO ...]    or    python -m bench --render"""

import argparse
import contextlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

from . import report, runner
from .machine import ROOT
from .scenarios import NAMES


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Measures DeltaBox beside its baselines.")
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: all of {', '.join(NAMES)}")
    parser.add_argument("--quick", action="store_true", help="few samples and smaller sizes; not for publishing")
    parser.add_argument("--results", type=Path, help="the JSON file; a scenario replaces only its own part")
    parser.add_argument("--render", action="store_true", help="run nothing; put the results in docs/performance.md")
    options = parser.parse_args()
    if unknown := [wanted for wanted in options.scenarios if not named(wanted)]:
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    path = options.results or ROOT / "build" / "bench" / ("quick.json" if options.quick else "results.json")
    results = json.loads(path.read_text()) if path.exists() else {}

    if options.render:
        if not results or any(result["quick"] for result in results.values()):
            parser.error(f"{path} must hold the results of a full run")
        report.publish(results, ROOT / "docs" / "performance.md")
        return 0

    failed = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with runner.nobody() if os.geteuid() == 0 else contextlib.nullcontext() as user:
        for name in [name for wanted in options.scenarios for name in named(wanted)] or NAMES:
            print(f"\n== {name}", flush=True)
            results.pop(name, None)
            start = time.monotonic()
            try:
                results[name] = runner.run(name, options.quick, user)
                print(report.as_text(results[name]), f"({time.monotonic() - start:.0f} s)", sep="\n", flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            path.write_text(json.dumps(results, indent=1) + "\n")
    report.draw_plots(results, path.parent)
    print(f"\nResults and plots are in {path.parent}." + (f" Failed: {', '.join(failed)}." if failed else ""))
    return 1 if failed else 0


def named(wanted: str) -> list[str]:
    """A module's name stands for all its parts."""
    return [name for name in NAMES if wanted in (name, name.partition(".")[0])]


sys.exit(main())
