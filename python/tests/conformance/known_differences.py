"""The cases of CPython's regression tests that can tell a rollback happened. docs/conformance.md explains each."""

LATE_TIMEOUT = "a relative timeout does not count the time that a rollback discards, and so may end late"

# The end of the case's id, what its traceback must say, and the cause.
KNOWN = [
    ("NetworkConnectionBehaviourTest.testOutsideTimeout", "TimeoutError not raised", LATE_TIMEOUT),
]


def explanation(case, traceback):
    return next((cause for ending, symptom, cause in KNOWN if case.endswith(ending) and symptom in traceback), None)
