"""Images from Dockerfiles, on a root with a few of the host's programs. test_dockerfiles.py builds whole tasks."""

import asyncio
import bz2
import concurrent.futures
import gzip
import hashlib
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import textwrap

import pytest

import deltabox
from images import Built, Entry, layer, small_root
from support import PATIENCE, descendants, live_processes, output, wait_until

PROGRAMS = ["bash", "cat", "chmod", "env", "find", "ln", "ls", "mkdir", "mkfifo", "mv", "rm", "sleep", "stat"]
LIST = r"find {} -mindepth 1 \( -type l -printf '%P->%l\n' -o -type d -printf '%P/\n' -o -printf '%P\n' \)"
RANDOM = "cat /proc/sys/kernel/random/uuid"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    files = small_root(*(f"/usr/bin/{name}" for name in PROGRAMS)) | {
        "bin/sh": Entry(symlink="/usr/bin/bash"),
        "bin/bash": Entry(symlink="/usr/bin/bash"),
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nagent:x:1234:4321::/home/agent:/bin/sh\n",
        "etc/group": "root:x:0:\nstaff:x:50:agent\nagent:x:4321:\n",
        "etc/hosts": "the base's own\n",
        "tmp/": Entry(mode=0o1777),
    }
    path = tmp_path_factory.mktemp("root") / "root.tar"
    path.write_bytes(layer(files))
    return path


@pytest.fixture(scope="module")
def building_store(tmp_path_factory):
    with deltabox.Store(tmp_path_factory.mktemp("building-store")) as store:
        yield store


@pytest.fixture
def context(tmp_path):
    (tmp_path / "context").mkdir()
    return tmp_path / "context"


def write(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(os.fsencode(data))
        (directory / name).chmod(0o644)


class Builder:
    """Builds a Dockerfile in which BASE is the root. `notes` and `printed` are of the last build."""

    def __init__(self, context, root, store):
        self.context, self.root, self.store = context, root, store

    def write(self, text, files=None):
        dockerfile = textwrap.dedent(text).lstrip("\n").replace("BASE", str(self.root))
        write(self.context, {"Dockerfile": dockerfile, **(files or {})})

    def __call__(self, text, files=None, **options):
        self.write(text, files)
        pieces = []
        try:
            return deltabox.build(self.context, **{"store": self.store, "on_output": pieces.append} | options)
        finally:
            self.notes = "".join(piece for piece in pieces if piece.stream == "stderr")
            self.printed = "".join(piece for piece in pieces if piece.stream == "stdout")


@pytest.fixture
def build(context, root, building_store):
    return Builder(context, root, building_store)


@pytest.fixture
def box_on(new_box, building_store):
    return lambda image, **options: new_box(**{"image": image, "store": building_store} | options)


def listing(box, directory):
    return sorted(output(box, LIST.format(directory)).split())


def held(store, name):
    return list((store.path / "deltabox-images" / name).glob("*"))


def test_variables_follow_dockers_scopes(build, box_on):
    image = build(
        r"""
        ARG ROOT=BASE
        ARG OUTER=outer HIDDEN=hidden
        FROM --platform=$TARGETPLATFORM ${ROOT} AS First
        ARG OUTER
        ARG GIVEN=default UNSET TARGETARCH
        ENV A=1 B="two words" C=${GIVEN}-${UNSET:-fallback}
        ENV A=2 OLD=$A QUOTED='$A' ESCAPED=\$A SHORT="${B%% *}"
        ENV LEGACY with   spaces
        FROM first
        ENV PATH=/opt/bin:$PATH
        RUN env > /seen
        """,
        args={"GIVEN": "given", "TYPO": "1"},
    )
    kept = {"A=2", "B=two words", "C=given-fallback", "OLD=1", "QUOTED=$A", "ESCAPED=$A", "SHORT=two"}
    kept |= {"LEGACY=with   spaces", "PATH=/opt/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
    seen = {line for line in box_on(image).files.read("/seen").splitlines() if not line.startswith(("_=", "SHLVL="))}
    assert set(image.env) == kept
    assert seen == kept | {"OUTER=outer", "GIVEN=given", "TARGETARCH=amd64", "HOME=/root", "PWD=/"}
    assert "no ARG declares TYPO\n" in build.notes


def test_run_has_its_forms_directory_and_shell(build):
    image = build(
        """
        FROM BASE
        WORKDIR /one
        WORKDIR two/../three
        RUN echo $PWD \\
            # a comment inside
            continued >&2
        RUN ["find", "/one", "-name", "t*", "-printf", "%p $HOME\\n"]
        SHELL ["/bin/bash", "-o", "pipefail", "-c"]
        RUN false | true || echo failed
        RUN <<END
        X=script
        echo $X
        END
        RUN cat << 'A' && cat <<-B
        $HOME
        A
        \t$HOME
        \tB
        RUN <<END
        #!/usr/bin/cat
        END
        RUN mkdir /workspace && ls /run 2>&- || echo nothing was left
        """
    )
    expected = ["/one/three continued", "/one/three $HOME", "failed", "script", "$HOME", "/root", "#!/usr/bin/cat"]
    assert build.printed.splitlines() == [*expected, "nothing was left"]
    assert image.working_dir == "/one/three"


def test_a_layer_has_all_that_a_command_changed(build, box_on):
    box = box_on(
        build(
            """
            FROM BASE
            RUN mkdir -p /a/gone/deep /a/emptied/old /a/moved/inner /a/kind && echo 1 > /a/file && ln /a/file /a/link \\
                && : > /a/removed && mkfifo /a/fifo && ln -s nowhere /a/dangling \\
                && : > /a/program && chmod 6751 /a/program
            RUN rm -r /a/gone /a/emptied /a/removed /a/kind && mkdir -p /a/emptied/new && mv /a/moved /a/renamed \\
                && echo 2 >> /a/file && ln -s renamed /a/kind
            RUN (while :; do echo more >> /log; done) & (sleep 1000 &) ; until [ -s /log ]; do :; done
            """
        )
    )
    assert listing(box, "/a") == [
        *("dangling->nowhere", "emptied/", "emptied/new/", "fifo", "file", "kind->renamed", "link", "program"),
        *("renamed/", "renamed/inner/"),
    ]
    assert output(box, "cat /a/link; stat -c '%h %a %F' /a/link /a/program /a/fifo") == (
        "1\n2\n2 644 regular file\n1 6751 regular empty file\n1 644 fifo\n"
    )
    assert set(box.files.read("/log").splitlines()) == {"more"}


def test_nothing_of_the_sandboxs_is_in_the_image(build, server, tmp_path):
    text = "FROM BASE\nRUN echo 1 >> /etc/hosts && echo 1 > /etc/resolv.conf && : > /dev/shm/x && : > /made"
    image = build(text, network=[server.address])
    build.store.save_image(image, tmp_path / "image.tar")
    with tarfile.open(tmp_path / "image.tar") as saved:
        top = json.load(saved.extractfile("manifest.json"))[0]["Layers"][-1]
        with tarfile.open(fileobj=saved.extractfile(top)) as changes:
            assert changes.getnames() == ["etc", "made"]
    assert [entry.partition("=")[0] for entry in image.env] == ["PATH"]


def test_copy_places_files_as_docker_does(build, box_on, context):
    files = {"a.txt": "a", "b.txt": "b", "dir/x": "x", "dir/sub/y": "y", "more/sub/z": "z", "with space": ""}
    write(context, files | {"odd[1]": "", os.fsdecode(b"bytes/\xff"): ""})
    (context / "dir/link").symlink_to("../a.txt")
    (context / "alias").symlink_to("/dir/x")
    (context / "dir/twin").hardlink_to(context / "dir/x")
    os.utime(context / "a.txt", (1, 1_600_000_000))
    box = box_on(
        build(
            """
            FROM BASE
            ENV NAME=world
            WORKDIR /o
            RUN mkdir real exists && ln -s /o/real via
            COPY a.txt renamed
            COPY a.txt exists
            COPY *.txt nothing* alias wild/
            COPY dir more merged
            COPY ["with space", "odd[[]1]", "/o/via/"]
            COPY --parents dir/sub/y more/./sub/* parents/
            COPY --exclude=sub --exclude=t* ../../dir excluded
            COPY --chmod=750 a.txt .
            COPY --chmod=u+x,go= b.txt .
            COPY bytes /bytes
            COPY <<one <<'two' documents/
            "$NAME"
            one
            $NAME
            two
            """
        )
    )
    expected = """
        a.txt b.txt renamed exists/ exists/a.txt wild/ wild/a.txt wild/b.txt wild/alias via->/o/real
        merged/ merged/x merged/twin merged/link->../a.txt merged/sub/ merged/sub/y merged/sub/z
        real/ real/with space real/odd[1] excluded/ excluded/x excluded/link->../a.txt documents/ documents/one
        documents/two parents/ parents/dir/ parents/dir/sub/ parents/dir/sub/y parents/sub/ parents/sub/z"""
    assert listing(box, "/o") == sorted(expected.split())
    assert output(box, "cat wild/alias documents/*") == 'x"world"\n$NAME\n'
    assert output(box, "stat -c '%a %h' a.txt b.txt merged/twin; stat -c '%Y %u:%g' renamed") == (
        "750 1\n700 1\n644 2\n1600000000 0:0\n"
    )
    assert box.files.list("/bytes") == [os.fsdecode(b"\xff")]


def test_users_and_owners(build, box_on):
    image = build(
        """
        FROM BASE AS first
        COPY --chown=agent a /o/by-name/a
        COPY --chown=77 a /o/number
        COPY --chown=agent:staff --chmod=4750 a /o/both
        ADD owned.tar /o/
        USER agent
        WORKDIR /o/work
        RUN echo $UID ${GROUPS[*]} $HOME && : > made && ln -s made link
        FROM BASE
        COPY --from=first /o /o
        USER 1234:50
        """,
        {"a": "", "owned.tar": layer({"member": Entry(uid=5, gid=6, mode=0o2755)})},
    )
    assert build.printed == "1234 4321 50 /home/agent\n"
    assert sorted(output(box_on(image), "find /o -mindepth 1 -printf '%P %U:%G %m\\n'").splitlines()) == [
        *("both 1234:50 4750", "by-name 1234:4321 755", "by-name/a 1234:4321 644", "member 5:6 2755"),
        *("number 77:77 644", "work 1234:4321 755", "work/link 1234:4321 777", "work/made 1234:4321 644"),
    ]
    assert image.user == "1234:50"


def test_dockerignore_and_the_store_are_left_out(build, box_on, context):
    names = ["keep.py", "a.log", "logs/b.log", "logs/keep.log", "cache/x", "docs/README.md", "docs/old/x", "secret/key"]
    rules = (
        "\ufeff# comment\r\n**/*.log\r\n!logs/keep.log\r\n/cache\r\ndocs\r\n!docs/README.md\r\nsecret\r\nDocker*\r\n.d*"
    )
    with deltabox.Store(context / "store") as inner:
        image = build("FROM BASE\nCOPY . /o", dict.fromkeys(names, "") | {".dockerignore": rules}, store=inner)
        assert listing(box_on(image, store=inner), "/o") == [
            *("docs/", "docs/README.md", "keep.py", "logs/", "logs/keep.log", "store/")
        ]
    (context / "alias").symlink_to("secret/key")
    for source in ("secret/key", "alias", "cache"):
        with pytest.raises(FileNotFoundError, match=r"line 2: .* \.dockerignore leaves it out"):
            build(f"FROM BASE\nCOPY {source} /")
    image = build("FROM BASE\nCOPY . /o", {"Dockerfile.dockerignore": "*\n!secret"})
    assert listing(box_on(image), "/o") == ["secret/", "secret/key"]


def test_nothing_outside_the_context_is_read(build, box_on, context, tmp_path, root):
    write(tmp_path, {"outside/secret": "FROM scratch"})
    (context / "absolute").symlink_to(tmp_path / "outside")
    (context / "relative").symlink_to("../outside/secret")
    (context / "loop").symlink_to("loop")
    for source in ("absolute/secret", "absolute", "absolute/*", "relative", "../outside/secret", tmp_path / "outside"):
        with pytest.raises(FileNotFoundError, match=r"line 2: .* is not in the context"):
            build(f"FROM BASE\nCOPY {source} /o/")
    with pytest.raises(FileNotFoundError, match="not in the context"):
        build("FROM BASE\nRUN --mount=source=relative,target=/o cat /o")
    with pytest.raises(OSError, match="too many levels"):
        build("FROM BASE\nCOPY loop /o")
    with pytest.raises(ValueError, match="only FROM takes a path"):
        build(f"FROM BASE\nCOPY --from={root} / /o")
    with pytest.raises(ValueError, match="leaves the context"):
        build("", dockerfile="relative")
    assert "relative->../outside/secret" in listing(box_on(build("FROM BASE\nCOPY . /o")), "/o")
    assert build("", dockerfile="../outside/secret").source == str(tmp_path / "outside/secret")


def test_add_unpacks_archives_by_their_contents(build, box_on):
    archive = layer({"top/": "", "top/file": "1", "top/twin": Entry(hardlink="top/file"), "to": Entry(symlink="/o")})
    packers = {"plain": bytes, "gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}
    files = {name: pack(archive) for name, pack in packers.items()}
    files |= {"fake.tar.gz": gzip.compress(os.urandom(600_000)), "cut": archive[:1600], "up": layer({"../x": ""})}
    lines = [f"ADD {name} /o/{name}" for name in packers]
    box = box_on(build("\n".join(["FROM BASE", *lines, "ADD fake.tar.gz /", "ADD --unpack=false xz /"]), files))
    for name in packers:
        assert listing(box, f"/o/{name}") == ["to->/o", "top/", "top/file", "top/twin"]
    assert [box.files.read_bytes(f"/{name}") for name in ("fake.tar.gz", "xz")] == [files["fake.tar.gz"], files["xz"]]
    for name, cause in {"cut": "cut short", "up": "leads out"}.items():
        with pytest.raises(ValueError, match=f"line 2: {name}: .*{cause}"):
            build(f"FROM BASE\nADD {name} /o/")


def test_add_downloads_under_the_networks_rules(build, box_on, server):
    server.files = {"/tool.tar": layer({"x": ""}), "/data": b"first"}
    url, checksum = f"http://{server.address}", "sha256:" + hashlib.sha256(b"first").hexdigest()
    text = f"FROM BASE\nADD --checksum={checksum} {url}/data /o/pinned\nADD {url}/tool.tar {url}/data /o/"
    for network, cause in ((False, "has no network"), (["127.0.0.1:1"], "403")):
        with pytest.raises(PermissionError, match=f"line 2: download {url}/data: .*{cause}"):
            build(text, network=network)
    assert not server.requests
    box = box_on(build(text, network=[deltabox.Route(url, headers={"Key": "secret"})]))
    assert {headers["Key"] for _, _, headers in server.requests} == {"secret"}
    assert listing(box, "/o") == ["data", "pinned", "tool.tar"]
    assert output(box, "stat -c %a /o/data") == "600\n"

    server.files["/data"] = b"second"
    assert output(box_on(build(text, network=[server.address])), "cat /o/pinned /o/data") == "firstsecond"
    with pytest.raises(ValueError, match=f"line 2: .*and not {checksum}"):
        build(text, network=[server.address], cache=False)
    with pytest.raises(FileNotFoundError, match="404"):
        build(f"FROM BASE\nADD {url}/missing /", network=[server.address])


def test_stages_targets_and_tags(build, box_on, context, monkeypatch):
    text = """
        FROM BASE AS tools
        RUN mkdir /out && echo made > /out/tool
        FROM unreachable.invalid/unused AS unused
        RUN false
        FROM scratch AS bare
        COPY --from=0 /out/tool /
        FROM BASE
        COPY --from=bare / /o/
        """
    assert listing(box_on(build(text)), "/o") == ["tool"]
    assert box_on(build(text, target="bare")).files.read("/tool") == "made\n"
    tools = build(text, target="TOOLS", tag="context")
    assert tools.names == ("context",)
    monkeypatch.chdir(context.parent)  # where a directory has the tag's name
    assert listing(box_on("context"), "/out") == ["tool"]
    shutil.copy(build.root, context / "local.tar")
    later = build(
        "FROM context:latest\nFROM local.tar\nCOPY --from=0 /out /o/a\n"
        f"COPY --from=context /out /o/b\nCOPY --from={tools.id[:12]} /out /o/c"
    )
    assert listing(box_on(later), "/o") == ["a/", "a/tool", "b/", "b/tool", "c/", "c/tool"]


def test_an_edit_repeats_only_the_steps_after_it(build, context):
    text = f"""
        FROM BASE
        RUN echo first; {RANDOM} > /first
        COPY input /
        ARG LEVEL=1
        RUN echo second; {RANDOM} > /second
        """
    counts = []
    first = build(text, {"input": "1"}, on_progress=lambda *count: counts.append(count))
    assert build.printed == "first\nsecond\n"
    assert counts[-1] == (4, 4) and counts == sorted(counts)
    assert "Step 3/4: COPY input /\n" in build.notes
    os.utime(context / "input", (1, 1))
    assert build("# a comment\n" + textwrap.dedent(text), {"unrelated": ""}) == first
    assert (build.printed, build.notes.count("cached")) == ("", 3)
    assert build(text, {"input": "2"}) != first and build.printed == "second\n"
    assert build(text, args={"LEVEL": "2"}) != first and build.printed == "second\n"
    assert build(text, {"input": "1"}) == first
    anew = build(text, cache=False)
    assert anew != first and build.printed == "first\nsecond\n"
    assert build(text) == anew


def test_mounts_are_no_part_of_the_image(build, box_on):
    text = """
        FROM BASE AS other
        RUN echo staged > /staged && mkdir /covered && : > /covered/own
        FROM other
        ARG ROUND
        RUN --mount=type=cache,target=/root/.cache/tool,mode=700 --mount=type=tmpfs,target=/covered \\
            --mount=type=bind,source=src,target=src,rw --mount=from=other,source=/staged,target=/mnt/file \\
            echo $ROUND >> /root/.cache/tool/log && cat /root/.cache/tool/log src/a /mnt/file && ls /covered \\
            && stat -c %a /root/.cache/tool && : > /covered/x && : > src/written
        """
    build(text, {"src/a": "a\n"}, args={"ROUND": "1"})
    assert build.printed == "1\na\nstaged\n700\n"
    image = build(text, {"src/a": "b\n"}, args={"ROUND": "1"})
    assert build.printed == "1\n1\nb\nstaged\n700\n"
    box = box_on(image)
    assert listing(box, "/covered") == ["own"]
    assert not any(map(box.files.exists, ["/root", "/src", "/mnt"]))
    build(text, args={"ROUND": "2"}, cache=False)
    assert build.printed.startswith("2\nb\n")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("RUNN true", "unknown instruction: RUNN"),
        ("COPY one", "at least two arguments"),
        ("COPY --nonsense a b", "unknown flag"),
        ("ENV A=${", "missing '}'"),
        ("WORKDIR ${B:?is needed}", "is needed"),
        ("RUN <<END", "unterminated heredoc"),
        pytest.param("RUN " + "a" * 70_000, "over 65535 bytes", id="long"),
        ("RUN []", "no command"),
        ("SHELL bash", "JSON"),
        ("EXPOSE http", "not a port"),
        ("ONBUILD RUN true", "ONBUILD is not supported"),
        ("RUN --mount=type=secret,id=a true", "type=secret is not supported"),
        ("RUN --mount=type=cache true", "needs a target"),
        ("RUN --network=host true", "not supported"),
        ("RUN --security=insecure true", "not supported"),
        ("ADD https://example.invalid/a.git /", "git repository is not supported"),
        ("ADD --checksum=md5:00 https://example.invalid/a /", "must be sha256"),
        ("COPY --chmod=999 Dockerfile /", "--chmod=999"),
        ("COPY --from=1 a b", "not an earlier stage"),
        ("COPY absent /", "absent is not in the context"),
        ("FROM --platform=linux/arm64 scratch\nCOPY --from=0 / /", "linux/arm64 is not supported"),
        ("FROM $UNSET", "is empty"),
        ("FROM ./absent.tar", "no such file"),
    ],
)
def test_a_bad_line_is_refused_before_any_step(build, line, cause):
    with pytest.raises((ValueError, FileNotFoundError)) as raised:
        build(f"FROM BASE\nRUN true\n\n{line}\n")
    assert "Dockerfile, line 4: " in str(raised.value) and cause in str(raised.value)
    assert "Step" not in build.notes


def test_bad_files_and_options_are_named(build, context):
    for text, options, cause in [
        ("# only a comment", {}, "no instructions"),
        ("RUN true", {}, "line 1: no build stage"),
        ("# syntax=example.invalid/other\nFROM scratch", {}, "line 1: the syntax"),
        ("FROM scratch", {"target": "absent"}, 'no stage named "absent"'),
        ("FROM scratch", {"tag": "Upper Case"}, "the tag"),
        ("FROM scratch", {"network": ["http://a/b"]}, "http://a/b"),
        ("FROM BASE\nCOPY --chown=nobody Dockerfile /", {}, 'line 2: .*no user "nobody"'),
        ("FROM BASE\nUSER absent\nRUN true", {}, 'line 3: .*no user "absent"'),
        ("FROM BASE\nCOPY Dockerfile /etc/passwd/", {}, "line 2: /etc/passwd is not a directory"),
        ("FROM BASE\nRUN : > /.wh.etc", {}, "line 2: an image cannot hold /.wh.etc"),
    ]:
        with pytest.raises(ValueError, match=cause):
            build(text, **options)
    with pytest.raises(ValueError, match="UTF-16"):
        build("", {"Dockerfile": "FROM scratch".encode("utf-16")})
    with pytest.raises(ValueError, match=r"\.dockerignore: .*malformed"):
        build("FROM scratch", {".dockerignore": "[a"})
    with pytest.raises(FileNotFoundError, match=str(context / "Other")):
        build("", dockerfile="Other")
    with pytest.raises(FileNotFoundError):
        deltabox.build(context / "absent", store=build.store)
    with pytest.raises(TypeError, match="args"):
        build("FROM scratch", args={"A": 1})


def test_a_dockerfile_from_windows_gives_the_same_image(build):
    text = "# syntax=docker/dockerfile:1\nFROM BASE\nRUN <<END\necho a \\\n b > /x\nEND\nCOPY <<END /y\nline\nEND\n"
    clean = build(text)
    assert build("\ufeff" + text.replace("\n", "\r\n")) == clean


def test_a_failure_gives_its_line_code_and_output(build, own_store):
    text = "FROM BASE\nRUN echo early > /x\nRUN : > /y; printf '%09999d\\n' 0; echo out; echo err >&2; exit 7"
    with pytest.raises(deltabox.BuildFailed, match=r"Dockerfile, line 3: RUN : > /y;.* exit code 7") as raised:
        build(text, store=own_store)
    assert (raised.value.line, raised.value.exit_code, raised.value.output[-10:]) == (3, 7, "0\nout\nerr\n")
    assert len(raised.value.output) == 8192
    assert len(own_store.images()) == 1 and len(held(own_store, "layers")) == 2 and not held(own_store, "staging")
    with pytest.raises(deltabox.BuildFailed, match="absent") as raised:
        build('FROM BASE\nRUN echo early > /x\nRUN ["absent"]', store=own_store)
    assert raised.value.exit_code == 127 and "cached" in build.notes


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_build_that_is_stopped_leaves_nothing(build, start_host, stop):
    build.write("FROM BASE\nRUN : > /x; echo running; sleep 1000")
    host = start_host(
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            deltabox.build({str(build.context)!r}, on_output=lambda piece: piece.stream == "stdout" and print(piece))
        except KeyboardInterrupt:
            pass
        """
    )
    assert host.line() == "running"
    started = descendants(host.process.pid)
    host.process.send_signal(stop)
    host.process.wait(PATIENCE)
    wait_until(lambda: not started & set(live_processes()))
    assert [path.name for path in host.store.iterdir()] == ["deltabox-images"]
    assert not list(host.store.glob("*/staging/*")) and len(list(host.store.glob("*/layers/*"))) == 1


def test_a_source_that_changes_during_a_step_is_not_cached(build, context, server):
    class Editing(dict):
        def get(self, *arguments):
            (context / "input").write_text("edited")  # after the step has been looked for, and before it is copied
            return b""

    server.files = Editing()
    text = f"FROM scratch\nADD input http://{server.address}/trigger /"
    with pytest.raises(deltabox.Conflict, match="line 2: a file changed"):
        build(text, {"input": "first"}, network=[server.address])


def test_builds_at_once_share_their_steps(build, own_store):
    build.write(f"FROM BASE\nRUN sleep 0.2; {RANDOM} > /x")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        images = set(pool.map(lambda _: own_store.build(build.context), range(3)))
    assert len(images) == 1 and len(held(own_store, "layers")) == 2


def test_layers_are_shared_and_can_be_freed(build, own_store, box_on):
    text = "FROM BASE AS tools\nRUN printf %099999d 0 > /large\nFROM BASE\nRUN --mount=from=tools,target=/t : > /x"
    image = build(text, store=own_store)
    assert len(held(own_store, "layers")) == 3 and image.bytes < 99_999
    assert 99_999 < own_store.clear_build_cache() < 200_000
    assert len(held(own_store, "layers")) == 2 and not held(own_store, "steps")
    with box_on(image, store=own_store) as box:
        assert box.files.exists("/x")
    build(text, store=own_store)
    assert "cached" not in build.notes
    own_store.settle()
    for each in own_store.images():
        own_store.remove_image(each)
    assert not held(own_store, "layers") + held(own_store, "steps")


def test_more_steps_than_an_overlay_has_layers(build, box_on):
    lines = [f"COPY <<END /o/{number}\nEND" for number in range(66)]
    box = box_on(build("\n".join(["FROM BASE", *lines, "RUN rm /o/0"])))
    assert listing(box, "/o") == sorted(map(str, range(1, 66)))


def test_an_entry_point_is_started(build, box_on):
    first = build(
        """
        FROM BASE
        MAINTAINER nobody
        LABEL a=b
        VOLUME /data
        STOPSIGNAL SIGINT
        HEALTHCHECK CMD true
        ARG PORT=80
        EXPOSE $PORT 53-54/UDP
        CMD ["default"]
        ENTRYPOINT ["/bin/sh", "-c", "echo $PWD $0"]
        """,
        tag="first",
    )
    assert (first.cmd, first.ports) == (("default",), ("53/udp", "54/udp", "80/tcp"))
    box = box_on(first)
    assert first.start(box).read(PATIENCE) == "/ default\n"
    assert first.start(box, ["other"], cwd="/tmp").read(PATIENCE) == "/tmp other\n"
    second = build("FROM first\nENTRYPOINT echo $HOME")
    assert (second.entrypoint, second.cmd, second.ports) == (("/bin/sh", "-c", "echo $HOME"), (), first.ports)
    with pytest.raises(ValueError, match="no entry point"):
        build("FROM first\nENTRYPOINT []").start(box)

    async def with_aio():
        process = await (await build.store.aio.build(build.context)).start(box.aio, ["cat", "/etc/group"])
        return await process.aio.read(PATIENCE)

    assert asyncio.run(with_aio()).startswith("root:")


def test_a_saved_image_carries_checkpoints_to_another_store(build, box_on, other_store, tmp_path):
    image = build(
        "FROM BASE\nRUN mkdir -p /o/a && : > /o/a/b && rm /etc/group\n"
        'RUN rm -r /o/a && mkdir /o/a && echo 1 > /o/a/c && ln /o/a/c /o/d\nCMD ["sleep", "1000"]'
    )
    box = box_on(image)
    image.start(box)
    checkpoint = box.checkpoint()
    checkpoint.persist()
    checkpoint.evict()
    output(box, "rm -r /o")
    box.rollback(checkpoint)
    checkpoint.save(tmp_path / "checkpoint")
    build.store.save_image(image, tmp_path / "image.tar")
    pulled = deltabox.pull(tmp_path / "image.tar", store=other_store)
    assert (pulled, pulled.cmd) == (image, image.cmd)
    for each in (box, other_store.load(tmp_path / "checkpoint").fork()[0]):
        assert listing(each, "/o") == ["a/", "a/c", "d"] and not each.files.exists("/etc/group")
        assert [process.command for process in each.processes()] == ["sleep 1000"]
    checkpoint.release()
    with pytest.raises(ValueError, match="only an image that DeltaBox has built"):
        build.store.save_image(build.root, tmp_path / "image.tar")
    assert sorted(path.name for path in tmp_path.glob("[.i]*")) == ["image.tar"]


def test_the_same_files_give_the_same_id_in_every_release(build):
    """An image can be saved only while its layers give the archives that they gave when it was built."""
    files = {"a/": "", "a/b": Entry("text", uid=5, mode=0o4755), "a/c": Entry(hardlink="a/b"), "d": Entry(symlink="a")}
    image = build('FROM scratch\nADD files.tar /\nCMD ["/a/b"]', {"files.tar": layer(files)})
    assert image.id == "c4967a005b4796386c25547c61055d2e1863f4cbf219152a5935e7668d1d528c"


def test_an_image_of_an_earlier_release_is_built_on(build, own_store, box_on, tmp_path):
    base = Built(build.root)
    base.config = base.config.replace(b'"Env"', b'"Cmd": ["ls"], "Env"')
    base.id = hashlib.sha256(base.config).hexdigest()
    pulled = deltabox.pull(base.docker_archive(tmp_path / "old.tar"), store=own_store)
    assert pulled.cmd == ("ls",)
    [directory], [files] = held(own_store, "unpacked"), held(own_store, "layers")
    record = json.loads((directory / "image.json").read_text())
    (directory / "image.json").write_text(json.dumps({key: record[key] for key in ("id", "source", "created")}))
    os.rename(files, directory / "root")

    assert own_store.images()[0].cmd == ()
    assert build(f"FROM {pulled.id}", store=own_store).cmd == () and "Pull it again" in build.notes
    image = build(f"FROM {tmp_path}/old.tar\nRUN : > /x", store=own_store)
    assert image.cmd == own_store.images()[0].cmd == ("ls",)
    assert output(box_on(image, store=own_store), "ls /x") == "/x\n"


def test_the_command_line(build, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "deltabox", *arguments, "--store", tmp_path / "store"]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | {"B": "2"}, capture_output=True, text=True)

    build.write("FROM BASE AS good\nARG A B\nRUN echo $A$B\nFROM good\nRUN echo why; exit 3")
    options = ["--build-arg", "A=1", "--build-arg", "B", "-f", "context/Dockerfile"]
    done = run("build", "context", *options, "--target", "good", "-t", "app:1", "--json")
    assert json.loads(done.stdout)["names"] == ["app:1"] and "Step 2/2: RUN echo $A$B\n12\n" in done.stderr
    failed = run("build", "context", *options, "--quiet")
    assert failed.returncode == 1 and failed.stderr.startswith("deltabox: Dockerfile, line 5: ")
    assert failed.stderr.endswith("\nwhy\n")
    assert run("save", "app:1", "app.tar").returncode == 0 and tarfile.is_tarfile(tmp_path / "app.tar")
    assert run("gc", "--build-cache").returncode == 0 and not list(tmp_path.glob("store/*/steps/*"))
