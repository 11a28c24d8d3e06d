"""Builds the module for a Debian kernel, or a whole kernel from Debian's source. What was made before is kept."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from guest import GuestError
from guest.tools import call
from kernel import BUILD, HERE, debian, tree

# Fragments on tinyconfig.
FLAVOURS = {"guest": ["guest.config"], "debug": ["guest.config", "debug.config"]}


@dataclass(frozen=True)
class Built:
    image: Path | None  # None is Debian's own
    module: Path | None  # None is built in


def module(release: str) -> Path:
    headers, original = debian.headers(release), debian.overlayfs(release)
    work = BUILD / release / "module"
    with debian.locked(work):
        if not work.exists():
            shutil.copytree(original, work)
        tree.update(work, original)
        # Type information would need the kernel's own, which is in none of these packages.
        _make(headers, f"M={work / tree.OVERLAYFS}", "CONFIG_DEBUG_INFO_BTF_MODULES=", "KCFLAGS=-g0", "modules")
    return work / tree.OVERLAYFS / "overlay.ko"


def tests() -> Path:
    """One static program, since emulation makes anything larger slow to start."""
    program, sources = BUILD / "overlay-test", sorted((HERE / "tests").glob("*.c"))
    inputs = [*sources, *HERE.glob("*/*.h")]
    with debian.locked(program):
        if not program.exists() or program.stat().st_mtime < max(path.stat().st_mtime for path in inputs):
            staged = program.with_suffix(".new")
            flags = ["-std=gnu2x", "-Og", "-Wall", "-Wextra", "-Werror", "-static", "-pthread"]
            call("gcc", *flags, "-o", staged, *sources)
            staged.replace(program)
    return program


def whole(release: str, flavour: str) -> Built:
    """This takes a quarter of an hour or more the first time."""
    source = debian.make_once(BUILD / release / "source", lambda staged: debian.unpack_source(release, staged))
    output = BUILD / release / flavour
    with debian.locked(source):
        tree.update(source, debian.overlayfs(release))
        _configure(source, output, [HERE / name for name in FLAVOURS[flavour]])
        modular = "CONFIG_OVERLAY_FS=m" in (output / ".config").read_text()
        _make(source, f"O={output}", "bzImage", *(["modules"] if modular else []))
    return Built(output / "arch/x86/boot/bzImage", output / tree.OVERLAYFS / "overlay.ko" if modular else None)


def _configure(source: Path, output: Path, fragments: list[Path]) -> None:
    config = output / ".config"
    _make(source, f"O={output}", "tinyconfig")
    call("sh", "scripts/kconfig/merge_config.sh", "-m", "-O", output, config, *fragments, cwd=source)
    _make(source, f"O={output}", "olddefconfig")
    # Kconfig drops an option whose dependencies are not met, and says nothing.
    lines = (line for fragment in fragments for line in fragment.read_text().splitlines())
    wanted = {line.partition("=")[0]: line for line in lines if line.startswith("CONFIG_")}
    if lost := set(wanted.values()) - set(config.read_text().splitlines()):
        raise GuestError(f"the kernel's configuration lacks {', '.join(sorted(lost))}")


def _make(directory: Path, *arguments: str) -> None:
    # The flags of a make that started this one are not meant for the kernel's.
    jobs = f"--jobs={len(os.sched_getaffinity(0))}"
    call("env", "--unset=MAKEFLAGS", "make", "--silent", jobs, f"--directory={directory}", *arguments)
