"""What a microVM needs of the host, and `deltabox guest`, which builds it. Nothing here boots."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import deltabox
import microvms
from deltabox._cli import main
from deltabox._raw.library import HELPER
from images import Built
from skips import needs_root

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


@pytest.fixture(autouse=True)
def bare_host(monkeypatch):
    for name in ("DELTABOX_FIRECRACKER", "DELTABOX_JAILER", "DELTABOX_GUEST"):
        monkeypatch.delenv(name, raising=False)


def test_without_firecracker_nothing_weaker_starts(own_store, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(deltabox.HostUnsupported, match="needs Firecracker"):
        deltabox.Sandbox(isolation="microvm", store=own_store)
    with pytest.raises(ValueError, match="'microvm'"):
        deltabox.Sandbox(isolation="vm", store=own_store)
    assert own_store.stats().sandboxes == 0


def test_a_missing_kernel_is_named(own_store, monkeypatch):
    monkeypatch.setenv("DELTABOX_FIRECRACKER", "/bin/true")
    with pytest.raises(deltabox.HostUnsupported, match="needs a kernel.*make microvm"):
        deltabox.Sandbox(isolation="microvm", store=own_store)


def pretend(path, version):
    """Writes a program that tells its version, and can do nothing else."""
    path.write_text(f"""#!/bin/sh
        [ "$1" = --version ] && echo '{version}' && exit
        printf 'no \\033[2Jluck'; exit 7
    """)
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize(
    ("version", "complaint"),
    [
        ("Firecracker v1.12.1", "is Firecracker 1.12.1, and DeltaBox needs 1.13.0 or later"),
        ("Firecracker v1.9.0-dirty", "is Firecracker 1.9.0"),
        ("Firecracker v2.0.0", "status 7"),
        ("true (coreutils) 9.1", "gave no version.*coreutils"),
    ],
)
def test_firecrackers_version_is_checked(own_store, monkeypatch, request, tmp_path, version, complaint):
    with microvms.using("stand-in", request), monkeypatch.context() as patch:
        patch.setenv("DELTABOX_FIRECRACKER", pretend(tmp_path / "firecracker", version))
        with pytest.raises(deltabox.HostUnsupported, match=f"(?s){complaint}"):
            deltabox.Sandbox(isolation="microvm", store=own_store)


@needs_root("only root uses the jailer")
def test_the_jailer_must_be_of_the_same_version(own_store, monkeypatch, request, tmp_path):
    with microvms.using("stand-in", request), monkeypatch.context() as patch:
        patch.setenv("DELTABOX_JAILER", pretend(tmp_path / "jailer", "Jailer v1.14.0"))
        with pytest.raises(deltabox.HostUnsupported, match="version 1.14.0, and must be that of Firecracker, 1.13.0"):
            deltabox.Sandbox(isolation="microvm", store=own_store)


def test_a_machine_that_cannot_start_gives_its_console(own_store, monkeypatch, request, tmp_path):
    broken = tmp_path / "firecracker"
    pretend(broken, "Firecracker v1.16.1")
    with microvms.using("stand-in", request), monkeypatch.context() as patch:
        patch.setenv("DELTABOX_FIRECRACKER", str(broken))
        with pytest.raises(deltabox.HostUnsupported, match=r"(?s)no microVM can start.*status 7.*no \[2Jluck"):
            deltabox.Sandbox(isolation="microvm", store=own_store)
        patch.setenv("DELTABOX_VM_CPUS", "many")
        with pytest.raises(ValueError, match="DELTABOX_VM_CPUS"):
            deltabox.Sandbox(isolation="microvm", store=own_store)
        with pytest.raises(deltabox.HostUnsupported, match="no CRIU"):
            deltabox.Sandbox(isolation="microvm", engine="criu", store=own_store)
    assert not list(own_store.path.glob("deltabox-run-*/vm-*"))


def test_a_kernel_must_be_uncompressed(tmp_path, capsys):
    (tmp_path / "bzImage").write_bytes(b"MZ" + bytes(4096))
    assert main(["guest", "--store", str(tmp_path / "store"), "--kernel", str(tmp_path / "bzImage")]) == 1
    assert "not bzImage" in capsys.readouterr().err


def test_the_guest_is_built_from_an_image(tmp_path):
    tools = {name: shutil.which(name, path=SYSTEM_PATH) for name in ("mkfs.xfs", "xfs_db", "debugfs", "cpio")}
    if not all(tools.values()):
        pytest.skip("it needs xfsprogs, e2fsprogs and cpio")

    def run(*command, **options):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout

    built = Built({"text": "old", "gone": ""}, {"text": b"caf\xe9\r\n", ".wh.gone": ""}, {"last": ""})
    image, guest = built.docker_archive(tmp_path / "image.tar"), tmp_path / "store/deltabox-guest"
    # Any program passes for a kernel.
    command = [sys.executable, "-m", "deltabox", "guest", "--store", guest.parent, "--kernel", "/bin/true"]
    base = guest / f"{run(*command, '--image', image).decode().strip()}.ext4"
    assert run(tools["debugfs"], "-R", "cat /.deltabox-image/root/text", base) == b"caf\xe9\r\n"
    assert b"gone" not in run(tools["debugfs"], "-R", "ls /.deltabox-image/root", base)
    record = json.loads(run(tools["debugfs"], "-R", "cat /.deltabox-image/image.json", base))
    assert record["id"] == built.id and "layers" not in record
    assert b"REFLINK" in run(tools["xfs_db"], "-r", "-c", "version", guest / "blank.xfs")
    with next(guest.glob("agent-*.cpio")).open() as initrd:
        assert run(tools["cpio"], "--quiet", "-i", "--to-stdout", HELPER.name, stdin=initrd) == HELPER.read_bytes()
    first = base.stat().st_ino
    run(*command, "--image", image)
    assert base.stat().st_ino == first
