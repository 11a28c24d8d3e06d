"""Runs gateway_cases.py on a network of its own, where servers can have any address and nothing else can be reached."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import in_own_namespaces

GO_CLIENT = """
package main

import ("io"; "net"; "os")

func main() {
    conn, err := net.Dial("tcp", os.Args[1])
    if err != nil {
        panic(err)
    }
    conn.(*net.TCPConn).CloseWrite()
    io.Copy(os.Stdout, conn)
}
"""
FILES = {
    "resolv.conf": "nameserver 127.0.0.1\n",
    "hosts": "127.0.0.1 localhost\n",
    "nsswitch.conf": "hosts: files dns\n",
}
ADDRESSES = ["203.0.113.5", "203.0.113.6", "10.1.2.3", "2001:db8::5"]


def test_programs_that_ignore_the_proxy(tmp_path, stand_in, no_host_proxy):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    for program in ("ip", "node", "java", "ssh", "redis-server", "redis-cli"):
        if not shutil.which(program, path=path):
            pytest.skip(f"there is no {program}")
    (tmp_path / "client.go").write_text(GO_CLIENT)
    subprocess.run(
        ["go", "build", "-trimpath", "client.go"], cwd=tmp_path, env=os.environ | {"CGO_ENABLED": "0"}, check=True
    )
    setup = ["ip link set lo up", "{ test ! -e /run/nscd || mount -t tmpfs none /run/nscd; }"]
    # The proxy takes an address of this machine's for a private one. These are only routed here.
    setup += [f"ip route add local {address} dev lo" for address in ADDRESSES]
    setup += ["echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind"]
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
        setup.append(f"mount --bind {name} /etc/{name}")
    unshare, *rest = in_own_namespaces(" && ".join(setup))
    cases = [
        sys.executable,
        "-m",
        "pytest",
        Path(__file__).with_name("gateway_cases.py"),
        "--tb=short",
        "--durations=5",
    ]
    cases += [f"--basetemp={tmp_path}/cases", "-p", "no:cacheprovider"]
    variables = {
        "PATH": path,
        "DELTABOX_TEST_STANDIN": str(stand_in / "standin"),
        "GO_CLIENT": str(tmp_path / "client"),
    }
    assert subprocess.run([unshare, "--net", *rest, *cases], cwd=tmp_path, env=os.environ | variables).returncode == 0
