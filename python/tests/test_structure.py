"""The shape of the package: what it imports, how it reaches the engine, and what `aio` has."""

import ast
import graphlib
import importlib.util
import inspect
from pathlib import Path

import pytest

import deltabox

PACKAGE = Path(deltabox.__file__).parent


def imports():
    """What each module imports anywhere: at its top, inside a function, or only for the type checker."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                found[module] |= {name if (name := f"{source}.{one.name}") in paths else source for one in node.names}
    return found


def test_the_modules_form_no_circle():
    order = list(graphlib.TopologicalSorter(imports()).static_order())
    assert order.index("deltabox._raw.api") < order.index("deltabox._sandbox") < order.index("deltabox")


def test_nothing_goes_round_the_c_api():
    def users(name):
        return {module for module, imported in imports().items() if name in imported}

    assert users("subprocess") == users("ctypes") == set()
    assert users("cffi") == {"deltabox._raw.library"}


@pytest.mark.parametrize("name", ["Sandbox", "Checkpoint", "Store", "Files", "Process"])
def test_each_call_that_waits_has_a_coroutine_with_its_signature(name):
    blocking, awaited = getattr(deltabox, name), getattr(deltabox, f"Async{name}")
    waiting = {
        call: method
        for call, method in inspect.getmembers(blocking, inspect.isfunction)
        if "__signature__" in dir(method)
    }
    assert waiting
    for call, method in waiting.items():
        assert inspect.iscoroutinefunction(getattr(awaited, call)), call
        assert inspect.signature(getattr(awaited, call)) == inspect.signature(method)
        assert "Call[" not in str(inspect.signature(method))
