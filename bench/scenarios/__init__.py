"""One module for each scenario. Its run(bench) measures its own baselines, so each ratio is from one run.

A name with a dot is one part of a module, which then has run(bench, part).
"""

from ..shapes import SHAPES

NAMES = (
    *(f"shapes.{shape}" for shape in SHAPES),
    "projects",
    "heap",
    "criu",
    "depth",
    "workspace",
    "forks",
    "memory",
    "search",
    "rollout",
    "suite",
    "startup",
    "storage",
    "images",
    "cold",
    "pruning",
)
