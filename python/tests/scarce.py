"""Hosts on which something is scarce, for the tests of workloads that use it up."""

import os
from pathlib import Path

from support import host_import_path, in_own_namespaces

PRELUDE = "import errno, resource, pytest\nfrom support import *\n"
IMPORTS = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), host_import_path()])}


def as_a_user_apart(setup="true"):
    """A command prefix. The kernel counts by user namespace, so this user's other programs are left out."""
    own_processes = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*in_own_namespaces(setup), *own_processes, "unshare", "--map-user=1000", "--map-group=1000"]
