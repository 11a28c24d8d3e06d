"""The twin suite runs under the engines that the conformance suite does, and samples CRIU as it does."""

from conformance.conftest import each_engine, new_box, pytest_collection_modifyitems

__all__ = ["each_engine", "new_box", "pytest_collection_modifyitems"]
