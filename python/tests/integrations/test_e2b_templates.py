"""E2B's Template API, through its own SDK."""

import concurrent.futures
import hashlib
import http.server
import os
import shutil
import subprocess
import sys
import threading
import uuid

import pytest

from images import Built, Entry, layer, registry, small_root
from serving import serve
from support import PATIENCE, wait_until

e2b = pytest.importorskip("e2b")
Sandbox, Template = e2b.Sandbox, e2b.Template
TOOLS = "sh", "cat", "chown", "grep", "head", "id", "mkdir", "sleep", "tail", "tar"


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    monkeypatch.setattr(Template, "_logs_refresh_frequency", 0.01)


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture(scope="module")
def slim():
    """An image with no bash, whose profile replaces the PATH as Debian's does."""
    files = {
        "bin": Entry(symlink="usr/bin"),
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh",
        "etc/profile": 'PATH=/usr/bin\nfor one in /etc/profile.d/*.sh; do . "$one"; done\n',
        "opt/bin/greet": '#!/bin/sh\necho "$GREETING"\n',
        "root/": "",
    }
    env = {"PATH": "/opt/bin:/usr/bin", "GREETING": "hello"}
    return Built(small_root(*(f"/usr/bin/{tool}" for tool in TOOLS)), files, env=env, user="node", workdir="/opt")


@pytest.fixture(scope="module")
def archive(slim, tmp_path_factory):
    """A server starts at once on this, which has no Python."""
    return slim.docker_archive(tmp_path_factory.mktemp("image") / "slim.tar")


def base(context=None):
    return Template(file_context_path=context).from_base_image()


def marked(text):
    return base().run_cmd(f"echo {text} > mark")


def said(template, command="cat mark"):
    with Sandbox.create(template) as box:
        return box.commands.run(command).stdout.strip()


def logged(template, name, **options):
    lines = []
    Template.build(template, name, on_build_logs=lambda entry: lines.append(entry.message), **options)
    return lines


def tags(name):
    return {tag.tag: tag.build_id for tag in Template.get_tags(name)}


def outcome(build):
    wait_until(lambda: Template.get_build_status(build).status.value != "building")
    return Template.get_build_status(build)


def stored(server):
    return len(list((server.store / "deltabox-server/templates").iterdir()))


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def test_steps_set_what_a_sandbox_gets(served, name):
    template = (
        base()
        .set_envs({"ONE": "1", "TEXT": 'it\'s "$(id)" `id` \\n $$ $5'})
        .set_envs({"PATH": "/opt/$ONE/bin:$PATH", "TWO": "${ONE:+2}${NONE:-${ONE}}"})
        .run_cmd("id -un > /first; pwd >> /first", user="root")
        .set_user("builder")
        .set_workdir("/srv/$ONE")
        .set_workdir("app")
        .run_cmd("echo $TWO > mark")
    )
    built = Template.build(template, name, memory_mb=512, cpu_count=1)
    shown = said(name, 'cat /first mark; id -un; pwd; stat -c %U ..; echo "$TEXT" ${PATH%%:*}').splitlines()
    assert shown == [
        "root",
        "/root",
        "21",
        "builder",
        "/srv/1/app",
        "builder",
        'it\'s "$(id)" `id` \\n $$ $5 /opt/1/bin',
    ]
    with Sandbox.create(built.template_id) as box:
        assert (box.get_info().memory_mb, box.get_info().cpu_count) == (512, 1)


def test_the_user_has_the_hosts_python(served):
    script = "import os, sysconfig as s; print(os.__file__, os.access(s.get_path('purelib'), os.W_OK))"
    library, can_install = said("base", f'python3 -c "{script}"').split()
    assert os.path.samefile(library, os.__file__) and (can_install == "True" or sys.prefix == sys.base_prefix)


def test_copy_places_files_as_docker_does(served, name, tmp_path):
    write(tmp_path, {"a-1.jar": "a", "src/b": "b", "src/deep/c.py": "c", "src/é " + "x" * 150: "", "usr/lib/d": "d"})
    (tmp_path / "src/link").symlink_to("/etc/hostname")
    (tmp_path / "src/b").chmod(0o750)
    os.link(tmp_path / "src/b", tmp_path / "src/twin")
    os.utime(tmp_path / "src/b", (0, 1_000_000))
    (tmp_path / "large").write_bytes(large := os.urandom(9 << 20))
    template = (
        base(tmp_path)
        .run_cmd("mkdir -p out/there real && ln -s ../real out/lib && touch real/old")
        .copy("a-*.jar", "out/app.jar")
        .copy("a-1.jar", "out/there")
        .copy("a-1.jar", "out/new/", user="root", mode=0o600, gzip=False)
        .copy("src", "out/tree")
        .copy("src/*", "out/flat")
        .copy("**/*.py", "out/found")
        .copy("usr", "out")
        .copy("large", "/large")
    )
    Template.build(template, name)
    with Sandbox.create(name) as box:

        def words(command):
            return box.commands.run(command, cwd="/home/user/out").stdout.split()

        files = "app.jar there/a-1.jar tree/b tree/deep/c.py tree/é* flat/b flat/c.py found/src/deep/c.py ../real/d"
        assert words(f"cat {files}") == ["aabcbccd"]
        assert words("stat -c %U:%a new/a-1.jar; stat -c %U:%a:%Y:%h tree/b") == ["root:600", "user:750:1000000:2"]
        assert words("readlink tree/link lib; ls lib/") == ["/etc/hostname", "../real", "d", "old"]
        assert words("sha256sum /large")[0] == hashlib.sha256(large).hexdigest()


def test_a_dockerfile_builds(served, name, tmp_path):
    write(tmp_path, {"app/data": "copied"})
    lines = (
        "FROM e2bdev/base",
        "ARG WHERE=/srv",
        "WORKDIR $WHERE",
        "COPY . .",
        "RUN cat app/data > mark && id -un >> mark",
    )
    Template.build(Template(file_context_path=tmp_path).from_dockerfile("\n".join(lines)), name)
    assert said(name, "cat mark; pwd; id -un").split() == ["copiedroot", "/srv", "user"]


def test_the_started_server_runs_in_every_sandbox(served, name):
    listen = "echo $$ >> starts; exec python3 -m http.server 8123 --bind 127.0.0.1"
    Template.build(base().run_cmd("sleep 1000 &").set_start_cmd(listen, e2b.wait_for_port(8123)), name)
    fetch = "exec 3<>/dev/tcp/127.0.0.1/8123; printf 'GET /starts HTTP/1.0\\n\\n' >&3; tail -n 2 <&3 | wc -w"
    assert said(name, fetch + "; grep -lx sleep /proc/*/comm; true") == said(name, fetch) == "1"
    # One that is built on it starts the server again, after its own steps.
    Template.build(Template().from_template(name).run_cmd("! grep -s '[h]ttp.server' /proc/*/cmdline"), f"{name}:child")
    assert said(f"{name}:child", fetch) == "2"
    Template.build(base().set_start_cmd(listen, e2b.wait_for_url("http://localhost:8123/starts")), name)
    assert said(name, fetch) == "1"


def test_a_template_grows_from_a_snapshot(served, name):
    with Sandbox.create(envs={"KEPT": "kept"}) as box:
        box.files.write("mark", "first\n")
        snapshot = box.create_snapshot()
    Template.build(Template().from_template(snapshot.snapshot_id).run_cmd("echo $KEPT >> mark"), name)
    assert Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert said(name).split() == ["first", "kept"]


@pytest.mark.parametrize(
    ("broken", "step", "cause"),
    [
        (lambda: marked(1).run_cmd("echo the cause >&2; exit 3"), "2", "exit status 3\nthe cause"),
        (lambda: base().run_cmd("true", user="stranger"), "1", "invalid username: 'stranger'"),
        (lambda: base().set_start_cmd("echo the cause; exit 4", "sleep 100"), "finalize", "status 4\nthe cause"),
        (lambda: Template().from_template("missing"), "base", "was not found"),
        (lambda: Template().from_image("python:3"), "base", "`deltabox pull python:3`"),
        (lambda: Template().from_image("/usr"), "base", "not a reference"),
        (lambda: Template().from_image("../image.tar"), "base", "not a reference"),
    ],
)
def test_a_failure_names_its_step_and_leaves_nothing(served, name, broken, step, cause):
    status = outcome(Template.build_in_background(broken(), name))
    assert (status.status.value, status.reason.step) == ("error", step) and cause in status.reason.message
    assert not Template.exists(name) and Template.get_info(name).build_status.value == "error"


def test_credentials_are_refused_by_name(served, name):
    with pytest.raises(e2b.BuildException, match="credentials") as refusal:
        Template.build(Template().from_image("app:1", username="me", password="hunter2"), name)
    assert "hunter2" not in str(refusal.value) + (served.store / "deltabox-server/audit.jsonl").read_text()


def test_the_log_has_output_up_to_a_limit(served, name):
    lines = logged(base().run_cmd(f"printf '{name}\\r\\nlast'").run_cmd("head -c 3M /dev/zero | tr '\\0' x"), name)
    assert lines[lines.index(name) + 1] == "last" and sum("its limit" in line for line in lines) == 1
    assert 1 << 20 < sum(map(len, lines)) < 2 << 20


def test_steps_are_cached_until_they_are_skipped(served, name):
    def template(skip=lambda builder: builder):
        return skip(base().run_cmd(f"date +%N > mark # {name}")).run_cmd("date +%N >> mark")

    def marks(*arguments, **options):
        Template.build(template(*arguments), name, **options)
        return said(name).split()

    first = marks()
    assert marks() == first
    second = marks(lambda builder: builder.skip_cache())
    assert second[0] == first[0] and second[1] != first[1]
    third = marks(skip_cache=True)
    assert third[0] != first[0] and marks() == third


def test_tags_and_ids_lead_to_builds(served, name):
    old = Template.build(marked("old"), f"team/{name}:v1", tags=["Stable"])
    assert Template.exists(name) and Template.exists(f"{name}:v1") and not Template.exists(f"{name}:default")
    new = Template.build(marked("new"), name.upper())
    assert Template.assign_tags(name, ["stable", "v2"]).build_id == new.build_id
    Template.remove_tags(name, ["v1", "v2"])
    assert tags(name) == {"default": new.build_id, "stable": new.build_id}
    assert (said(f"team/{name}:stable"), said(f"{old.template_id}:{old.build_id}")) == ("new", "old")
    assert [build.tags for build in Template.list_builds(name).next_items()] == [["default", "stable"], []]
    assert Template.get_info(name).default_build.build_id == new.build_id
    assert [f"team/{name}"] in [template.names for template in Template.list().next_items()]
    for missing in (f"{name}:v1", f"other/{name}"):
        with pytest.raises(e2b.SandboxException, match="not found"):
            Sandbox.create(missing)
    with pytest.raises(e2b.BuildException, match="has taken that name"):
        Template.build(base(), f"other/{name}")
    with pytest.raises(e2b.TemplateException, match="operator's"):
        Template.delete("base")

    with Sandbox.create(name) as box:
        snapshot = box.create_snapshot(name=name)
        assert tags(name)["stable"] == new.build_id != tags(name)["default"]
        assert Sandbox.delete_snapshot(snapshot.snapshot_id) and tags(name) == {"stable": new.build_id}
        assert Template.delete(name) and not Template.delete(name)
        assert box.files.read("mark") == "new\n"


def test_a_create_gets_one_version_while_its_name_is_replaced(served, name):
    with Sandbox.create() as box, concurrent.futures.ThreadPoolExecutor(5) as pool:
        box.create_snapshot(name=name)
        before = stored(served)

        def replace():
            for _ in range(15):
                box.create_snapshot(name=name)
                Template.assign_tags(name, "seen")

        def roll_back():
            while not replacing[0].done():
                assert served.ask("POST", f"/sandboxes/{box.sandbox_id}/rollback", {"to": name})[0] == 204

        def create(reference):
            while not replacing[0].done():
                Sandbox.create(reference, idempotency_key=uuid.uuid4().hex).kill()

        Template.assign_tags(name, "seen")
        replacing = [pool.submit(replace), pool.submit(replace)]
        for work in [
            *replacing,
            pool.submit(roll_back),
            pool.submit(create, name),
            pool.submit(create, f"{name}:seen"),
        ]:
            work.result(PATIENCE)
    Template.assign_tags(name, "seen")
    wait_until(lambda: stored(served) <= before)
    assert len(Template.list_builds(name).next_items()) == 1


def test_builds_at_once_have_a_limit_and_end_with_their_template(served, name):
    builds = [Template.build_in_background(base().run_cmd("sleep 1000"), name) for _ in range(20)]
    with pytest.raises(e2b.RateLimitException, match="maximum number of concurrent"):
        Template.build(base(), name)
    assert Template.delete(name)
    assert all("deleted" in outcome(build).reason.message for build in builds)


def test_an_upload_needs_its_address_and_stays_in_the_sandbox(served, name, tmp_path):
    def copy(entries):
        build = served.ask("POST", "/v3/templates", {"name": name})[1]
        steps = [{"type": "COPY", "args": [".", "/in"], "filesHash": 64 * "a", "force": True}]
        assert served.ask("PUT", path, layer(entries), {})[0] == 200
        route = f"/v2/templates/{name}/builds/{build['buildID']}"
        assert served.ask("POST", route, {"fromTemplate": "base", "steps": steps})[0] == 202
        return outcome(e2b.BuildInfo(build["templateID"], build["buildID"], name, name))

    path = served.ask("GET", f"/templates/{name}/files/{64 * 'a'}")[1]["url"].removeprefix(served.url)
    for forged in (path.partition("?")[0], path.replace(64 * "a", 64 * "b"), path.replace("until=", "until=1")):
        assert served.ask("PUT", forged, b"", {})[0] == 401
    assert served.ask("PUT", path, b"", {"Content-Length": str(5 << 30)})[0] == 413
    assert "leads out" in copy({"../outside": "x"}).reason.message
    copy({"link": Entry(symlink=str(tmp_path)), "link/outside": "x"})
    assert not list(tmp_path.iterdir())


def test_the_operator_decides_which_images_there_are(slim, archive, tmp_path, monkeypatch):
    class Redirector(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/v2/" else 307)
            self.send_header("Location", f"http://{allowed.host.replace('127.0.0.1', 'localhost')}{self.path}")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    store = tmp_path / "store"
    shutil.copy(archive, tmp_path / "relative")
    write(tmp_path, {"app/Dockerfile": f"FROM {archive}\nENV GREETING=built\n"})
    deltabox_command("build", "-t", "app:1", "--store", store, tmp_path / "app")
    with registry() as allowed, http.server.ThreadingHTTPServer(("127.0.0.1", 0), Redirector) as redirector:
        threading.Thread(target=redirector.serve_forever, args=(0.01,), daemon=True).start()
        reference, detour = allowed.push("slim:1", slim), f"127.0.0.1:{redirector.server_port}"
        options = "--image", "app:1", "--template", f"own={archive}"
        monkeypatch.chdir(tmp_path)
        with serve(store, *options, "--allow", detour) as server, server.chosen():
            assert said("own", "greet; id -un; pwd").split() == ["hello", "user", "/home/user"]
            assert said("app:1", "greet") == "built" and Template.exists("app:1")
            os.utime(store / "deltabox-images/names", (0, 0))  # so that the server trusts what it has found
            assert not Template.exists("app:2")
            deltabox_command("build", "-t", "app:2", "--store", store, tmp_path / "app")
            assert Template.exists("app:2")
            for missing in (str(archive), "relative", slim.id, reference):
                with pytest.raises(e2b.SandboxException, match="not found"):
                    Sandbox.create(missing)
            for image, cause in (
                ("relative", "may not reach"),
                (reference, f"--allow {allowed.host}"),
                (f"{detour}/slim:1", "not in this sandbox's network"),
            ):
                with pytest.raises(e2b.BuildException, match=cause):
                    Template.build(Template().from_image(image), "pulled")
        with serve(store, *options, "--allow", allowed.host) as server, server.chosen():
            template = Template(file_context_path=tmp_path).from_image(reference).copy("app", "app")
            Template.build(template.run_cmd("greet > mark"), "pulled")
            assert said("pulled", "cat mark; tail -n 1 app/Dockerfile") == "hello\nENV GREETING=built"
        redirector.shutdown()


def deltabox_command(*arguments, check=True):
    command = [sys.executable, "-m", "deltabox", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=check)


def test_a_bad_template_stops_the_server(tmp_path):
    ended = deltabox_command("serve", "--port", "0", "--store", tmp_path, "--template", "a=./missing", check=False)
    assert ended.returncode == 1 and "the template a" in ended.stderr and not ended.stdout


def test_built_templates_outlive_a_crash_and_unfinished_ones_do_not(archive, tmp_path):
    write(tmp_path, {"context/mark": "copied"})
    unfinished = base(tmp_path / "context").copy("mark", "mark").run_cmd("sleep 1000")
    with serve(tmp_path / "store", "--image", archive) as server, server.chosen():
        old = Template.build(marked("old"), "app", tags=["default", "v1", "gone"])
        new = Template.build(marked("new").set_start_cmd("sleep 1000", e2b.wait_for_process("sleep")), "app:gone")
        Template.assign_tags("app:gone", "default")
        Template.remove_tags("app", "gone")
        Template.build_in_background(unfinished, "app")
        server.process.kill()
        server.process.wait()
    with serve(tmp_path / "store", "--image", archive) as server, server.chosen():
        assert tags("app") == {"default": new.build_id, "v1": old.build_id} and stored(server) == 2
        assert Template.get_build_status(new).status.value == "ready"
        assert not list((server.store / "deltabox-server/uploads").iterdir())
        with Sandbox.create("app") as box:
            assert Template.delete("app") and not stored(server)
            assert box.commands.run("cat mark; grep -hx sleep /proc/*/comm").stdout.split() == ["new", "sleep"]
        Template.build_in_background(unfinished, "app")
    assert not stored(server) and not (server.store / "deltabox-server/uploads").exists()
