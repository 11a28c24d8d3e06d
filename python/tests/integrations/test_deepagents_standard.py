"""The sandbox suite of langchain-tests, against the backend."""

import inspect

import pytest

pytest.importorskip("deepagents", reason="needs deltabox[deepagents]")
pytest.importorskip("langchain_tests", reason="needs langchain-tests")

import langgraph_kit  # noqa: F401
from langchain_tests.integration_tests import SandboxIntegrationTests

import deltabox
from deltabox.langgraph.deepagents import SandboxBackend

# The suite describes an older deepagents. These calls are BaseSandbox's own code, which the backend does not replace.
ABSOLUTE = "deepagents 0.7 gives absolute paths from glob, and the suite expects relative ones"
EXPECTED_FAILURES = {
    "test_glob": ABSOLUTE,
    "test_glob_basic_pattern": ABSOLUTE,
    "test_glob_hidden_files_explicitly": ABSOLUTE,
    "test_glob_with_character_class": ABSOLUTE,
    "test_glob_with_question_mark": ABSOLUTE,
    "test_glob_with_directories": "deepagents 0.7 gives only files from glob, and the suite expects directories too",
    "test_write_existing_file_fails": "deepagents 0.7 overwrites in write, and the suite expects an error",
}

# Marked where they are, because the suite forbids overriding its tests.
for name, reason in EXPECTED_FAILURES.items():
    pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)(getattr(SandboxIntegrationTests, name))
for _, coroutine in inspect.getmembers(SandboxIntegrationTests, inspect.iscoroutinefunction):
    pytest.mark.asyncio(coroutine)


@pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance methods")  # the suite's own are
class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, shared_store):
        with deltabox.Sandbox(store=shared_store) as box:
            yield SandboxBackend(box)
