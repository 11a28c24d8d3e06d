"""What differs between hosts on which DeltaBox works. Each answer comes from a real sandbox."""

from __future__ import annotations

from .. import DeltaBoxError, Sandbox

_ROOM_FOR_ANY_HOST = 2**20  # processes


def features_here(store: str | None) -> dict[str, str]:
    with Sandbox(store=store) as box:
        return {"files": _files(box), "users": _users(box), "limits": _limits(store)}


def _files(box: Sandbox) -> str:
    if ",switchable" in box.run("cat /proc/self/mounts").stdout:
        return "the DeltaFS driver: a checkpoint switches the layers of the mounted overlay"
    return "the overlay driver: a checkpoint mounts anew"


def _users(box: Sandbox) -> str:
    if box.run("touch /tmp/owned && chown 1:1 /tmp/owned").ok:
        return "sandboxes can have other users than their root"
    return "sandboxes have only their root: images with other users need newuidmap, /etc/subuid and /etc/subgid"


def _limits(store: str | None) -> str:
    try:
        with Sandbox(store=store, pids=_ROOM_FOR_ANY_HOST) as box:
            grouped = "/deltabox-helper-" in box.run("cat /proc/self/cgroup").stdout
    except DeltaBoxError as error:
        return f"memory and disk are measured; {error}"
    if grouped:
        return "a cgroup caps memory and processes; disk is measured"
    return "the PID namespace caps processes; memory and disk are measured, since no cgroup is delegated"
