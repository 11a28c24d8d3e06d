"""One path's two states, as git sees them."""

from typing import NamedTuple

FILE, PROGRAM, LINK = 0o100644, 0o100755, 0o120000


class Blob(NamedTuple):
    mode: int  # 0 where there is no file or link
    data: bytes  # of a link, its target


NOTHING = Blob(0, b"")


class Change(NamedTuple):
    path: bytes
    old: Blob
    new: Blob
