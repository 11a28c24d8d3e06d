"""Runs a command as root in a QEMU guest, for tests that must not touch this machine's kernel. See README.md."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
BUILD = CHECKOUT / "build" / "guest"
# On the guest kernel's command line, so that a destructive test can prove where it is.
MARK = "deltabox_guest=1"
FAILED = 125  # as env and timeout report a failure of their own


class GuestError(Exception):
    """The guest could not be built, or gave no exit status."""


def require_guest() -> None:
    if MARK not in Path("/proc/cmdline").read_text().split():
        raise SystemExit("this changes the kernel's state, so it runs only under `python -m guest`")
