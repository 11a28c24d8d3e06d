"""Cells that are not plain Python: those with `await` at the top level, `!command` or a magic.

Each line of a notebook's own syntax becomes a call to magics.py on the same line, so tracebacks show the cell as it was
written. IPython's translation would need IPython, and moves lines.
"""

import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, Iterable, Iterator, List, Tuple

    from serve import Server

    Codes = List[Tuple[Any, bool]]  # each with whether it gives a coroutine

server: "Server"
present = server.part("present")
ast, re = present.standard("ast"), present.standard("re")

TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)  # from Python 3.8
CO_COROUTINE = 0x80
TOKEN = re.compile(
    r"""\#[^\n]* | \\\n | [][(){}\n]
    | '''(?:\\.|[^\\])*?''' | \"""(?:\\.|[^\\])*?\""" | '(?:\\.|[^\\\n'])*' | "(?:\\.|[^\\\n"])*" """,
    re.VERBOSE | re.DOTALL,
)
TARGET = r"""(?:[\w.,:*() \t]|\[[^]\n]*\])+=[ \t]*"""
ESCAPE = re.compile(r"([ \t]*)(" + TARGET + r")?(!!|!(?!=)|%(?=[^\W\d]))((?:\\\n|[^\n])*)\n")
HELP = re.compile(r"([ \t]*)(\?{0,2})(%{0,2}[\w.]+)(\?{0,2})[ \t]*\n")
CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*([ \t]*)%%(\w+)(.*)\n")


def execute(text: str, name: str) -> object:
    """Run a cell, and give the value of its last expression."""
    return finish(*compile_cell(text, name, 0), server.namespace)


def finish(codes: "Codes", needs_loop: bool, scope: "Dict[str, Any]") -> object:
    """Run compiled code to its end."""
    steps = run(codes, scope)
    if needs_loop:
        return server.part("loop").run(steps)
    try:
        steps.send(None)
    except StopIteration as end:
        ended = end.value
    return outcome(*ended)


async def run(codes: "Codes", scope: "Dict[str, Any]") -> "Tuple[object, BaseException | None]":
    """Give the value or the exception. Raising it here would turn a StopIteration into a RuntimeError."""
    value = None
    try:
        for code, waits in codes:
            value = eval(code, server.namespace, scope)
            if waits:
                value = await value
    except BaseException as error:
        return None, error
    return value, None


def outcome(value: object, error: "BaseException | None") -> object:
    """Unpack what run() gave."""
    if error is not None:
        raise error
    return value


def compile_cell(text: str, name: str, column: int) -> "Tuple[Codes, bool]":
    """Give the code of a cell, or of a part that starts at a column, and whether it needs the event loop."""
    body = parse(text, name, column)
    last = body[-1] if body and isinstance(body[-1], ast.Expr) else None
    if TOP_LEVEL_AWAIT:
        compiled = [compile(ast.Module(body[:-1] if last else body, []), name, "exec", TOP_LEVEL_AWAIT)]
        compiled += [compile(ast.Expression(last.value), name, "eval", TOP_LEVEL_AWAIT)] if last else []
        codes = [(code, bool(code.co_flags & CO_COROUTINE)) for code in compiled]
    else:
        codes = [compile_statement(statement, name, statement is last) for statement in body]
    return codes, any(waits for _, waits in codes) or any(map(starts_task, top_level(body)))


def parse(text: str, name: str, column: int) -> "Any":
    """Give the statements of a cell. Only what Python cannot parse is translated."""
    tree = None
    if TOP_LEVEL_AWAIT:
        tree = present.attempt(lambda: compile(text, name, "exec", ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT))
    if tree is None:
        text = re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))
        lines = translate(text if text.endswith("\n") else text + "\n", name)
        margins = [re.match(r"[ \t]*", line).group() for line in lines if line.strip()[:1] not in ("", "#")]
        if margins and all(other.startswith(margins[0]) for other in margins):
            lines = [re.sub("^" + margins[0], "", line) for line in lines]
            column += len(margins[0])
        if not TOP_LEVEL_AWAIT:
            return parse_as_coroutine(lines, name)
        tree = compile("".join(lines), name, "exec", ast.PyCF_ONLY_AST | TOP_LEVEL_AWAIT)
    fit(tree, text, column)
    return tree.body


def fit(tree: "Any", text: str, column: int) -> None:
    """Move the carets of tracebacks to the code as it was written. A translated line may have been shorter."""
    widths = [len(line.encode()) for line in text.split("\n")]
    for node in ast.walk(tree):
        if getattr(node, "end_col_offset", None) is not None:
            node.col_offset += column
            node.end_col_offset += column
            if getattr(getattr(getattr(node, "func", None), "value", None), "id", None) == "__notebook__":
                node.end_col_offset = max(node.col_offset, widths[node.lineno - 1])


def top_level(nodes: "Iterable[Any]") -> "Iterator[Any]":
    """Walk syntax trees, but not into functions."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            yield node
            stack += ast.iter_child_nodes(node)


def is_awaiting(node: "Any") -> bool:
    """Tell whether a node needs a coroutine."""
    return isinstance(node, (ast.Await, ast.AsyncFor, ast.AsyncWith)) or bool(getattr(node, "is_async", False))


def starts_task(node: "Any") -> bool:
    """Tell whether a node calls asyncio.create_task, for which plain Python has no loop at the top level."""
    called = getattr(node, "func", None)
    return getattr(called, "attr", None) == "create_task" and getattr(node.func.value, "id", None) == "asyncio"


def translate(text: str, name: str) -> "List[str]":
    """Give the logical lines of a cell, as Python."""
    cell = CELL_MAGIC.match(text)
    if cell:
        body = re.sub("(?m)^" + cell.group(1), "", text[cell.end() :])
        above = text.count("\n", 0, cell.end()) - 1
        return ["\n" * above + call("cell_magic", cell.group(2), cell.group(3).strip(), body, (name, above + 1, 0))]
    lines: List[str] = []
    start = row = 0
    while start < len(text):
        escape, question = ESCAPE.match(text, start), HELP.match(text, start)
        if escape:
            end, line = escape.end(), translate_escape(escape, name, row)
        elif question and bool(question.group(2)) != bool(question.group(4)):
            indent, before, subject, after = question.groups()
            magic = "pinfo" if before + after == "?" else "pinfo2"
            end, line = question.end(), indent + call("line_magic", magic, subject, (name, row, 0))
        else:
            end = end_of_line(text, start)
            line = text[start:end]
        lines.append(line)
        start, row = end, row + line.count("\n")
    return lines


def end_of_line(text: str, start: int) -> int:
    """Find the end of a logical line of Python."""
    depth = 0
    for token in TOKEN.finditer(text, start):
        found = token.group()
        depth += (found in "([{") - (found in ")]}")
        if found == "\n" and depth <= 0:
            return int(token.end())
    return len(text)


def translate_escape(escape: "Any", name: str, row: int) -> str:
    """Translate a command or a line magic, with what it is assigned to."""
    indent, target, mark, rest = escape.groups("")
    joined = rest.replace("\\\n", " ")
    if mark == "%":
        magic, argument = re.match(r"(\S+)\s*(.*)", joined).groups()
        column = len((indent + target + mark + joined).encode()) - len(argument.encode())
        waits = magic == "time" and re.search(r"\bawait\b", re.sub(TOKEN, " ", argument))
        place = name, row, column
        line = "await " + call("time_awaited", argument, place) if waits else call("line_magic", magic, argument, place)
    else:
        line = call("capture" if target or mark == "!!" else "system", joined)
    return str(indent + target + line + "\n" * rest.count("\n"))


def call(function: str, *arguments: object) -> str:
    """Write a call to magics.py."""
    vars(builtins)["__notebook__"] = server.part("magics")
    return f"__notebook__.{function}({', '.join(map(repr, arguments))})\n"


def parse_as_coroutine(lines: "List[str]", name: str) -> "Any":
    """Parse a cell before Python 3.8, which knows `await` only in a coroutine."""
    source = "async def cell():\n" + "".join(" " + line for line in lines) + "\n pass\n"
    try:
        tree = ast.parse(source, name)
    except SyntaxError as error:
        error.lineno = min((error.lineno or 2) - 1, "".join(lines).count("\n"))
        raise error.with_traceback(None) from None
    return ast.increment_lineno(tree, -1).body[0].body[:-1]


def compile_statement(statement: "Any", name: str, is_value: bool) -> "Tuple[Any, bool]":
    """Compile one statement before Python 3.8. One that waits becomes a coroutine whose variables are global."""
    if not any(map(is_awaiting, top_level([statement]))):
        if is_value:
            return compile(ast.Expression(statement.value), name, "eval"), False
        return compile(ast.Module([statement]), name, "exec"), False
    if isinstance(statement, ast.AnnAssign):  # which a global cannot have
        statement = ast.copy_location(ast.Assign([statement.target], statement.value), statement)
    tree = ast.parse("async def cell(): pass")
    function = tree.body[0]
    function.name = "<module>"
    function.body = [ast.copy_location(ast.Return(statement.value), statement) if is_value else statement]

    def compiled() -> "Any":
        constants = compile(ast.fix_missing_locations(tree), name, "exec").co_consts
        return next(constant for constant in constants if hasattr(constant, "co_code"))

    code = compiled()
    if code.co_varnames or code.co_cellvars:
        function.body.insert(0, ast.Global([*code.co_varnames, *code.co_cellvars]))
    return compiled(), True
