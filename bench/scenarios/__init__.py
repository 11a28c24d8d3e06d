"""One module for each scenario. Its run(bench) measures its own baselines, so each ratio is from one run.

A name with a dot is one part of a module, which then has run(bench, part).
"""

from ..shapes import SHAPES

NAMES = (
    *(f"shapes.{shape}" for shape in SHAPES),
    *(f"changes.{part}" for part in ("row", "child", "rename")),
    *(f"persist.{part}" for part in ("change", "langgraph", "pandas", "workspace")),
    "cold.large",
    "cold.deep",
    "stack",
    "browser",
    "serve.calls",
    "serve.crowd",
    "wander.interpreter",
    "wander.stack",
    "criu",
    "depth",
    "projects",
    "heap",
    "workspace",
    "forks",
    "memory",
    "search",
    "rollout",
    "suite",
    "startup",
    "storage",
    "images",
    "pruning",
)
