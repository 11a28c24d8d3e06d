"""The cases of CPython's regression tests that can tell a rollback happened. docs/conformance.md has the same list."""

from fnmatch import fnmatchcase

KNOWN = {}


def explanation(case):
    return next((why for pattern, why in KNOWN.items() if fnmatchcase(case, pattern)), None)
