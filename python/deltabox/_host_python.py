"""Describes the calling Python. The engine works out from that what a sandbox must see of the host."""

from __future__ import annotations

import dataclasses
import functools
import os
import site
import sys
import sysconfig

from ._raw import api


def host_python() -> api.Python:
    entries = [os.fsencode(entry) for entry in sys.path if isinstance(entry, str) and "\0" not in entry]
    return dataclasses.replace(_installation(), import_path=entries)


@functools.cache
def _installation() -> api.Python:
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    return api.Python(
        executable=os.fsencode(sys.executable or ""),
        prefixes=sorted(map(os.fsencode, prefixes)),
        site_packages=[*map(os.fsencode, site.getsitepackages())],
        user_base=os.fsencode(site.getuserbase()) if site.ENABLE_USER_SITE else None,
        user_packages=os.fsencode(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        install_prefix=os.fsencode(sysconfig.get_path("data")),
    )
