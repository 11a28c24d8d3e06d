"""Searches a shop's checkout for the cheapest order, in a real browser. It needs `pip install playwright` and Chromium.

The shop lets nobody go back. Each branch of the search has its own copy of the page, the server and its database.
"""

import ast
import functools
from pathlib import Path

import deltabox
from deltabox import search


def ask(box: deltabox.Sandbox, source: str):
    execution = box.run_code(source, timeout=120)
    if not execution.ok:
        raise RuntimeError(execution)
    return ast.literal_eval(execution.text or "None")


def propose(box: deltabox.Sandbox, node: search.Node):
    """A model would read the page here."""
    return [functools.partial(ask, source=f"choose({option!r})") for option in ask(box, "options()")]


def evaluate(box: deltabox.Sandbox, node: search.Node) -> float:
    total = ask(box, "total()")
    return 0 if total is None else 1 / total


with deltabox.Sandbox(Path(__file__).with_name("app")) as box:
    ask(box, "from customer import *")
    ask(box, "page.fill('input', 'Ada')")  # only the page knows this, until the form is sent
    typed = box.checkpoint()

    with search.mcts(typed, propose, evaluate, nodes=9, parallel=2) as result:
        box.rollback(result.checkpoint)
        print(ask(box, "page.inner_text('h1'), orders()"))

    box.rollback(typed)
    print(ask(box, "page.input_value('input'), orders()"))
