"""Waits for a call that the engine has started, in a thread or in an event loop."""

from __future__ import annotations

import codecs
import os
import select
from collections.abc import Awaitable, Callable
from typing import Any, Generic, Literal, TypeVar

from .._results import OnOutput, OnProgress, Output
from .library import Library, in_forked_child

T = TypeVar("T")
U = TypeVar("U")

# Python runs its signal handlers only between C calls, so this is the longest that Ctrl-C waits.
_SLICE_MS = 50

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Call(Generic[T]):
    """Wait for it exactly once. Any exception on the way, Ctrl-C and task cancellation included, gives it up."""

    _value: T
    _conversions: tuple[Callable[[Any], Any], ...] = ()
    _descriptor = -1
    _filename: bytes | None = None
    _on_progress: OnProgress | None = None
    _streams: _Streams | None = None
    _clears_up = False
    _log_waiting = True  # unless its result says otherwise

    def __init__(self, library: Library, handle: int, read: Callable[[Library, Any], T]) -> None:
        self._library = library
        self._handle = handle
        self._read = read

    def then(self, convert: Callable[[T], U]) -> Call[U]:
        """The same call, with its result converted."""
        self._conversions += (convert,)
        converted: Call[Any] = self
        return converted

    def streaming(self, on_output: OnOutput | None) -> Call[T]:
        self._streams = None if on_output is None else _Streams(on_output)
        return self

    def reporting(self, on_progress: OnProgress | None) -> Call[T]:
        self._on_progress = on_progress
        return self

    def about(self, filename: bytes) -> Call[T]:
        """Names the file of its OSError."""
        self._filename = filename
        return self

    def clearing_up(self) -> Call[T]:
        """If it is given up, the exception waits until it has undone its work: the program may be about to exit."""
        self._clears_up = True
        return self

    def wait(self) -> T:
        try:
            slot = self._library.ffi.new("db_result **")
            while self._handle:
                if self._on_progress:
                    # The call's end takes its progress away, so that is read just before.
                    ready = self._await_readiness()
                    self._on_progress(*self._progress())
                    if not ready:
                        continue
                for piece in self._poll(slot, _SLICE_MS) or ():
                    self._deliver(piece)
        finally:
            self._leave()
        return self._converted()

    async def wait_async(self) -> T:
        import asyncio  # slow to import, and already there if this runs

        try:
            slot = self._library.ffi.new("db_result **")
            while self._handle:
                pieces = self._poll(slot, 0)
                if pieces is None:
                    await _readable(self._readiness(), _SLICE_MS / 1000 if self._on_progress else None)
                    if self._on_progress:
                        await _answer(self._on_progress(*self._progress()))
                    continue
                for piece in pieces:
                    await _answer(self._deliver(piece))
                if self._handle:
                    await asyncio.sleep(0)  # a flood of output must not starve other tasks
        finally:
            self._leave()
        return self._converted()

    def _poll(self, slot: Any, timeout_ms: int) -> list[Output] | None:
        """Gives the output that came, or None if nothing happened. At the end it drops the handle."""
        library = self._library
        error = library.c.db_call_poll(self._handle, timeout_ms, slot)
        if error:
            self._handle = 0
            library.check(error, self._filename)
        result = slot[0]
        if not result:
            if timeout_ms:
                library.log.deliver()
            return None
        try:
            if result.done:
                self._handle, self._log_waiting = 0, result.log_waiting
                self._value = self._read(library, result)
                return self._streams.decode(b"", b"", final=True) if self._streams else []
            assert self._streams
            return self._streams.decode(library.read(result.out), library.read(result.err), final=False)
        finally:
            library.c.db_result_free(result)

    def _converted(self) -> T:
        """Comes after the C result has been freed, so that a large one is never there three times."""
        value = self._value
        for convert in self._conversions:
            value = convert(value)
        return value

    def _deliver(self, piece: Output) -> object:
        assert self._streams
        return self._streams.on_output(piece)

    def _progress(self) -> tuple[int, int]:
        counts = self._library.ffi.new("int64_t[2]")
        self._library.check(self._library.c.db_call_progress(self._handle, counts, counts + 1))
        return counts[0], counts[1]

    def _readiness(self) -> int:
        if self._descriptor < 0:
            slot = self._library.ffi.new("int *")
            self._library.check(self._library.c.db_call_fd(self._handle, slot))
            self._descriptor = slot[0]
        return self._descriptor

    def _await_readiness(self) -> bool:
        poller = select.poll()
        poller.register(self._readiness(), select.POLLIN)
        return bool(poller.poll(_SLICE_MS))

    def _leave(self) -> None:
        if self._handle and not in_forked_child():
            c = self._library.c
            if self._clears_up:
                c.db_error_free(c.db_call_cancel(self._handle))
                c.db_error_free(c.db_await(self._handle, self._library.ffi.NULL))
            c.db_call_free(self._handle)
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._log_waiting:
            self._library.log.deliver()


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
