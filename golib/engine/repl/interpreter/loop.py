"""The event loop of cells that await. It runs during those, and between cells, but never under a plain cell."""

import _signal  # type: ignore[import-not-found]
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedReader
    from typing import Any, Callable, List

    from serve import Server

server: "Server"
standard = server.part("present").standard
asyncio, select = standard("asyncio"), standard("select")
current_task = getattr(asyncio, "current_task", None) or asyncio.Task.current_task
loop: "Any" = None


def open_loop() -> None:
    """Keep one loop, unless a cell closes it. One that a plain cell has made may already have futures."""
    global loop  # noqa: PLW0603
    if loop is None or loop.is_closed():
        with standard("warnings").catch_warnings():
            standard("warnings").simplefilter("ignore")
            loop = server.part("present").attempt(asyncio.get_event_loop)
        if loop is None or loop.is_closed() or loop.is_running():
            loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)  # asyncio.run() unsets it
    server.idle = idle


def run_until(done: "Callable[[], bool]") -> None:
    """Run the loop, though another may seem to: Playwright's synchronous API leaves its own in a greenlet."""
    other = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    try:
        while not done():
            loop.run_forever()
    finally:
        asyncio._set_running_loop(other)


def run(steps: "Any") -> object:
    """Run a coroutine of notebook.py as a task, and give the cell's value."""
    if loop is not None and loop.is_running():  # for a magic in a cell that awaits, or in a thread of the user's
        steps.close()
        raise RuntimeError("this cannot await here, since the event loop is already running")
    open_loop()
    interrupts: List[bool] = []
    tasks: List[Any] = []
    contexts: List[Any] = []

    async def cell() -> "Any":
        try:
            return await steps
        finally:
            if "contextvars" in sys.modules:
                contexts.append(sys.modules["contextvars"].copy_context())

    def on_interrupt(_: int, frame: "Any") -> None:
        # An exception inside the loop's own code could lose the next step of any task.
        in_cell = current_task(loop) in tasks and not frame.f_globals.get("__name__", "").startswith("asyncio")
        if in_cell or interrupts or os.getpid() != server.pid:
            raise KeyboardInterrupt
        interrupts.append(True)
        loop.call_soon_threadsafe(lambda: task.cancel())  # noqa: PLW0108

    handler = _signal.signal(_signal.SIGINT, on_interrupt)  # first, or an interrupt could leave the task to run later
    task = loop.create_task(cell())
    try:
        tasks.append(task)
        task.add_done_callback(lambda _: loop.stop())
        run_until(task.done)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        task.cancel()
    for variable, setting in contexts[0].items() if contexts else ():  # such as the precision of decimals
        variable.set(setting)
    value, error = (None, asyncio.CancelledError()) if task.cancelled() else task.result()
    if interrupts and isinstance(error, asyncio.CancelledError):
        error = KeyboardInterrupt().with_traceback(error.__traceback__)
    return server.part("notebook").outcome(value, error)


def idle(requests: "BufferedReader") -> None:
    """Run the tasks until a request comes."""
    descriptor = requests.fileno()
    os.set_blocking(descriptor, False)
    try:
        if requests.peek(1) or loop.is_closed() or loop.is_running():
            return
    finally:
        os.set_blocking(descriptor, True)

    def waiting() -> bool:
        return bool(select.select([descriptor], [], [], 0)[0])

    def on_interrupt(*_: object) -> None:
        # With a request waiting, this is its timeout: a task that never awaits is keeping it from its turn.
        server.handler()
        if waiting() and current_task(loop):
            raise KeyboardInterrupt

    _signal.signal(_signal.SIGINT, on_interrupt)
    try:
        loop.add_reader(descriptor, loop.stop)
        run_until(waiting)
    except Exception:  # the loop is broken, as by a cell that closed its descriptors
        server.idle = None
    finally:
        if os.getpid() != server.pid:
            os._exit(0)
        _signal.signal(_signal.SIGINT, server.handler)
        loop.remove_reader(descriptor)
