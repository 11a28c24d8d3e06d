"""What to do about each step of the doctor's that can fail, and what that costs in security."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from .._raw.library import HELPER


@dataclass(frozen=True)
class Remedy:
    host: str
    action: str
    cost: str


@dataclass(frozen=True)
class Host:
    """The signs that tell one cause from another."""

    container: str | None = None
    apparmor_restricts: bool = False
    no_user_namespaces: bool = False
    no_unprivileged_clone: bool = False
    no_ptrace: bool = False

    @staticmethod
    def here() -> Host:
        container = None
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            container = "kubernetes"
        elif os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
            container = "docker"
        return Host(
            container=container,
            apparmor_restricts=_sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1",
            no_user_namespaces=_sysctl("user/max_user_namespaces") == "0",
            no_unprivileged_clone=_sysctl("kernel/unprivileged_userns_clone") == "0",
            no_ptrace=_sysctl("kernel/yama/ptrace_scope") == "3",
        )


def _sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", name).read_text().strip()
    except OSError:
        return None


_WIDER_KERNEL = (
    "every local user can then reach kernel code that is otherwise only root's, such as mounts and netfilter, "
    "where privilege escalations have been found."
)
_LINUX = Remedy(
    "macOS, Windows, WSL1, hosted notebooks",
    "Use an x86-64 Linux virtual machine, WSL2, or a local runtime for the notebook.",
    "none.",
)
_REINSTALL = Remedy(
    "x86-64 Linux",
    "Install DeltaBox again from source on this machine, on a file system that is not mounted noexec.",
    "none.",
)
_KERNEL = Remedy(
    "any",
    "Boot a distribution kernel, 5.15 or later. It needs CONFIG_USER_NS, CONFIG_TIME_NS, CONFIG_OVERLAY_FS,\n"
    "CONFIG_CHECKPOINT_RESTORE and CONFIG_SECCOMP_FILTER.",
    "none.",
)
_STORE = Remedy(
    "any",
    "Set DELTABOX_HOME to a directory of yours on a local ext4, XFS or btrfs file system.\n"
    "It cannot be on NFS, or on overlayfs as a container's root is: give a container a volume for it.",
    "none.",
)
_OVERLAY_MODULE = Remedy("overlay is not in /proc/filesystems", "sudo modprobe overlay", "one more file system driver.")
_APPARMOR_PROFILE = Remedy(
    "Ubuntu 24.04 and later",
    "Save this as /etc/apparmor.d/deltabox, then run `sudo apparmor_parser -r /etc/apparmor.d/deltabox`:\n"
    "  abi <abi/4.0>,\n"
    f'  profile deltabox "{HELPER.parent}/deltabox-{{helper,image,vm}}" flags=(unconfined) {{\n'
    "    userns,\n"
    "  }",
    "whoever can run or replace those files can make user namespaces. Keep them where only root can write.",
)
_APPARMOR_SYSCTL = Remedy(
    "Ubuntu 24.04 and later, instead of a profile",
    "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0",
    _WIDER_KERNEL,
)
_MAX_NAMESPACES = Remedy("RHEL, or a hardened host", "sudo sysctl user.max_user_namespaces=15000", _WIDER_KERNEL)
_OTHER_NAMESPACES = Remedy(
    "a hardened host",
    "Raise each limit that `sysctl -a -r 'user.max_.*_namespaces'` shows at 0. In a systemd unit, drop\n"
    "RestrictNamespaces=.",
    _WIDER_KERNEL,
)
_UNPRIVILEGED_CLONE = Remedy("older Debian", "sudo sysctl kernel.unprivileged_userns_clone=1", _WIDER_KERNEL)
_YAMA = Remedy(
    "Yama",
    "Set kernel.yama.ptrace_scope to 1 or 2 in /etc/sysctl.d, and reboot: 3 cannot be lowered while running.",
    "root can trace processes again, and at 1 any process can trace its own descendants.",
)
_UNCOVER_PROC = Remedy(
    "a service or a container that covers parts of /proc",
    "Run where nothing is mounted over /proc's files. In a systemd unit, drop ProtectKernelTunables=,\n"
    "ProtectKernelLogs= and ProcSubset=.",
    "the service sees the kernel's settings and statistics, as an ordinary login does.",
)
_OUTER_FILTER = Remedy(
    "under another seccomp filter",
    "Run outside that filter: it must allow ptrace, clone3, kcmp and seccomp, and have no listener of its own.",
    "this program loses that filter's protection. Sandboxes keep their own.",
)
_CONTAINERS = {
    "docker": Remedy(
        "Docker",
        "docker run --security-opt seccomp=unconfined --security-opt apparmor=unconfined \\\n"
        "  --security-opt systempaths=unconfined -v deltabox:/store -e DELTABOX_HOME=/store ...\n"
        "CAP_SYS_ADMIN alone is not enough.",
        "the container loses its system call filter, its AppArmor profile and the masks over /proc and /sys. "
        "Run it as a user other than root.",
    ),
    "kubernetes": Remedy(
        "Kubernetes",
        "Give the pod `hostUsers: false`, and an emptyDir volume that DELTABOX_HOME names. Give the container\n"
        "`procMount: Unmasked`, and a seccompProfile and an appArmorProfile of type Unconfined.",
        "the pod loses its system call filter, its AppArmor profile and the masks over /proc, and no longer meets "
        "the baseline Pod Security Standard. Its own user namespace makes up for part of that.",
    ),
}
_UNKNOWN = Remedy(
    "any",
    "The kernel offers all that DeltaBox needs, so go by the message above. Check free memory, disk space and\n"
    "`ulimit -u -n`. If they are fine, report a bug with the output of `deltabox doctor --json`.",
    "none.",
)


def remedies_for(step: str, host: Host) -> list[Remedy]:
    """Those that the host's signs point to, or else every one that is known for the step."""
    container = [_CONTAINERS[host.container]] if host.container else []
    apparmor = [_APPARMOR_PROFILE, _APPARMOR_SYSCTL] if host.apparmor_restricts else []
    switches = [_MAX_NAMESPACES] * host.no_user_namespaces + [_UNPRIVILEGED_CLONE] * host.no_unprivileged_clone
    return {
        "platform": [_LINUX, _REINSTALL],
        "kernel": [_KERNEL, _LINUX],
        "store": [_STORE],
        "user-namespace": switches + apparmor + container or [_MAX_NAMESPACES, *_CONTAINERS.values(), _LINUX],
        "namespaces": apparmor + container or [_OTHER_NAMESPACES],
        "proc": apparmor + container or [_UNCOVER_PROC],
        "time-namespace": [_KERNEL, _OTHER_NAMESPACES],
        "overlay": [_STORE, _OVERLAY_MODULE],
        "ptrace": [_YAMA] if host.no_ptrace else [*(container or [_OUTER_FILTER]), _KERNEL],
        "checkpoint-restore": [*(container or [_OUTER_FILTER]), _KERNEL],
        "seccomp": [*container, _OUTER_FILTER],
        "library": [_REINSTALL],
    }.get(step, [_UNKNOWN])
