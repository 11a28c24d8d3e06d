"""The variables in a Compose file's values."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger("deltabox.containers")

_START = re.compile(r"\$(?:\$|(?P<plain>[A-Za-z_]\w*)|\{)", re.ASCII)
_BRACED = re.compile(r"([A-Za-z_]\w*)(?:(:?)([-+?])(.*))?", re.ASCII | re.DOTALL)


def substitute(value: Any, variables: Mapping[str, str]) -> Any:
    """Gives a copy in which each scalar but None is text."""
    if isinstance(value, Mapping):
        return {str(name): substitute(item, variables) for name, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, variables) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else _expand(str(value), variables)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    pieces, done = [], 0
    while found := _START.search(text, done):
        pieces.append(text[done : found.start()])
        done = found.end()
        if found[0] == "${":
            end = _closing_brace(text, done)
            pieces.append(_value(text[done:end], variables))
            done = end + 1
        else:
            pieces.append(_value(found["plain"], variables) if found["plain"] else "$")
    return "".join(pieces) + text[done:]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for position in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[position], 0)
        if not depth:
            return position
    raise ValueError(f"a ${{ is not closed in {text!r}")


def _value(expression: str, variables: Mapping[str, str]) -> str:
    if not (found := _BRACED.fullmatch(expression)):
        raise ValueError(f"${{{expression}}} is no substitution that Compose knows. Write $$ for a $")
    name, colon, operator, other = found.groups()
    is_set = bool(variables.get(name)) if colon else name in variables
    if operator == "+":
        return _expand(other, variables) if is_set else ""
    if is_set:
        return variables[name]
    if operator == "-":
        return _expand(other, variables)
    if operator == "?":
        raise ValueError(f"the variable {name} is required: {_expand(other, variables)}")
    logger.warning("the variable %s of a Compose file is not set, so it is empty", name)
    return ""
