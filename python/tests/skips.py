"""In CI, which sets CI=true, a skip is a failure, unless its reason comes from `by_design`.

So a test that lacks a program, a package or a feature of the kernel skips in any of pytest's ways, and CI must have it.
"""

import os

import pytest

BY_DESIGN = "by design: "


def by_design(reason):
    """The reason to skip a test that is meant for another setting: another user, rare hardware, another make target."""
    return BY_DESIGN + reason


def needs_root(reason):
    """A mark. The Makefile has root run every file that uses it."""
    return pytest.mark.skipif(os.geteuid() != 0, reason=by_design(reason))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return judged((yield))


def judged(report):
    # pytest reports an expected failure as a skip.
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        path, line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if not reason.startswith(BY_DESIGN):
            report.outcome = "failed"
            report.longrepr = f"CI may not skip this test: {reason} ({path}:{line})"
    return report
