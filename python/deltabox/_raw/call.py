"""Starts a call of the engine and waits for it, in a thread or in an event loop."""

from __future__ import annotations

import codecs
import os
import select
from collections.abc import Awaitable, Callable
from itertools import starmap
from typing import Any, Generic, Literal, TypeVar

from .._results import OnOutput, OnProgress, Output
from .library import Library, Memory

T = TypeVar("T")
U = TypeVar("U")

# Python runs its signal handlers only between C calls, so this is the longest that Ctrl-C waits.
_SLICE_MS = 50
_SIGKILL = 9

Utf8Decoder = codecs.getincrementaldecoder("utf-8")


class Call(Generic[T]):
    """Wait for it exactly once, which starts it. Any exception on the way gives it up, with all that it has made.

    A signal handler can raise after any function call, such as one that has just given a handle. So what the engine
    gives is never only in an expression or a local variable: C stores it in this object.
    """

    _raw: Any = None
    _ended = False
    _conversions: tuple[Callable[[Any], Any], ...] = ()
    _descriptor: Any = None
    _filename: bytes | None = None
    _on_progress: OnProgress | None = None
    _streams: _Streams | None = None
    _clears_up = False
    _log_waiting = True  # unless its result says otherwise

    def __init__(
        self,
        library: Library,
        function: Callable[..., int],
        arguments: list[Any],
        read: Callable[[Library, Any], T],
        memory: Memory | None = None,
    ) -> None:
        self._library, self._function, self._arguments, self._read = library, function, arguments, read
        self._memory = memory  # the arguments point into it
        self._handles: list[int] = []
        self._slot = library.ffi.new("db_result **")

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
        """If `wait` gives it up, the exception waits until it has undone its work: the program may be about to exit."""
        self._clears_up = True
        return self

    def wait(self) -> T:
        try:
            self._start()
            while not self._ended:
                if self._on_progress:
                    # The call's end takes its progress away, so that is read just before.
                    ready = self._await_readiness()
                    self._on_progress(*self._progress())
                    if not ready:
                        continue
                for piece in self._poll(_SLICE_MS) or ():
                    self._deliver(piece)
            return self._finish()
        except BaseException:
            self._give_up()
            raise

    async def wait_async(self) -> T:
        import asyncio  # slow to import, and already there if this runs

        try:
            self._start()
            while not self._ended:
                pieces = self._poll(0)
                if pieces is None:
                    await _readable(self._readiness(), _SLICE_MS / 1000 if self._on_progress else None)
                    if self._on_progress:
                        await _answer(self._on_progress(*self._progress()))
                    continue
                for piece in pieces:
                    await _answer(self._deliver(piece))
                if not self._ended:
                    await asyncio.sleep(0)  # a flood of output must not starve other tasks
            return self._finish()
        except BaseException:
            self._clears_up = False  # that would hold up the event loop
            self._give_up()
            raise

    def _start(self) -> None:
        self._handles.extend(starmap(self._function, [self._arguments]))  # no bytecode runs between call and store

    def _poll(self, timeout_ms: int) -> list[Output] | None:
        """Gives the output that came, or None if nothing happened."""
        library = self._library
        if error := library.c.db_call_poll(self._handles[0], timeout_ms, self._slot):
            library.check(error, self._filename)
        result = self._slot[0]
        if not result:
            if timeout_ms:
                library.log.deliver()
            return None
        out = err = b""
        if result.done:
            self._raw = self._read(library, result)
            self._ended, self._log_waiting = True, result.log_waiting
        else:
            out, err = library.read(result.out), library.read(result.err)
        self._free_result()
        return self._streams.decode(out, err, final=self._ended) if self._streams else []

    def _free_result(self) -> None:
        result, self._slot[0] = self._slot[0], self._library.ffi.NULL
        self._library.c.db_result_free(result)

    def _deliver(self, piece: Output) -> object:
        assert self._streams
        return self._streams.on_output(piece)

    def _progress(self) -> tuple[int, int]:
        counts = self._library.ffi.new("int64_t[2]")
        self._library.check(self._library.c.db_call_progress(self._handles[0], counts, counts + 1))
        return counts[0], counts[1]

    def _readiness(self) -> int:
        if self._descriptor is None:
            self._descriptor = self._library.ffi.new("int *", -1)
            self._library.check(self._library.c.db_call_fd(self._handles[0], self._descriptor))
        return int(self._descriptor[0])

    def _await_readiness(self) -> bool:
        poller = select.poll()
        poller.register(self._readiness(), select.POLLIN)
        return bool(poller.poll(_SLICE_MS))

    def _finish(self) -> T:
        """The C result has been freed by now, so a large one is never there three times."""
        self._leave()
        value: T = self._raw
        for convert in self._conversions:
            value = convert(value)
        return value

    def _give_up(self) -> None:
        library, c = self._library, self._library.c
        for handle in self._handles:  # one that has ended is stale, which does no harm
            if self._clears_up:
                c.db_error_free(c.db_call_cancel(handle))
                c.db_error_free(c.db_await(handle, library.ffi.NULL))
            c.db_call_free(handle)
        try:
            if self._slot[0] and self._slot[0].done:
                self._raw = self._read(library, self._slot[0])
        finally:
            self._free_result()
        _discard(library, self._raw)
        self._leave()

    def _leave(self) -> None:
        if self._descriptor is not None and self._descriptor[0] >= 0:
            descriptor, self._descriptor = self._descriptor[0], None
            os.close(descriptor)
        if self._log_waiting:
            self._library.log.deliver()


def _discard(library: Library, raw: Any) -> None:
    """Gives up what a call has made, as the engine does if nobody collects it. The names are db_result's."""
    c, nowhere = library.c, library.ffi.NULL
    for sandbox in getattr(raw, "sandboxes", ()):
        c.db_error_free(c.db_await(c.db_close(sandbox), nowhere))
    if getattr(raw, "fresh", False):
        c.db_error_free(c.db_release(raw.checkpoint))
    if process := getattr(raw, "process", 0):
        c.db_error_free(c.db_await(c.db_process_kill(process, _SIGKILL), nowhere))
        c.db_process_free(process)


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
