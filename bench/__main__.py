"""python -m bench [--quick] [SCENARIO ...]    or    python -m bench --render"""

import argparse
import importlib
import json
import sys
import traceback
from pathlib import Path

from . import machine, report
from .harness import Bench
from .scenarios import NAMES

ROOT = Path(__file__).resolve().parent.parent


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
    for name in [name for wanted in options.scenarios for name in named(wanted)] or NAMES:
        print(f"\n== {name}", flush=True)
        results.pop(name, None)
        try:
            results[name] = run_scenario(name, options.quick)
            print(report.as_text(results[name]), flush=True)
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


def run_scenario(name: str, quick: bool) -> dict:
    module, *part = name.split(".")
    with Bench(quick) as bench:
        importlib.import_module(f"bench.scenarios.{module}").run(bench, *part)
        return {"machine": machine.describe(bench.scratch), "quick": quick, **bench.findings}


sys.exit(main())
