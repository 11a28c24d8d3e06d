"""One server for all the tests of E2B's SDKs that need no options of their own."""

import pytest

from serving import serve


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("served")) as server:
        yield server


@pytest.fixture
def served(shared_server):
    with shared_server.chosen():
        yield shared_server


@pytest.fixture
def sandbox(served):
    """One of the code interpreter's SDK, which has all that E2B's own has."""
    with pytest.importorskip("e2b_code_interpreter").Sandbox.create() as made:
        yield made
