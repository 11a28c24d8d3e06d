"""Getting images into a store, listing and removing them. The Go tests cover layers and damaged sources in depth."""

import base64
import contextlib
import datetime
import fcntl
import io
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import deltabox
import images
import web
from deltabox._images import resolve
from images import Built, Entry
from skips import by_design
from support import descendants, in_own_namespaces, live_processes, wait_until

BASE = {"etc/": "", "etc/motd": "old", "etc/gone": "x", "usr/lib/": "", "lib": Entry(symlink="usr/lib")}
TOP = {"etc/motd": "new", "etc/.wh.gone": "", "lib/added": "through a link"}
APP = Built(BASE, TOP, env={"A": "1"}, workdir="/app", user="app")
OTHER = Built({"etc/motd": "other"})


@pytest.fixture(scope="module")
def registry():
    with images.registry() as running:
        yield running


@pytest.fixture(scope="module")
def private_registry():
    with images.registry("me:secret") as running:
        yield running


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Also keeps the tests from the user's own credentials."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path / "config.json"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/motd").write_text("one")
    return tmp_path / "root"


def directory_of(store, id):
    (found,) = store.path.glob(f"deltabox-images/unpacked/{id}-*")
    return found


def staged(store_path):
    return list(store_path.glob("deltabox-images/staging/*"))


def motd(store, id):
    with deltabox.Sandbox(image=id, store=store) as box:
        return box.files.read("/etc/motd")


def test_from_a_registry(registry, own_store):
    reference, progress = registry.push("app:1", APP), []
    image = deltabox.pull(reference, store=own_store, on_progress=lambda *counts: progress.append(counts))
    assert (image.id, image.source, image.names) == (APP.id, reference, (reference,))
    assert (image.env, image.working_dir, image.user) == (("A=1",), "/app", "app")
    assert image.bytes > 0
    assert abs(datetime.datetime.now(datetime.timezone.utc) - image.created).total_seconds() < 60
    total = sum(map(len, APP.blobs()[1:]))
    assert (progress[0], progress[-1]) == ((0, total), (total, total))
    with deltabox.Sandbox(image=image, user="root", store=own_store) as box:
        assert (box.files.read("/etc/motd"), box.files.exists("/etc/gone")) == ("new", False)
        assert box.files.read("/usr/lib/added") == "through a link"
    assert own_store.images() == [image]
    assert (own_store.path / "deltabox-images").stat().st_mode & 0o777 == 0o700


def test_every_form_is_one_image_and_is_unpacked_once(registry, own_store, tmp_path):
    forms = [
        APP.docker_archive(tmp_path / "saved.tar"),
        APP.docker_archive(tmp_path / "saved.tar.gz"),
        APP.oci_archive(tmp_path / "oci.tar"),
        APP.oci_archive(tmp_path / "oci.tgz"),
        APP.oci_layout(tmp_path / "layout"),
        registry.push("app:both", Built(BASE, architecture="arm64"), APP),
        f"{registry.host}/app@{images.digest(APP.manifest())}",
    ]
    unpackers = set()

    def pull(form):
        return deltabox.pull(form, store=own_store, on_progress=lambda *_: unpackers.add(form)).id

    with ThreadPoolExecutor(len(forms)) as pool:
        assert set(pool.map(pull, forms)) == {APP.id}
    assert len(unpackers) == 1
    assert [image.names for image in own_store.images()] == [tuple(sorted(map(str, forms)))]
    assert not staged(own_store.path)


def test_a_known_tag_needs_no_registry_until_it_is_pulled(own_store):
    with images.registry() as brief:
        reference = brief.push("app:latest", APP)
        assert resolve(reference, own_store) == APP.id
        brief.push("app:latest", OTHER)
        assert resolve(reference, own_store) == APP.id
        assert deltabox.pull(reference, store=own_store).id == OTHER.id
    assert resolve(reference.removesuffix(":latest"), own_store) == OTHER.id
    assert [(image.id, image.names) for image in own_store.images()] == [(APP.id, ()), (OTHER.id, (reference,))]
    with pytest.raises(ConnectionRefusedError, match=f"cannot get it from {brief.host}"):
        deltabox.pull(reference, store=own_store)


def test_credentials(private_registry, docker_config, own_store, other_store, tmp_path, monkeypatch):
    reference = private_registry.push("app:1", APP)

    def log_in(credentials):
        entry = {"auth": base64.b64encode(credentials).decode()}
        docker_config.write_text(json.dumps({"auths": {private_registry.host: entry}}))

    with pytest.raises(PermissionError, match="needs credentials"):
        deltabox.pull(reference, store=own_store)
    log_in(b"me:wrong")
    with pytest.raises(PermissionError, match="with your credentials"):
        deltabox.pull(reference, store=own_store)
    log_in(b"me:secret")
    assert deltabox.pull(reference, store=own_store).id == APP.id

    docker_config.write_text(json.dumps({"credHelpers": {private_registry.host: "test"}}))
    with pytest.raises(ValueError, match="docker-credential-test"):
        deltabox.pull(reference, store=other_store)
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "secret"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert deltabox.pull(reference, store=other_store).id == APP.id


def test_a_directory_is_never_served_stale(root, own_store, tmp_path):
    first = resolve(root, own_store)
    names = own_store.path / "deltabox-images/names"
    wait_until(lambda: resolve(root, own_store) == first and "fingerprint" in next(names.iterdir()).read_text())
    before = (root / "etc/motd").stat()
    (root / "etc/motd").write_text("two")
    os.utime(root / "etc/motd", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = resolve(root, own_store)
    assert (motd(own_store, first), motd(own_store, second)) == ("one", "two")
    subprocess.run(["tar", "-czf", tmp_path / "root.tgz", "--owner=0", "--group=0", "-C", root, "."], check=True)
    assert resolve(tmp_path / "root.tgz", own_store) == second


def test_ways_to_name_an_image(root, own_store, other_store, monkeypatch):
    image = deltabox.pull(root, store=own_store.path)
    monkeypatch.chdir(root.parent)
    for name in (image, image.id, image.id[:12], f"sha256:{image.id}", "./root", root.relative_to(root.parent)):
        assert resolve(name, own_store) == image.id
    with pytest.raises(FileNotFoundError, match="the store has no such image"):
        resolve(image, other_store)
    for name, error in [(None, TypeError), (b"root", TypeError), ("", ValueError), ("./a\0b", ValueError)]:
        with pytest.raises(error, match="image must"):
            deltabox.pull(name, store=own_store)


def test_each_failure_has_its_class_and_leaves_nothing(registry, own_store, tmp_path):
    cut = APP.docker_archive(tmp_path / "cut.tar")
    os.truncate(cut, 3000)
    liar = Built(BASE)
    liar.layers = OTHER.layers
    for source, error, message in [
        (tmp_path / "absent", FileNotFoundError, "no such file"),
        (f"{registry.host}/absent:1", FileNotFoundError, "does not have it"),
        ("Not A Reference", ValueError, "no such file, and it is not a reference"),
        (registry.push("arm:1", Built(BASE, architecture="arm64")), deltabox.HostUnsupported, "linux/arm64"),
        (registry.push("liar:1", liar), ValueError, "layer 1 of 1: bad digest"),
        (registry.push("hostile:1", Built(BASE, {"../out": "x"})), ValueError, "layer 2 of 2: .* out of the root"),
        (cut, ValueError, "cut short"),
    ]:
        with pytest.raises(error, match=message):
            deltabox.pull(source, store=own_store)
    assert (own_store.images(), list(own_store.path.glob("deltabox-images/*/*"))) == ([], [])


@pytest.mark.skipif(os.geteuid() == 0, reason=by_design("root can read every file"))
def test_an_unreadable_file_is_named(root, own_store):
    (root / "etc/motd").chmod(0)
    with pytest.raises(PermissionError, match="root/etc/motd"):
        deltabox.pull(root, store=own_store)


def test_a_full_disk(run_host, tmp_path):
    large = Built({"etc/large": random.randbytes(5 << 20)}).docker_archive(tmp_path / "large.tar")
    (small := tmp_path / "small").mkdir()
    source = f"""
        store = deltabox.Store("{small}/store")
        try:
            deltabox.pull("{large}", store=store)
        except deltabox.LimitExceeded as error:
            print(error)
        print(deltabox.pull("{APP.docker_archive(tmp_path / "app.tar")}", store=store).id)
    """
    complaint, id = run_host(source, before=in_own_namespaces(f"mount -t tmpfs -o size=4m none {small}")).splitlines()
    assert "the store's disk is full" in complaint
    assert id == APP.id


def test_removing(root, own_store):
    image = deltabox.pull(root, store=own_store)
    held = os.open(directory_of(own_store, image.id), os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)
    with pytest.raises(deltabox.Conflict, match="a running program"):
        own_store.remove_image(image)
    assert resolve(image, own_store) == image.id
    os.close(held)
    shutil.rmtree(root)
    assert own_store.remove_image(root) == image
    assert list(own_store.path.glob("deltabox-images/*/*")) == []
    for name in (root, image):
        with pytest.raises(FileNotFoundError, match="no such image"):
            own_store.remove_image(name)


def test_a_damaged_record_is_mended_and_a_later_format_is_refused(root, own_store):
    image = deltabox.pull(root, store=own_store)
    (directory_of(own_store, image.id) / "image.json").write_text("{")
    assert [(found.id, found.source) for found in own_store.images()] == [(image.id, "")]
    assert resolve(root, own_store) == image.id
    assert own_store.images()[0].source == str(root)
    (own_store.path / "deltabox-images/format").write_text("deltabox images 3\n")
    with pytest.raises(deltabox.HostUnsupported, match="format 3"):
        own_store.images()


@pytest.fixture
def stalled(registry):
    """A reference to APP, through a relay that withholds its last layer."""
    registry.push("app:1", APP)
    withheld = b"GET /v2/app/blobs/" + images.digest(APP.blobs()[-1]).encode()
    host, port = registry.host.split(":")

    def forward(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not data.startswith(withheld):
                    target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                client = connections.enter_context(listener.accept()[0])
                server = connections.enter_context(socket.create_connection((host, int(port))))
                pool.submit(forward, client, server)
                pool.submit(forward, server, client)

    connections = contextlib.ExitStack()
    with connections, socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(16) as pool:
        pool.submit(accept)
        yield f"127.0.0.1:{listener.getsockname()[1]}/app:1"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("ending", ["Ctrl-C", "the host is killed", "all are killed"])
def test_a_pull_that_is_ended_leaves_nothing(ending, stalled, start_host):
    host = start_host(f"""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            deltabox.pull("{stalled}")
        except KeyboardInterrupt:
            print(deltabox.Store().images())
    """)
    wait_until(lambda: list(host.store.glob("deltabox-images/layers/*/etc/motd")))
    started = descendants(host.process.pid)
    if ending == "all are killed":
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid, _ in started:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
    if ending == "Ctrl-C":
        host.process.send_signal(signal.SIGINT)
        assert host.finish() == "[]\n"
    else:
        host.process.kill()
    wait_until(lambda: not started & set(live_processes()))
    assert bool(staged(host.store)) == (ending == "all are killed")
    with deltabox.Store(host.store) as store:
        assert (store.images(), list(host.store.glob("deltabox-images/*/*"))) == ([], [])


def test_a_pull_that_waits_for_a_busy_registry_can_be_ended(start_host):
    class Busy(web.Handler):
        def do_GET(self):
            self.send_response(429)
            self.send_header("Retry-After", "240")
            self.end_headers()
            self.server.requests.append(self.path)

    with web.serving() as server:
        server.RequestHandlerClass = Busy
        host = start_host(f"""
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                deltabox.pull("{server.address}/app:1")
            except KeyboardInterrupt:
                print("ended")
        """)
        assert "trying again in 4m0s" in host.process.stderr.readline()
        host.process.send_signal(signal.SIGINT)
        assert (host.finish(), server.requests) == ("ended\n", ["/v2/"])


def test_progress_shows_only_on_a_terminal_and_only_for_real_work(root, own_store, other_store, monkeypatch):
    monkeypatch.setattr(sys, "stderr", shown := io.StringIO())
    resolve(root, own_store)
    shown.isatty = lambda: True
    resolve(root, own_store)
    assert shown.getvalue() == ""
    resolve(root, other_store)
    *_, last, blank, rest = shown.getvalue().split("\r")
    assert last.startswith("Unpacking the image: 100% of ")
    assert (blank, rest) == (" " * len(last), "")


def test_the_command_line(registry, tmp_path):
    def cli(*arguments, status=0):
        command = [sys.executable, "-m", "deltabox", *arguments, "--store", tmp_path / "store"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, bool(done.stderr)) == (status, status != 0), done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    reference = registry.push("moving:1", APP)
    assert cli("pull", reference).startswith(f"Pulled {APP.id[:12]} {reference} (")
    registry.push("moving:1", OTHER)
    pulled = cli("pull", reference, "--json")
    assert (pulled["id"], pulled["names"]) == (OTHER.id, [reference])
    heading, old, new, summary = cli("images").splitlines()
    assert heading.split() == ["ID", "CREATED", "SIZE", "SOURCE"]
    assert old.startswith(APP.id[:12]) and old.endswith(f"(formerly {reference})")
    assert new.startswith(OTHER.id[:12]) and new.endswith(f"  {reference}")
    assert summary.startswith("2 images, ")
    assert cli("rmi", APP.id[:12]).startswith(f"Removed {APP.id[:12]}")
    assert cli("rmi", APP.id, "--json", status=1)["error"]["code"] == "os_error"
    assert cli("images", "--json")["images"] == [pulled]
