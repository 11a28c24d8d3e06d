"""The calls to a sandbox's Python interpreter."""

from __future__ import annotations

from typing import Any, TypeVar

from . import _arguments as arguments
from . import _convert as convert
from . import _variables as variables
from ._methods import Async, blocking, coroutine
from ._raw import api
from ._raw.call import Call
from ._results import Execution, OnOutput
from ._workload import Workload, run_options


class Interpreter(Workload):
    """The part of `Sandbox` that runs code and keeps variables."""

    @blocking
    def run_code(
        self, source: str, *, timeout: float | None = None, on_output: OnOutput | None = None
    ) -> Call[Execution]:
        """Runs Python in the sandbox's own interpreter. A timeout or Ctrl-C interrupts it and keeps the variables."""
        options = None if timeout is None and on_output is None else run_options(timeout, on_output)
        call = api.run_code(self._handle, arguments.utf8("source", source), options)
        return call.streaming(on_output).then(convert.execution)

    @blocking
    def set(self, name: str, value: object, *, timeout: float | None = None) -> Call[None]:
        """Gives a variable of the interpreter a copy of plain data, a NumPy array or a data frame."""
        call = api.variable_set(self._handle, variables.name(name), variables.encode(name, value), run_options(timeout))
        return call.then(lambda raw: variables.check(name, raw))

    @blocking
    def get(self, name: str, *, timeout: float | None = None) -> Call[Any]:
        """A copy of a variable of the interpreter. Nothing that the sandbox sends is run."""
        call = api.variable_get(self._handle, variables.name(name), run_options(timeout))
        return call.then(lambda raw: variables.decode(name, raw))

    @blocking
    def restart_interpreter(self) -> Call[None]:
        """Ends the interpreter, whatever it is doing, so `run_code` gets a new one. Files and other processes stay."""
        return api.restart_interpreter(self._handle)


Owner_co = TypeVar("Owner_co", bound=Interpreter, covariant=True)


class AsyncInterpreter(Async[Owner_co]):
    """The same calls as coroutines."""

    run_code = coroutine(Interpreter.run_code)
    set = coroutine(Interpreter.set)
    get = coroutine(Interpreter.get)
    restart_interpreter = coroutine(Interpreter.restart_interpreter)
