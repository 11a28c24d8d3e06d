"""Credentials that lie beside the calling Python, or in /etc, are not shown."""

import os
import socket

import pytest

from environments import write
from support import in_own_namespaces

KEY = "-----BEGIN PRIVATE KEY-----\nPLANTED\n"


@pytest.mark.parametrize("store", ["outside", "environment/inside"])
def test_what_is_no_part_of_python_or_a_package(start_in, environment, tmp_path, monkeypatch, store):
    prefix, packages = environment.prefix, environment.packages
    planted = (".env", "pip.conf", "notes.txt", "keys/a", "bin/.env", "bin/token", "lib/a", "etc/a.json", "include/a")
    write(prefix, dict.fromkeys(planted, "PLANTED") | {"share/data/recorded": "shown", "bin/postactivate": "PLANTED"})
    write(
        packages, dict.fromkeys((".env", "notes.txt", "pkg/.env.local", "pkg/.aws/a"), "PLANTED") | {"pkg/a.pem": KEY}
    )
    record = "pkg/.env,,\n../../../share/data/recorded,,\n"
    write(packages, {"pkg/.env": "shown", "pkg/data.txt": "shown", "pkg-1.dist-info/RECORD": record})
    (packages / "linked").symlink_to(write(tmp_path / "private", {"a": "PLANTED"}))
    with open(prefix / "bin/activate", "a") as activate:
        activate.write("if true; then\n  export OPENAI_API_KEY=PLANTED\nfi\n")
    os.mkfifo(packages / "pkg/fifo")
    for directory in (prefix, packages / "pkg"):
        monkeypatch.chdir(directory)
        with socket.socket(socket.AF_UNIX) as server:
            server.bind("my.sock")
    source = """
        box = deltabox.Sandbox()
        searches = "grep -Rls PLANTED .", "find . -type s -o -type p", "grep -rlx shown ."
        for command in (*searches, ". bin/activate && echo ok"):
            print(len(box.run(command, cwd=sys.prefix).stdout.split()))
    """
    host = start_in(environment.python, source, env={"DELTABOX_HOME": str(tmp_path / store)}, cwd=tmp_path)
    assert host.finish().split() == ["0", "0", "3", "1"]


def test_tokens_in_etc(start_in, environment, tmp_path):
    settings = {
        "pip.conf": "[global]\nindex-url = https://user:PLANTED@mirror.invalid/simple\n",
        "npmrc": "registry=https://mirror.invalid/\n//mirror.invalid/:_authToken=PLANTED\n",
        "apt/auth.conf.d/a.conf": "machine a login b password PLANTED\n",
        "apt/sources.list.d/a.list": "deb https://user:PLANTED@mirror.invalid/ stable main\n",
        "profile.d/a.sh": "export HF_TOKEN=PLANTED\n",
        "app/tls.key": KEY,
    }
    write(tmp_path / "etc", settings)
    source = """
        box = deltabox.Sandbox()
        print(box.run("grep -rl PLANTED /etc; cat /etc/pip.conf; grep -rl mirror.invalid /etc | wc -l").stdout)
    """
    host = start_in(environment.python, source, before=in_own_namespaces(f"mount --bind {tmp_path}/etc /etc"))
    assert host.finish() == "[global]\nindex-url = https://mirror.invalid/simple\n3\n\n"
