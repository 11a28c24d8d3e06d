"""One function for each of deltabox.h's. Those that can take long give a Call that has started."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from .. import _arguments as arguments
from .._arguments import Data, StrPath
from .._diff import Diff
from .._results import Execution, OnOutput, OnProgress, ProcessInfo, Result, StoreStats, StoreUsage
from .._sandbox_options import SandboxOptions
from . import convert
from .call import Call
from .convert import CheckpointRecord, ProcessOutput
from .library import HELPER, Library, library

T = TypeVar("T")


class _Options:
    """A C options struct, and the memory that it points to."""

    def __init__(self, lib: Library, kind: str) -> None:
        self._ffi = lib.ffi
        self._held: list[Any] = []
        self.struct = lib.ffi.new(f"{kind} *")
        self.struct.size = lib.ffi.sizeof(kind)

    def string(self, value: bytes) -> Any:
        self._held.append(self._ffi.new("char[]", value))
        return self._held[-1]

    def strings(self, values: Iterable[bytes]) -> tuple[Any, int]:
        array = self._ffi.new("char *[]", [self.string(value) for value in values])
        self._held.append(array)
        return array, len(array)

    def set_env(self, env: Mapping[bytes, bytes]) -> None:
        self.struct.env, self.struct.env_count = self.strings(name + b"=" + value for name, value in env.items())


def _at_once(lib: Library, function: Any, converter: Callable[[Library, Any], T], *leading: object) -> T:
    slot = lib.ffi.new("db_result **")
    lib.check(function(*leading, slot))
    try:
        return converter(lib, slot[0])
    finally:
        lib.c.db_result_free(slot[0])


# Stores


def open_store(path: bytes, memory: int | None, spares: bool) -> Call[tuple[int, str]]:
    lib = library()
    options = _Options(lib, "db_store_options")
    options.struct.path = options.string(path)
    options.struct.helper = options.string(os.fsencode(HELPER))
    if memory is not None:
        options.struct.memory = memory or lib.c.DB_NO_MEMORY
    options.struct.no_spares = not spares
    return Call(lib, lib.c.db_store_open(options.struct), convert.store)


def close_store(store: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_close(store), convert.nothing)


def settle_store(store: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_settle(store), convert.nothing)


def store_stats(store: int) -> StoreStats:
    lib = library()
    stats = _Options(lib, "db_stats").struct
    lib.check(lib.c.db_store_stats(store, stats))
    return StoreStats(*(getattr(stats, field.name) for field in dataclasses.fields(StoreStats)))


def store_checkpoints(store: int) -> list[int]:
    lib = library()
    return _at_once(lib, lib.c.db_store_checkpoints, convert.checkpoints, store)


def collect_store(store: int) -> Call[int]:
    lib = library()
    return Call(lib, lib.c.db_store_gc(store), convert.byte_count)


def store_usage(store: int) -> Call[StoreUsage]:
    lib = library()
    return Call(lib, lib.c.db_store_usage(store), convert.usage)


def remove_damaged(store: int, record: str) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_remove_damaged(store, arguments.label("id", record)), convert.nothing)


def load(store: int, path: StrPath, on_progress: OnProgress | None) -> Call[CheckpointRecord]:
    return _archive_call("db_store_load", convert.checkpoint, store, path, on_progress)


def _archive_call(
    function: str, converter: Callable[[Library, Any], T], handle: int, path: StrPath, on_progress: OnProgress | None
) -> Call[T]:
    lib = library()
    archive = arguments.host_path("path", path)
    if on_progress is not None and not callable(on_progress):
        raise arguments.wrong_type("on_progress", "callable", on_progress)
    return Call(lib, getattr(lib.c, function)(handle, archive), converter, None, (archive,), on_progress)


# Sandboxes


def open_sandbox(store: int, wanted: SandboxOptions) -> Call[list[int]]:
    lib = library()
    options, network = _Options(lib, "db_sandbox_options"), wanted.network
    for name in ("workspace", "python", "install_prefix", "engine", "image", "user", "microvm_base"):
        if (text := getattr(wanted, name)) is not None:
            setattr(options.struct, name, options.string(text))
    options.struct.memory, options.struct.pids, options.struct.disk = wanted.memory, wanted.pids, wanted.disk
    options.set_env(wanted.env)
    options.struct.host_paths, options.struct.host_path_count = options.strings(wanted.host_paths)
    options.struct.network, options.struct.network_count = options.strings(network.hosts)
    routes = lib.ffi.new(
        "db_route[]", [(options.string(origin), *options.strings(headers)) for origin, headers in network.routes]
    )
    options.struct.routes, options.struct.route_count = routes, len(routes)
    return Call(lib, lib.c.db_sandbox_open(store, options.struct), convert.sandboxes)


def limits(sandbox: int) -> dict[str, Any]:
    """As Sandbox() takes them."""
    lib = library()
    value = lib.ffi.new("int64_t *")
    found = {}
    for name in ("memory", "pids", "disk"):
        lib.check(lib.c.db_limit(sandbox, getattr(lib.c, f"DB_LIMIT_{name.upper()}"), value))
        found[name] = value[0] or None
    return found


def expose(sandbox: int, port: int) -> tuple[str, int]:
    lib = library()
    host_port = lib.ffi.new("int *")
    lib.check(lib.c.db_expose(sandbox, arguments.integer("port", port, lowest=1, highest=65535), host_port))
    return "127.0.0.1", host_port[0]


def close(sandbox: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_close(sandbox), convert.nothing)


# Running things


def _run_options(
    lib: Library,
    timeout: float | None = None,
    on_output: OnOutput | None = None,
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Data | None = None,
) -> _Options:
    options = _Options(lib, "db_run_options")
    if timeout is not None and (limit := arguments.milliseconds(timeout)) >= 0:
        options.struct.timeout_ms = max(limit, 1)  # zero would mean no limit
    if on_output is not None:
        if not callable(on_output):
            raise arguments.wrong_type("on_output", "callable", on_output)
        options.struct.stream = 1
    if cwd is not None:
        options.struct.cwd = options.string(arguments.path("cwd", cwd))
    if env is not None:
        options.set_env(arguments.environment(env))
    if stdin is not None:
        data = arguments.data("stdin", stdin)
        options.struct.input.data, options.struct.input.size = options.string(data), len(data)
    return options


def run(
    sandbox: int,
    command: str,
    timeout: float | None,
    cwd: StrPath | None,
    env: Mapping[str, str] | None,
    stdin: Data | None,
    on_output: OnOutput | None,
) -> Call[Result]:
    lib = library()
    options = _run_options(lib, timeout, on_output, cwd, env, stdin)
    handle = lib.c.db_run(sandbox, arguments.c_string("command", command), options.struct)
    return Call(lib, handle, convert.command, on_output)


def shell(sandbox: int, command: str, timeout: float | None, on_output: OnOutput | None) -> Call[Result]:
    lib = library()
    options = _run_options(lib, timeout, on_output)
    handle = lib.c.db_shell(sandbox, arguments.c_string("command", command), options.struct)
    return Call(lib, handle, convert.command, on_output)


def run_code(sandbox: int, source: str, timeout: float | None, on_output: OnOutput | None) -> Call[Execution]:
    lib = library()
    encoded = arguments.utf8("source", source)
    options = None if timeout is None and on_output is None else _run_options(lib, timeout, on_output)
    handle = lib.c.db_run_code(sandbox, encoded, len(encoded), options.struct if options else lib.ffi.NULL)
    return Call(lib, handle, convert.execution, on_output)


def processes(sandbox: int) -> Call[list[ProcessInfo]]:
    lib = library()
    return Call(lib, lib.c.db_processes(sandbox), convert.processes)


def start(sandbox: int, command: str, cwd: StrPath | None, env: Mapping[str, str] | None) -> Call[tuple[int, int]]:
    lib = library()
    options = _run_options(lib, cwd=cwd, env=env)
    options.struct.merge_output = 1
    return Call(lib, lib.c.db_start(sandbox, arguments.c_string("command", command), options.struct), convert.started)


def wait_process(process: int, timeout: float | None) -> Call[int | None]:
    lib = library()
    return Call(lib, lib.c.db_process_wait(process, arguments.milliseconds(timeout)), convert.exit_code)


def read_process(process: int, timeout: float | None) -> Call[ProcessOutput]:
    lib = library()
    return Call(lib, lib.c.db_process_read(process, arguments.milliseconds(timeout)), convert.process_output)


def send_process(process: int, data: Data, close_input: bool) -> Call[None]:
    lib = library()
    encoded = arguments.data("data", data)
    return Call(lib, lib.c.db_process_send(process, encoded, len(encoded), bool(close_input)), convert.nothing)


def kill_process(process: int, signal: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_process_kill(process, arguments.integer("signal", signal, 1, 64)), convert.nothing)


def free_process(process: int) -> None:
    library().c.db_process_free(process)


# Files


def _file_call(function: str, converter: Callable[[Library, Any], T], sandbox: int, *paths: bytes) -> Call[T]:
    lib = library()
    return Call(lib, getattr(lib.c, function)(sandbox, *paths), converter, filenames=paths)


def read_file(sandbox: int, path: StrPath) -> Call[bytes]:
    return _file_call("db_file_read", convert.data, sandbox, arguments.path("path", path))


def write_file(sandbox: int, path: StrPath, data: Data) -> Call[None]:
    lib = library()
    name, encoded = arguments.path("path", path), arguments.data("data", data)
    return Call(lib, lib.c.db_file_write(sandbox, name, encoded, len(encoded)), convert.nothing, filenames=(name,))


def list_files(sandbox: int, path: StrPath) -> Call[list[str]]:
    return _file_call("db_file_list", convert.names, sandbox, arguments.path("path", path))


def file_exists(sandbox: int, path: StrPath) -> Call[bool]:
    return _file_call("db_file_exists", convert.exists, sandbox, arguments.path("path", path))


def remove_file(sandbox: int, path: StrPath) -> Call[None]:
    return _file_call("db_file_remove", convert.nothing, sandbox, arguments.path("path", path))


def upload(sandbox: int, host: StrPath, path: StrPath) -> Call[None]:
    source, target = arguments.host_path("host", host), arguments.path("path", path)
    return _file_call("db_file_upload", convert.nothing, sandbox, source, target)


def download(sandbox: int, path: StrPath, host: StrPath) -> Call[None]:
    source, target = arguments.path("path", path), arguments.host_path("host", host)
    return _file_call("db_file_download", convert.nothing, sandbox, source, target)


# Checkpoints


def checkpoint(sandbox: int, name: str | None) -> Call[CheckpointRecord]:
    lib = library()
    label = lib.ffi.NULL if name is None else arguments.label("name", name)
    return Call(lib, lib.c.db_checkpoint(sandbox, label), convert.checkpoint)


def rollback(sandbox: int, checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_rollback(sandbox, checkpoint), convert.nothing)


def fork_sandbox(sandbox: int, count: int, reseed: bool, isolate: bool) -> Call[list[int]]:
    lib = library()
    return Call(lib, lib.c.db_fork(sandbox, count, _fork_flags(reseed, isolate)), convert.sandboxes)


def fork_checkpoint(checkpoint: int, count: int, reseed: bool, isolate: bool) -> Call[list[int]]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_fork(checkpoint, count, _fork_flags(reseed, isolate)), convert.sandboxes)


def _fork_flags(reseed: bool, isolate: bool) -> int:
    c = library().c
    return (c.DB_FORK_RESEED if reseed else 0) | (c.DB_FORK_ISOLATE if isolate else 0)


def describe_checkpoint(checkpoint: int) -> CheckpointRecord:
    lib = library()
    return _at_once(lib, lib.c.db_checkpoint_describe, convert.checkpoint, checkpoint)


def find_checkpoint(store: int, sandbox: int, id_or_name: str) -> CheckpointRecord:
    lib = library()
    key = arguments.label("a checkpoint's id or name", id_or_name)
    return _at_once(lib, lib.c.db_checkpoint_find, convert.checkpoint, store, sandbox, key)


def diff_sandbox(sandbox: int, since: int) -> Call[Diff]:
    lib = library()
    return Call(lib, lib.c.db_diff(sandbox, since), convert.diff)


def diff_checkpoint(checkpoint: int, since: int) -> Call[Diff]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_diff(checkpoint, since), convert.diff)


def persist(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_persist(checkpoint), convert.nothing)


def checkpoint_memory(checkpoint: int) -> Call[int]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_memory(checkpoint), convert.byte_count)


def evict(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_evict(checkpoint), convert.nothing)


def save(checkpoint: int, path: StrPath, on_progress: OnProgress | None) -> Call[None]:
    return _archive_call("db_checkpoint_save", convert.nothing, checkpoint, path, on_progress)


def remove(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_remove(checkpoint), convert.nothing)


def release(checkpoint: int) -> None:
    lib = library()
    lib.check(lib.c.db_release(checkpoint))
