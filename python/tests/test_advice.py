"""What DeltaBox tells users to install can be installed. DeltaBox itself is not on PyPI."""

import re
import shlex
from pathlib import Path

import pytest

from skips import by_design

CHECKOUT = Path(__file__).resolve().parents[2]
SUFFIXES = {".py", ".go", ".md", ".ipynb", ".h"}
# Each of these has been looked up there.
ON_PYPI = {
    *("langgraph", "langchain", "deepagents", "ray", "verl", "mini-swe-agent"),
    *("mpmath", "pytest", "matplotlib", "requests", "ipython", "playwright"),
}
COMMAND = re.compile(r"(?:pipx?|pip3) install|uv add|uv tool install|uvx")
# Advice is in code's quotes or on a line of its own, or else has its arguments in single quotes.
ADVICE = re.compile(rf"""(?:[`"]|^)(?:{COMMAND.pattern}) ([^`"#\n]+)|(?:{COMMAND.pattern})((?: '[^'\n]+')+)""", re.M)


def advised(text):
    words = [word.strip("'") for found in ADVICE.finditer(text) for word in (found[1] or found[2]).split()]
    return {name[0] for word in words if (name := re.match(r"\w[\w-]*", word))}  # not an option or a path


def test_advice_is_recognised():
    for text in ("run `pip install deltabox`", "needs Ray: pip install 'deltabox[ray]'", "uv add -U deltabox  # it"):
        assert advised(text) == {"deltabox"}
    assert not advised("`pip install '.[ray]'`, or `pip install -e .`")


def test_no_message_or_page_advises_a_name_that_is_not_on_pypi():
    places = ["python/deltabox", "golib", "capi", "docs", "examples"]
    files = [CHECKOUT / "README.md", *(file for place in places for file in (CHECKOUT / place).rglob("*"))]
    read = [file for file in files if file.suffix in SUFFIXES and not file.name.endswith("_test.go")]
    assert {(file.name, name) for file in read for name in advised(file.read_text()) - ON_PYPI} == set()


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("langgraph", "langchain", "langgraph"),
        ("minisweagent", "minisweagent", "minisweagent"),
        ("ray", "ray", "ray"),
        ("verl", "verl", "verl"),
    ],
)
def test_an_integration_asks_for_what_its_extra_holds(run_host, module, missing, extra):
    tomllib = pytest.importorskip("tomllib", reason=by_design("it is new in Python 3.11"))
    wanted = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra]
    printed = run_host(f"""
        assert "{missing}" not in sys.modules
        sys.modules["{missing}"] = None
        try:
            import deltabox.{module}
        except ImportError as error:
            print(error)
    """)
    assert f"pip install {shlex.join(wanted)}" in printed
