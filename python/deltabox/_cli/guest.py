"""deltabox guest."""

from __future__ import annotations

from .. import Store
from .._guest import base_for, install_kernel
from .._images import resolve
from .listing import Report


def build(store: Store, kernel: str | None, image: str | None, *, renew: bool) -> Report:
    if kernel:
        install_kernel(store, kernel)
    base = base_for(store, resolve(image, store).encode() if image else None, "renew" if renew else "build")
    return Report({"base": base}, [base])
