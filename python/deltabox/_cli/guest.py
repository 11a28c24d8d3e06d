"""deltabox guest."""

from __future__ import annotations

from .. import Store
from .. import _arguments as arguments
from .._host_python import host_python
from .._images import base_for, resolve
from .._raw import api
from .listing import Report


def build(store: Store, kernel: str | None, image: str | None, *, renew: bool) -> Report:
    if kernel:
        api.microvm_kernel(store._handle, arguments.host_path("kernel", kernel)).wait()
    options = api.BaseOptions(resolve(image, store).encode()) if image else api.BaseOptions(host_python=host_python())
    options.renew = renew
    base = base_for(store, options)
    return Report({"base": base}, [base])
