"""deltabox doctor and deltabox demo."""

import errno
import json
import re
import subprocess
import sys

import pytest

from deltabox._cli.doctor import TITLES
from deltabox._cli.remedies import Host, remedies_for
from support import in_own_namespaces


@pytest.fixture
def deltabox(tmp_path):
    def run(*arguments, before=(), store=tmp_path / "store"):
        command = [*before, sys.executable, "-m", "deltabox", *arguments, "--store", store]
        return subprocess.run(command, capture_output=True, text=True)

    return run


NO_USER_NAMESPACES = in_own_namespaces("echo 0 > /proc/sys/user/max_user_namespaces")


def test_doctor_passes_every_step_here(deltabox):
    plain, as_json = deltabox("doctor"), deltabox("doctor", "--json")
    assert (plain.returncode, as_json.returncode) == (0, 0), plain.stdout + plain.stderr
    assert plain.stdout.endswith("DeltaBox works here.\n")
    steps = [{"name": name, "ok": True, "error": None} for name in TITLES]
    report = json.loads(as_json.stdout)
    features = report.pop("features")
    assert report == {"ok": True, "steps": steps, "remedies": []}
    assert list(features) == ["files", "users", "limits"] and all(text in plain.stdout for text in features.values())


def test_a_kernel_with_an_old_number_is_judged_by_what_it_does(deltabox):
    old_number = ["setarch", "--uname-2.6"]
    assert subprocess.check_output([*old_number, "uname", "-r"]).startswith(b"2.6.")
    assert deltabox("doctor", before=old_number).stdout.endswith("DeltaBox works here.\n")


WITHOUT_CALL = """
import ctypes, os, struct, sys
number, errno = map(int, sys.argv[1:3])
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | errno), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, no_new_privs, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
assert prctl(no_new_privs, 1, 0, 0, 0) == prctl(set_seccomp, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""


@pytest.mark.parametrize(
    ("call", "answer", "named"), [(442, errno.ENOSYS, "mount_setattr"), (55, errno.ENOPROTOOPT, "SO_BUF_LOCK")]
)
def test_a_kernel_that_lacks_a_feature_is_refused_by_its_name(deltabox, call, answer, named):
    lacking = [sys.executable, "-c", WITHOUT_CALL, str(call), str(answer)]
    last = json.loads(deltabox("doctor", "--json", before=lacking).stdout)["steps"][-1]
    assert last["name"] == "kernel" and named in last["error"]
    assert named in deltabox("pull", "./absent", before=lacking).stderr


@pytest.mark.parametrize(
    ("before", "step"),
    [
        (NO_USER_NAMESPACES, "user-namespace"),
        (in_own_namespaces("echo 0 > /proc/sys/user/max_net_namespaces"), "namespaces"),
        (in_own_namespaces("echo 0 > /proc/sys/user/max_time_namespaces"), "time-namespace"),
        (in_own_namespaces("mount --bind /dev/null /proc/uptime"), "proc"),
    ],
    ids=["no user namespaces", "no network namespaces", "no time namespaces", "masked proc"],
)
def test_doctor_stops_at_a_real_failure(deltabox, before, step):
    done = deltabox("doctor", "--json", before=before)
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"]) == (1, False)
    assert [entry["name"] for entry in report["steps"] if not entry["ok"]] == [report["steps"][-1]["name"]] == [step]
    assert report["remedies"] and all(remedy["action"] and remedy["cost"] for remedy in report["remedies"])


def test_doctor_prints_the_remedy_and_its_cost(deltabox):
    printed = deltabox("doctor", before=NO_USER_NAMESPACES).stdout
    assert re.search(r"(?s)FAILED +a user namespace.*sysctl user.max_user_namespaces=.*Security cost: every", printed)


def test_doctor_finds_a_store_that_cannot_hold_an_overlay(deltabox, tmp_path):
    for name in ("lower", "upper", "work", "merged"):
        (tmp_path / name).mkdir()
    mount = f"(cd {tmp_path} && mount -t overlay -o userxattr,lowerdir=lower,upperdir=upper,workdir=work none merged)"
    printed = deltabox("doctor", before=in_own_namespaces(mount), store=tmp_path / "merged").stdout
    assert re.search(r"(?s)FAILED +an overlay mount.*DELTABOX_HOME", printed)


@pytest.mark.parametrize(
    ("step", "host", "advice"),
    [
        ("namespaces", Host(apparmor_restricts=True), "userns,"),
        ("user-namespace", Host(container="docker"), "seccomp=unconfined"),
        ("proc", Host(container="kubernetes"), "procMount: Unmasked"),
        ("user-namespace", Host(no_unprivileged_clone=True), "unprivileged_userns_clone=1"),
        ("ptrace", Host(no_ptrace=True), "ptrace_scope"),
    ],
)
def test_the_remedy_fits_the_host(step, host, advice):
    assert advice in remedies_for(step, host)[0].action


def test_demo_finds_both_bugs(deltabox):
    done = deltabox("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "At the start, 2 of 4" in done.stdout and "The winner passes 4 of 4" in done.stdout
    assert re.findall(r"^  \+ +(.*)", done.stdout, re.M) == [
        "if held(item) < wanted:",
        "store(item, held(item) - wanted)",
    ]
    for measure in ("checkpoint", "fork", "roll back"):
        assert re.search(rf"^  {measure}.* \d+\.\d\d ms", done.stdout, re.M)


def test_demo_on_an_unfit_host_points_to_the_doctor(deltabox):
    done = deltabox("demo", before=NO_USER_NAMESPACES)
    assert done.returncode == 1 and "deltabox doctor" in done.stderr and "Traceback" not in done.stderr
