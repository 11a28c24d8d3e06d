"""Builds container images for tests: as archives, as layouts, and in a registry on loopback."""

import base64
import contextlib
import dataclasses
import gzip
import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
import urllib.request
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
MODIFIED = 1_700_000_000


@dataclasses.dataclass
class Entry:
    """Something in a layer. The mode defaults to 755 for a directory or a script, and else to 644."""

    data: str | bytes = b""
    mode: int | None = None
    uid: int = 0
    gid: int = 0
    symlink: str | None = None
    hardlink: str | None = None


def layer(entries):
    """A tar archive of {name: text, bytes or Entry}. A directory's name ends in a slash."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, given in entries.items():
            entry = given if isinstance(given, Entry) else Entry(given)
            data = os.fsencode(entry.data)
            info = tarfile.TarInfo(name)
            info.size, info.uid, info.gid, info.mtime = len(data), entry.uid, entry.gid, MODIFIED
            usual = 0o755 if name.endswith("/") or data.startswith(b"#!") else 0o644
            info.mode = usual if entry.mode is None else entry.mode
            if name.endswith("/"):
                info.type = tarfile.DIRTYPE
            elif entry.symlink:
                info.type, info.linkname = tarfile.SYMTYPE, entry.symlink
            elif entry.hardlink:
                info.type, info.linkname = tarfile.LNKTYPE, entry.hardlink
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _describe(media_type, data):
    return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


def _index(images):
    listed = [_describe(MANIFEST, image.manifest()) | {"platform": image.platform} for image in images]
    return json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed}).encode()


class Built:
    """An image. Each layer is a mapping for `layer`, or an uncompressed tar archive: its bytes or its Path."""

    def __init__(self, *layers, env=None, workdir=None, user=None, architecture="amd64"):
        self.layers = [
            one if isinstance(one, bytes) else one.read_bytes() if isinstance(one, Path) else layer(one)
            for one in layers
        ]
        self.platform = {"os": "linux", "architecture": architecture}
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        settings = {"Env": variables, "WorkingDir": workdir, "User": user}
        root = {"type": "layers", "diff_ids": [digest(one) for one in self.layers]}
        self.config = json.dumps(self.platform | {"config": settings, "rootfs": root}).encode()
        self.id = digest(self.config).removeprefix("sha256:")
        self._compressed = None

    def blobs(self):
        """The configuration, and then the compressed layers."""
        self._compressed = self._compressed or [gzip.compress(one, compresslevel=1, mtime=0) for one in self.layers]
        return [self.config, *self._compressed]

    def manifest(self):
        config, *layers = self.blobs()
        parts = {"config": _describe(CONFIG, config), "layers": [_describe(LAYER, one) for one in layers]}
        return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()

    def docker_archive(self, path):
        """Writes what `docker save` would, gzipped if the name ends in "gz". Gives the path."""
        layers = {f"{number}/layer.tar": one for number, one in enumerate(self.layers)}
        listed = [{"Config": f"{self.id}.json", "RepoTags": ["test:latest"], "Layers": list(layers)}]
        return _write_archive(path, {**layers, f"{self.id}.json": self.config, "manifest.json": json.dumps(listed)})

    def oci_archive(self, path):
        """Likewise, for an OCI layout."""
        return _write_archive(path, self._layout())

    def oci_layout(self, path):
        """Writes a directory, and gives its path."""
        for name, data in self._layout().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return path

    def _layout(self):
        files = {"blobs/" + digest(blob).replace(":", "/"): blob for blob in [*self.blobs(), self.manifest()]}
        return files | {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}', "index.json": _index([self])}


def _write_archive(path, files):
    data = layer(files)
    path.write_bytes(gzip.compress(data, compresslevel=1) if path.name.endswith("gz") else data)
    return path


@dataclasses.dataclass
class Registry:
    host: str
    credentials: str | None

    def push(self, name, *images):
        """Stores an image as REPOSITORY:TAG, or several under an index. Gives the whole reference."""
        repository, tag = name.split(":")
        for image in images:
            for blob in image.blobs():
                self._send("POST", f"{repository}/blobs/uploads/?digest={digest(blob)}", blob)
            self._send("PUT", f"{repository}/manifests/{digest(image.manifest())}", image.manifest(), MANIFEST)
        top = (images[0].manifest(), MANIFEST) if len(images) == 1 else (_index(images), INDEX)
        self._send("PUT", f"{repository}/manifests/{tag}", *top)
        return f"{self.host}/{name}"

    def _send(self, method, path, data, media_type="application/octet-stream"):
        headers = {"Content-Type": media_type}
        if self.credentials:
            headers["Authorization"] = "Basic " + base64.b64encode(self.credentials.encode()).decode()
        request = urllib.request.Request(f"http://{self.host}/v2/{path}", data, headers, method=method)
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


@contextlib.contextmanager
def registry(credentials=None):
    """Runs go-containerregistry's registry on loopback. It demands `credentials`, which are USER:PASSWORD."""
    # These are the flags of the build, whose compiled packages it then shares.
    command = ["go", "run", "-trimpath", "./golib/oci/testregistry", *([credentials] if credentials else [])]
    environment = {**os.environ, "CGO_ENABLED": "0"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=CHECKOUT, env=environment, stdin=pipe, stdout=pipe, text=True) as server:
        host = server.stdout.readline().strip()
        assert host, "the registry did not start"
        yield Registry(host, credentials)


def small_root(*programs):
    """Some programs of the host with their libraries, and nothing else."""
    libraries = subprocess.check_output(["ldd", *programs], text=True)
    paths = {*programs, *re.findall(r"\s(/\S+) \(", libraries)}
    return {path[1:]: Entry(Path(path).read_bytes(), mode=0o755) for path in paths}
