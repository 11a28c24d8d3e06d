"""What a model is shown of a command, a piece of code or a file."""

from __future__ import annotations

import base64
import dataclasses
from collections.abc import Iterator
from typing import Any

from langchain_core.messages.content import create_image_block

from .._results import Execution, Result

# A provider refuses a whole request for one image that is too large, and the thread would send it again for good.
MOST_IMAGES = 8
MOST_IMAGE_BYTES = 3_500_000
MOST_IMAGE_SIDE = 8000

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG = b"\xff\xd8\xff"

_CODE_RUNS_ON = (
    "[The code could not be interrupted, and is still running. To keep its variables, wait for it with bash's sleep. "
    "If it still runs at your next python call, the interpreter will be restarted.]"
)
_SHELL_RUNS_ON = "[The command could not be interrupted, and is still running.]"

Content = str | list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Answer:
    text: str
    images: tuple[bytes, ...] = ()

    def content(self, max_output: int, with_images: bool) -> Content:
        """Text, or content blocks if there is an image to show."""
        shown = [image for image in self.images if with_images and _fits(image)][:MOST_IMAGES]
        notice = ""
        if hidden := len(self.images) - len(shown):
            reason = f"at most {MOST_IMAGES}, whole, of {MOST_IMAGE_BYTES} bytes and {MOST_IMAGE_SIDE} pixels a side"
            notice = f"[{hidden} image(s) not shown: {reason if with_images else 'images are turned off'}]"
        text = joined(_shortened(self.text, max_output), notice)
        if not shown:
            return text
        blocks = [create_image_block(base64=base64.b64encode(data).decode(), mime_type=_mime(data)) for data in shown]
        return [{"type": "text", "text": text}, *map(dict, blocks)]


def of_command(result: Result, notice: str = "") -> Answer:
    status = f"[exit code {result.exit_code}]" if result.exit_code else ""
    ending = _SHELL_RUNS_ON if result.running else ""
    return Answer(joined(notice, result.stdout, result.stderr, status, *limit_notices(result), ending) or "[no output]")


def of_code(execution: Execution) -> Answer:
    displayed = [shown.text or "" for shown in execution.results if not shown.is_value]
    value = execution.error.traceback or execution.error.name if execution.error else execution.text or ""
    ending = _CODE_RUNS_ON if execution.running else ""
    text = joined(execution.stdout, execution.stderr, *displayed, value, *limit_notices(execution), ending)
    images = tuple(filter(None, (shown.png or shown.jpeg for shown in execution.results)))
    return Answer(text or ("[image]" if images else "[no output]"), images)


def of_file(data: bytes) -> Answer:
    return Answer("[image]", (data,)) if data.startswith((_PNG, _JPEG)) else Answer(data.decode(errors="replace"))


def limit_notices(outcome: Result | Execution) -> Iterator[str]:
    if outcome.timed_out:
        yield "[timed out]"
    if outcome.exceeded:
        yield f"[reached the sandbox's {outcome.exceeded} limit]"


def joined(*parts: str) -> str:
    """Each part starts on a line of its own."""
    text = ""
    for part in filter(None, parts):
        text += part if not text or text.endswith("\n") else "\n" + part
    return text


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    head = limit // 2
    return f"{text[:head]}\n[{len(text) - limit} characters left out]\n{text[head - limit :]}"


def _mime(image: bytes) -> str:
    return "image/png" if image.startswith(_PNG) else "image/jpeg"


def _fits(image: bytes) -> bool:
    return len(image) <= MOST_IMAGE_BYTES and 0 < _longer_side(image) <= MOST_IMAGE_SIDE


def _longer_side(image: bytes) -> int:
    """0 if it is cut short, or no image."""

    def number(start: int, size: int) -> int:
        return int.from_bytes(image[start : start + size], "big")

    if image.startswith(_PNG) and b"IEND" in image:
        return max(number(16, 4), number(20, 4))
    at = 2
    while image.startswith(_JPEG) and image[at : at + 1] == b"\xff":
        if number(at + 1, 1) in (0xC0, 0xC1, 0xC2):  # the start of a frame
            return max(number(at + 5, 2), number(at + 7, 2)) if b"\xff\xd9" in image[at:] else 0
        at += 2 + number(at + 2, 2)
    return 0
