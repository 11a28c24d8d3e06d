"""IPython's shell, for the magics that magics.py lacks. Cells, their values and their errors stay serve.py's."""

import builtins
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from serve import Server

server: "Server"
standard = server.part("present").standard
magics, displays, notebook = server.part("magics"), server.part("displays"), server.part("notebook")
core = standard("IPython.core.interactiveshell")
execute_plainly = server.execute


class Publisher(standard("IPython.core.displaypub").DisplayPublisher):  # type: ignore[misc]
    """Sends what is displayed to the results."""

    publish = staticmethod(displays.record)

    def clear_output(self, wait: bool = False) -> None:
        """Keep all."""


class Shell(core.InteractiveShell):  # type: ignore[name-defined,misc]
    """A shell that has no terminal, and changes as little of the process as it can."""

    system = staticmethod(magics.system)

    def getoutput(self, command: str, split: bool = True, depth: int = 0) -> object:
        """Run a command as `lines = !command` does."""
        lines = magics.capture(command)
        return lines if split else lines.n

    def run_cell(self, raw_cell: str, *_: object, **__: object) -> object:
        """Run the body of a magic such as %%capture."""
        name = f"<magic in cell {server.count}>"
        server.unlisted.append((name, raw_cell.encode()))
        value = notebook.execute(raw_cell, name)
        if value is not None:
            displays.display(value)
        return core.ExecutionResult(None)

    def showtraceback(self, *_: object, **__: object) -> None:
        """Let an error that a magic has caught, as %run does, be the cell's."""
        error = sys.exc_info()[1]
        if error is not None:
            raise error

    def ask_exit(self) -> None:
        """Do as Python's exit() does, whose place IPython's takes after %reset."""
        raise SystemExit

    def ignore(self, *_: object, **__: object) -> None:
        """Do nothing."""

    init_prompts = init_virtualenv = enable_gui = ignore


def start() -> "Any":
    """Make the shell, with its files in a temporary directory, and with none of its variables over the user's."""
    config = standard("traitlets.config").Config()
    config.HistoryManager.enabled, config.HistoryManager.hist_file = False, ":memory:"
    config.InteractiveShell.colors = "nocolor" if standard("IPython").version_info >= (9,) else "NoColor"
    variables, display = dict(server.namespace), vars(builtins)["display"]
    try:
        shell = Shell.instance(
            config=config,
            user_module=sys.modules["__main__"],
            ipython_dir=standard("tempfile").mkdtemp(prefix="ipython-"),
            display_pub_class=Publisher,
        )
    finally:
        server.namespace.update(variables)
        for name in server.namespace.keys() - variables.keys() - {"get_ipython", "_dh", "_ih", "_oh"}:
            del server.namespace[name]
        vars(builtins)["display"] = display
    shell.set_hook("show_in_pager", lambda _, data, *more, **options: print(page_text(data)))
    return shell


def page_text(data: "Any") -> object:
    """Give the plain form of what would go to a pager."""
    return data["text/plain"] if isinstance(data, dict) else data


def execute(text: str, name: str) -> object:
    """Run a cell between the events on which extensions such as autoreload wait."""
    about = {"store_history": False, "silent": False, "shell_futures": True, "cell_id": None, "cell_meta": None}
    info = standard("types").SimpleNamespace(raw_cell=text, transformed_cell=text, **about)
    shell.events.trigger("pre_execute")
    shell.events.trigger("pre_run_cell", info)
    try:
        return execute_plainly(text, name)
    finally:
        shell.events.trigger("post_execute")
        shell.events.trigger("post_run_cell", core.ExecutionResult(info))


def run_magic(frame: "Any", name: str, *texts: str) -> object:
    """Call a magic from a frame with the user's variables, since IPython looks for them in its caller's."""
    method = shell.run_line_magic if len(texts) == 1 else shell.run_cell_magic
    call = {"__name__": __name__, "__magic__": method, "__texts__": (name, *texts)}
    try:
        return eval("__magic__(*__texts__)", call, frame.f_locals)
    except standard("IPython.core.error").UsageError as error:
        raise error.with_traceback(None) from None


shell = start()
vars(server)["execute"] = execute
