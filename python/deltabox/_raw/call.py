"""Waits for a call that the engine has started, in a thread or in an event loop."""

from __future__ import annotations

import codecs
import os
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Literal, TypeVar

from .._results import OnOutput, OnProgress, Output
from .library import Library, in_forked_child

T = TypeVar("T")

# Python runs its signal handlers only between C calls, so this is the longest that Ctrl-C waits.
_SLICE_MS = 50

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Call(Generic[T]):
    """Wait for it exactly once. Any exception on the way, Ctrl-C and task cancellation included, gives it up."""

    __slots__ = ("_convert", "_filenames", "_handle", "_library", "_on_progress", "_streams", "_value")
    _value: T

    def __init__(
        self,
        library: Library,
        handle: int,
        convert: Callable[[Library, Any], T],
        on_output: OnOutput | None = None,
        filenames: tuple[bytes, ...] = (),
        on_progress: OnProgress | None = None,
    ) -> None:
        self._library = library
        self._handle = handle
        self._convert = convert
        self._filenames = filenames
        self._on_progress = on_progress
        self._streams = None if on_output is None else _Streams(on_output)

    def wait(self) -> T:
        try:
            slot = self._library.ffi.new("db_result **")
            while self._handle:
                for piece in self._poll(slot, _SLICE_MS) or ():
                    self._deliver(piece)
                if self._on_progress and self._handle:
                    self._on_progress(*self._progress())
        except BaseException:
            self._abandon()
            raise
        return self._value

    async def wait_async(self) -> T:
        import asyncio  # slow to import, and already there if this runs

        descriptor = -1
        try:
            slot = self._library.ffi.new("db_result **")
            while self._handle:
                pieces = self._poll(slot, 0)
                if pieces is None:
                    if descriptor < 0:
                        descriptor = self._descriptor()
                    await _readable(descriptor, _SLICE_MS / 1000 if self._on_progress else None)
                    if self._on_progress:
                        await _answer(self._on_progress(*self._progress()))
                    continue
                for piece in pieces:
                    await _answer(self._deliver(piece))
                if self._handle:
                    await asyncio.sleep(0)  # a flood of output must not starve other tasks
        except BaseException:
            self._abandon()
            raise
        finally:
            if descriptor >= 0:
                os.close(descriptor)
        return self._value

    def _poll(self, slot: Any, timeout_ms: int) -> list[Output] | None:
        """Gives the output that came, or None if nothing happened. At the end it drops the handle."""
        library = self._library
        error = library.c.db_call_poll(self._handle, timeout_ms, slot)
        if error:
            self._handle = 0
            library.check(error, self._filenames)
        result = slot[0]
        if not result:
            return None
        try:
            if result.done:
                self._handle = 0
                self._value = self._convert(library, result)
                return self._streams.decode(b"", b"", final=True) if self._streams else []
            assert self._streams
            return self._streams.decode(library.read(result.out), library.read(result.err), final=False)
        finally:
            library.c.db_result_free(result)

    def _deliver(self, piece: Output) -> object:
        assert self._streams
        return self._streams.on_output(piece)

    def _progress(self) -> tuple[int, int]:
        counts = self._library.ffi.new("int64_t[2]")
        self._library.check(self._library.c.db_call_progress(self._handle, counts, counts + 1))
        return counts[0], counts[1]

    def _descriptor(self) -> int:
        slot = self._library.ffi.new("int *")
        self._library.check(self._library.c.db_call_fd(self._handle, slot))
        return int(slot[0])

    def _abandon(self) -> None:
        if self._handle and not in_forked_child():
            self._library.c.db_call_free(self._handle)


class _Streams:
    """Decodes each stream on its own, since a piece may end inside a character."""

    def __init__(self, on_output: OnOutput) -> None:
        self.on_output = on_output
        self._decoders: dict[Literal["stdout", "stderr"], codecs.IncrementalDecoder] = {
            "stdout": Utf8Decoder("replace"),
            "stderr": Utf8Decoder("replace"),
        }

    def decode(self, out: bytes, err: bytes, *, final: bool) -> list[Output]:
        pieces = []
        for (stream, decoder), data in zip(self._decoders.items(), (out, err), strict=True):
            piece = Output(decoder.decode(data, final))
            if piece:
                piece.stream = stream
                pieces.append(piece)
        return pieces


async def _answer(answer: object) -> None:
    """A callback may be a coroutine function."""
    if isinstance(answer, Awaitable):
        await answer


async def _readable(descriptor: int, timeout: float | None) -> None:
    import asyncio

    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    timer = None if timeout is None else loop.call_later(timeout, ready.set)
    try:
        await ready.wait()
    finally:
        if timer:
            timer.cancel()
        loop.remove_reader(descriptor)
