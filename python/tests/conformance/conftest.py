"""Each test that takes a sandbox runs under both engines. CRIU is slow, so it gets a sample unless asked for all."""

import functools
import os
import re

import pytest

from deltabox import UnsupportedState
from support import require_criu

SAMPLE = re.compile(
    r"kept\[criu-(shared_.*|memfds|locks|system_v|unix_rights|zombies|private_memory|amx_tiles)]"
    r"|kept\[criu-(blocked_calls|signals|netlink_sockets)]"
    r"|twins_agree\[sqlite_wal-1-criu]"
)

# What docs/criu.md declares: a pattern of the test's name, how it must fail, and the cause.
DIFFERENCES = [
    (r"refused_by_name.*(lease|uts:)", pytest.fail.Exception, "kept, and so not refused"),
    ("terminal_sessions|bash_with_jobs|interactive_bash", UnsupportedState, "a controlling terminal is inherited"),
    ("relations", UnsupportedState, "a subreaper has adopted a process of another session"),
    ("objects_in_flight", UnsupportedState, "a memfd is mapped, and its only descriptor is in flight"),
    ("heavy_child_share", AssertionError, "each restore has its own copy of the memory"),
]


def pytest_collection_modifyitems(config, items):
    if os.environ.get("DELTABOX_CONFORMANCE") != "all":
        left_out = [item for item in items if engine_of(item) == "criu" and not SAMPLE.search(item.name)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]
    for item in items:
        for pattern, raises, cause in DIFFERENCES:
            if engine_of(item) == "criu" and re.search(pattern, item.name):
                item.add_marker(pytest.mark.xfail(raises=raises, reason=cause, strict=True))


def engine_of(item):
    return item.callspec.params.get("each_engine") if hasattr(item, "callspec") else None


@pytest.fixture(params=["fork", "criu"])
def each_engine(request):
    if request.param == "criu":
        require_criu()
    return request.param


@pytest.fixture
def new_box(new_box, each_engine):
    return functools.partial(new_box, engine=each_engine)
