"""One module for each scenario. Its run(bench) measures its own baselines, so each ratio is from one run."""

NAMES = (
    "projects",
    "rollback",
    "checkpoint",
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
