"""Describes the calling Python. The engine works out from that what a sandbox must see of the host."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig

from ._raw import api


@functools.cache
def host_python() -> api.Python:
    prefixes = {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}
    return api.Python(
        executable=os.fsencode(sys.executable or ""),
        prefixes=sorted(map(os.fsencode, prefixes)),
        site_packages=[*map(os.fsencode, site.getsitepackages())],
        user_base=os.fsencode(site.getuserbase()) if site.ENABLE_USER_SITE else None,
        user_packages=os.fsencode(site.getusersitepackages()) if site.ENABLE_USER_SITE else None,
        install_prefix=os.fsencode(sysconfig.get_path("data")),
    )
