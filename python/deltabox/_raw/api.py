# Code generated from golib/api by `make generate`. DO NOT EDIT.
"""One function for each of deltabox.h's, on handles and plain values. Those that can take long give a Call, to wait for."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from .call import Call
from .library import Library, Memory, library

_Bytes = bytes  # a field may be named so

FILE_MODE = 0o100644
PROGRAM_MODE = 0o100755
LINK_MODE = 0o120000
FORM_SHA256 = 1
FORM_BINARY = 2
FORM_LF = 4
FORM_IDENT = 8
FORM_LFS = 16
NO_MEMORY = -1
LIMIT_MEMORY = 1
LIMIT_PIDS = 2
LIMIT_DISK = 3
FORK_RESEED = 1
FORK_ISOLATE = 2
FORK_FILES = 4
MKDIR_PARENTS = 1
MKDIR_EXIST_OK = 2
LOG_DEBUG = -4
LOG_INFO = 0
LOG_WARNING = 4
LOG_ERROR = 8
LIMIT_CPUS = 4


@dataclasses.dataclass
class StoreOptions:
    path: _Bytes | None = None
    helper: _Bytes | None = None
    memory: int = 0
    no_spares: bool = False


def _write_store_options(memory: Memory, value: StoreOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_store_options"),
        "path": memory.string(value.path),
        "helper": memory.string(value.helper),
        "memory": value.memory,
        "no_spares": value.no_spares,
    }


class OpenedStore(NamedTuple):
    store: int
    name: _Bytes


def _read_opened_store(lib: Library, c: Any) -> OpenedStore:
    return OpenedStore(int(c.store), lib.read(c.name))


def _read_name(lib: Library, c: Any) -> _Bytes:
    return lib.read(c.name)


class Check(NamedTuple):
    name: _Bytes
    error: _Bytes | None


def _read_check(lib: Library, c: Any) -> Check:
    return Check(lib.read(c.name), lib.read(c.error) if c.error.data else None)


def _read_checks(lib: Library, c: Any) -> list[Check]:
    return [_read_check(lib, c.checks[i]) for i in range(c.check_count)]


class Program(NamedTuple):
    pid: int
    uid: int
    command: _Bytes


def _read_program(lib: Library, c: Any) -> Program:
    return Program(int(c.pid), int(c.uid), lib.read(c.command))


class LiveSandbox(NamedTuple):
    id: _Bytes
    owner: Program
    created_ns: int
    in_microvm: bool
    measured: bool
    memory: int
    disk: int
    processes: int


def _read_live_sandbox(lib: Library, c: Any) -> LiveSandbox:
    return LiveSandbox(lib.read(c.id), _read_program(lib, c.owner), int(c.created_ns), bool(c.in_microvm), bool(c.measured), int(c.memory), int(c.disk), int(c.processes))


class Survey(NamedTuple):
    live_sandboxes: list[LiveSandbox]
    silent_programs: list[Program]


def _read_survey(lib: Library, c: Any) -> Survey:
    return Survey([_read_live_sandbox(lib, c.live_sandboxes[i]) for i in range(c.live_sandbox_count)], [_read_program(lib, c.silent_programs[i]) for i in range(c.silent_program_count)])


class Blob(NamedTuple):
    mode: int
    data: _Bytes


class Change(NamedTuple):
    path: _Bytes
    old: Blob
    new: Blob


def _write_change(memory: Memory, value: Change) -> dict[str, Any]:
    return {
        "path": memory.buffer(value.path),
        "old_mode": value.old.mode,
        "old_data": memory.buffer(value.old.data),
        "new_mode": value.new.mode,
        "new_data": memory.buffer(value.new.data),
    }


def _read_change(lib: Library, c: Any) -> Change:
    return Change(lib.read(c.path), Blob(int(c.old_mode), lib.read(c.old_data)), Blob(int(c.new_mode), lib.read(c.new_data)))


class Form(NamedTuple):
    path: _Bytes
    old_flags: int
    new_flags: int


def _write_form(memory: Memory, value: Form) -> dict[str, Any]:
    return {
        "path": memory.buffer(value.path),
        "old_flags": value.old_flags,
        "new_flags": value.new_flags,
    }


def _read_form(lib: Library, c: Any) -> Form:
    return Form(lib.read(c.path), int(c.old_flags), int(c.new_flags))


def _read_data(lib: Library, c: Any) -> _Bytes:
    return lib.read(c.data)


class Rename(NamedTuple):
    old_path: _Bytes
    new_path: _Bytes


def _read_rename(lib: Library, c: Any) -> Rename:
    return Rename(lib.read(c.old_path), lib.read(c.new_path))


def _read_renames(lib: Library, c: Any) -> list[Rename]:
    return [_read_rename(lib, c.renames[i]) for i in range(c.rename_count)]


def _read_nothing(lib: Library, c: Any) -> None:
    return None


class LogRecord(NamedTuple):
    time_ns: int
    level: int
    program: _Bytes
    sandbox_id: _Bytes | None
    message: _Bytes
    took_ns: int


def _read_log_record(lib: Library, c: Any) -> LogRecord:
    return LogRecord(int(c.time_ns), int(c.level), lib.read(c.program), lib.read(c.sandbox_id) if c.sandbox_id.data else None, lib.read(c.message), int(c.took_ns))


def _read_log(lib: Library, c: Any) -> list[LogRecord]:
    return [_read_log_record(lib, c.records[i]) for i in range(c.record_count)]


class Stats(NamedTuple):
    sandboxes: int
    checkpoints: int
    memory_budget: int
    warm: int
    warm_bytes: int
    evictions: int
    cold_restores: int
    lightweight: int
    spares: int
    spare_bytes: int
    spare_hits: int
    spare_misses: int
    cold_bytes: int


def _read_stats(lib: Library, c: Any) -> Stats:
    return Stats(int(c.sandboxes), int(c.checkpoints), int(c.memory_budget), int(c.warm), int(c.warm_bytes), int(c.evictions), int(c.cold_restores), int(c.lightweight), int(c.spares), int(c.spare_bytes), int(c.spare_hits), int(c.spare_misses), int(c.cold_bytes))


@dataclasses.dataclass
class Route:
    origin: _Bytes | None = None
    headers: Sequence[_Bytes] = ()


def _write_route(memory: Memory, value: Route) -> dict[str, Any]:
    return {
        "origin": memory.string(value.origin),
        "headers": memory.strings(value.headers),
        "header_count": len(value.headers),
    }


@dataclasses.dataclass
class Python:
    executable: _Bytes | None = None
    prefixes: Sequence[_Bytes] = ()
    site_packages: Sequence[_Bytes] = ()
    user_base: _Bytes | None = None
    user_packages: _Bytes | None = None
    install_prefix: _Bytes | None = None
    import_path: Sequence[_Bytes] = ()


def _write_python(memory: Memory, value: Python) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_python"),
        "executable": memory.string(value.executable),
        "prefixes": memory.strings(value.prefixes),
        "prefix_count": len(value.prefixes),
        "site_packages": memory.strings(value.site_packages),
        "site_package_count": len(value.site_packages),
        "user_base": memory.string(value.user_base),
        "user_packages": memory.string(value.user_packages),
        "install_prefix": memory.string(value.install_prefix),
        "import_path": memory.strings(value.import_path),
        "import_path_count": len(value.import_path),
    }


@dataclasses.dataclass
class Mount:
    path: _Bytes | None = None
    host_path: _Bytes | None = None


def _write_mount(memory: Memory, value: Mount) -> dict[str, Any]:
    return {
        "path": memory.string(value.path),
        "host_path": memory.string(value.host_path),
    }


@dataclasses.dataclass
class SandboxOptions:
    workspace: _Bytes | None = None
    env: Sequence[_Bytes] = ()
    python: _Bytes | None = None
    host_paths: Sequence[_Bytes] = ()
    engine: _Bytes | None = None
    network: Sequence[_Bytes] = ()
    routes: Sequence[Route] = ()
    install_prefix: _Bytes | None = None
    image: _Bytes | None = None
    user: _Bytes | None = None
    memory: int = 0
    pids: int = 0
    disk: int = 0
    microvm_base: _Bytes | None = None
    host_python: Python | None = None
    workdir: _Bytes | None = None
    mounts: Sequence[Mount] = ()
    cpus: int = 0


def _write_sandbox_options(memory: Memory, value: SandboxOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_sandbox_options"),
        "workspace": memory.string(value.workspace),
        "env": memory.strings(value.env),
        "env_count": len(value.env),
        "python": memory.string(value.python),
        "host_paths": memory.strings(value.host_paths),
        "host_path_count": len(value.host_paths),
        "engine": memory.string(value.engine),
        "network": memory.strings(value.network),
        "network_count": len(value.network),
        "routes": memory.array("db_route", _write_route, value.routes),
        "route_count": len(value.routes),
        "install_prefix": memory.string(value.install_prefix),
        "image": memory.string(value.image),
        "user": memory.string(value.user),
        "memory": value.memory,
        "pids": value.pids,
        "disk": value.disk,
        "microvm_base": memory.string(value.microvm_base),
        "host_python": memory.struct("db_python", _write_python, value.host_python),
        "workdir": memory.string(value.workdir),
        "mounts": memory.array("db_mount", _write_mount, value.mounts),
        "mount_count": len(value.mounts),
        "cpus": value.cpus,
    }


class Sandboxes(NamedTuple):
    sandboxes: list[int]
    sandbox_ids: list[_Bytes]


def _read_sandboxes(lib: Library, c: Any) -> Sandboxes:
    return Sandboxes([int(c.sandboxes[i]) for i in range(c.sandbox_count)], [lib.read(c.sandbox_ids[i]) for i in range(c.sandbox_id_count)])


def _read_checkpoints(lib: Library, c: Any) -> list[int]:
    return [int(c.checkpoints[i]) for i in range(c.checkpoint_count)]


class CheckpointInfo(NamedTuple):
    checkpoint: int
    parent: int
    id: _Bytes
    name: _Bytes | None
    created_ns: int
    persisted: bool
    warm: bool
    fresh: bool


def _read_checkpoint_info(lib: Library, c: Any) -> CheckpointInfo:
    return CheckpointInfo(int(c.checkpoint), int(c.parent), lib.read(c.id), lib.read(c.name) if c.name.data else None, int(c.created_ns), bool(c.persisted), bool(c.warm), bool(c.fresh))


def _read_bytes(lib: Library, c: Any) -> int:
    return int(c.bytes)


class Size(NamedTuple):
    id: _Bytes
    bytes: int
    own_bytes: int


def _read_size(lib: Library, c: Any) -> Size:
    return Size(lib.read(c.id), int(c.bytes), int(c.own_bytes))


class Damage(NamedTuple):
    id: _Bytes
    reason: _Bytes


def _read_damage(lib: Library, c: Any) -> Damage:
    return Damage(lib.read(c.id), lib.read(c.reason))


class Usage(NamedTuple):
    bytes: int
    sizes: list[Size]
    damaged: list[Damage]


def _read_usage(lib: Library, c: Any) -> Usage:
    return Usage(int(c.bytes), [_read_size(lib, c.sizes[i]) for i in range(c.size_count)], [_read_damage(lib, c.damaged[i]) for i in range(c.damaged_count)])


class Image(NamedTuple):
    id: _Bytes
    source: _Bytes
    names: list[_Bytes]
    bytes: int
    created_ns: int
    env: list[_Bytes]
    working_dir: _Bytes | None
    user: _Bytes | None


def _read_image(lib: Library, c: Any) -> Image:
    return Image(lib.read(c.id), lib.read(c.source), [lib.read(c.names[i]) for i in range(c.name_count)], int(c.bytes), int(c.created_ns), [lib.read(c.env[i]) for i in range(c.env_count)], lib.read(c.working_dir) if c.working_dir.data else None, lib.read(c.user) if c.user.data else None)


class ImageConfig(NamedTuple):
    entrypoint: list[_Bytes]
    cmd: list[_Bytes]
    ports: list[_Bytes]


def _read_image_config(lib: Library, c: Any) -> ImageConfig:
    return ImageConfig([lib.read(c.entrypoint[i]) for i in range(c.entrypoint_count)], [lib.read(c.cmd[i]) for i in range(c.cmd_count)], [lib.read(c.ports[i]) for i in range(c.port_count)])


class Healthcheck(NamedTuple):
    test: list[_Bytes]
    interval_ms: int
    timeout_ms: int
    start_period_ms: int
    retries: int


def _read_healthcheck(lib: Library, c: Any) -> Healthcheck:
    return Healthcheck([lib.read(c.test[i]) for i in range(c.test_count)], int(c.interval_ms), int(c.timeout_ms), int(c.start_period_ms), int(c.retries))


class Images(NamedTuple):
    images: list[Image]
    image_configs: list[ImageConfig]
    healthchecks: list[Healthcheck]


def _read_images(lib: Library, c: Any) -> Images:
    return Images([_read_image(lib, c.images[i]) for i in range(c.image_count)], [_read_image_config(lib, c.image_configs[i]) for i in range(c.image_config_count)], [_read_healthcheck(lib, c.healthchecks[i]) for i in range(c.healthcheck_count)])


def _read_id(lib: Library, c: Any) -> _Bytes:
    return lib.read(c.id)


@dataclasses.dataclass
class BuildOptions:
    context: _Bytes | None = None
    dockerfile: _Bytes | None = None
    network: Sequence[_Bytes] = ()
    routes: Sequence[Route] = ()
    args: Sequence[_Bytes] = ()
    target: _Bytes | None = None
    tag: _Bytes | None = None
    no_cache: bool = False
    stream: bool = False


def _write_build_options(memory: Memory, value: BuildOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_build_options"),
        "context": memory.string(value.context),
        "dockerfile": memory.string(value.dockerfile),
        "network": memory.strings(value.network),
        "network_count": len(value.network),
        "routes": memory.array("db_route", _write_route, value.routes),
        "route_count": len(value.routes),
        "args": memory.strings(value.args),
        "arg_count": len(value.args),
        "target": memory.string(value.target),
        "tag": memory.string(value.tag),
        "no_cache": value.no_cache,
        "stream": value.stream,
    }


@dataclasses.dataclass
class BaseOptions:
    image: _Bytes | None = None
    host_python: Python | None = None
    to_run: bool = False
    renew: bool = False


def _write_base_options(memory: Memory, value: BaseOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_base_options"),
        "image": memory.string(value.image),
        "host_python": memory.struct("db_python", _write_python, value.host_python),
        "to_run": value.to_run,
        "renew": value.renew,
    }


@dataclasses.dataclass
class RunOptions:
    timeout_ms: int = 0
    max_output: int = 0
    stream: bool = False
    merge_output: bool = False
    cwd: _Bytes | None = None
    env: Sequence[_Bytes] = ()
    input: _Bytes = b""
    args: Sequence[_Bytes] = ()
    user: _Bytes | None = None
    pty: bool = False


def _write_run_options(memory: Memory, value: RunOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_run_options"),
        "timeout_ms": value.timeout_ms,
        "max_output": value.max_output,
        "stream": value.stream,
        "merge_output": value.merge_output,
        "cwd": memory.string(value.cwd),
        "env": memory.strings(value.env),
        "env_count": len(value.env),
        "input": memory.buffer(value.input),
        "args": memory.strings(value.args),
        "arg_count": len(value.args),
        "user": memory.string(value.user),
        "pty": value.pty,
    }


class ExecutionError(NamedTuple):
    name: _Bytes
    value: _Bytes
    traceback: _Bytes


class Display(NamedTuple):
    object: int
    is_value: bool
    mime: _Bytes
    data: _Bytes


def _read_display(lib: Library, c: Any) -> Display:
    return Display(int(c.object), bool(c.is_value), lib.read(c.mime), lib.read(c.data))


class Result(NamedTuple):
    out: _Bytes
    err: _Bytes
    exit_code: int
    timed_out: bool
    truncated: bool
    running: bool
    exceeded: int
    text: _Bytes | None
    error: ExecutionError | None
    displays: list[Display]


def _read_result(lib: Library, c: Any) -> Result:
    return Result(lib.read(c.out), lib.read(c.err), int(c.exit_code), bool(c.timed_out), bool(c.truncated), bool(c.running), int(c.exceeded), lib.read(c.text) if c.text.data else None, ExecutionError(lib.read(c.error_name), lib.read(c.error_value), lib.read(c.error_traceback)) if c.error_name.data else None, [_read_display(lib, c.displays[i]) for i in range(c.display_count)])


class ProcessInfo(NamedTuple):
    pid: int
    ppid: int
    command: _Bytes


def _read_process_info(lib: Library, c: Any) -> ProcessInfo:
    return ProcessInfo(int(c.pid), int(c.ppid), lib.read(c.command))


def _read_processes(lib: Library, c: Any) -> list[ProcessInfo]:
    return [_read_process_info(lib, c.processes[i]) for i in range(c.process_count)]


def _read_names(lib: Library, c: Any) -> list[_Bytes]:
    return [lib.read(c.names[i]) for i in range(c.name_count)]


def _read_exists(lib: Library, c: Any) -> bool:
    return bool(c.exists)


class Timespec(NamedTuple):
    sec: int
    nsec: int


def _read_timespec(lib: Library, c: Any) -> Timespec:
    return Timespec(int(c.sec), int(c.nsec))


class FileStatus(NamedTuple):
    mode: int
    uid: int
    gid: int
    inode: int
    device: int
    links: int
    special_device: int
    size: int
    block_size: int
    blocks: int
    accessed: Timespec
    modified: Timespec
    changed: Timespec


def _read_file_status(lib: Library, c: Any) -> FileStatus:
    return FileStatus(int(c.mode), int(c.uid), int(c.gid), int(c.inode), int(c.device), int(c.links), int(c.special_device), int(c.size), int(c.block_size), int(c.blocks), _read_timespec(lib, c.accessed), _read_timespec(lib, c.modified), _read_timespec(lib, c.changed))


def _read_status(lib: Library, c: Any) -> FileStatus:
    return _read_file_status(lib, c.status)


class Started(NamedTuple):
    process: int
    pid: int
    running: bool


def _read_started(lib: Library, c: Any) -> Started:
    return Started(int(c.process), int(c.pid), bool(c.running))


class Diff(NamedTuple):
    changes: list[Change]
    forms: list[Form]
    names: list[_Bytes]


def _read_diff(lib: Library, c: Any) -> Diff:
    return Diff([_read_change(lib, c.changes[i]) for i in range(c.change_count)], [_read_form(lib, c.forms[i]) for i in range(c.form_count)], [lib.read(c.names[i]) for i in range(c.name_count)])


@dataclasses.dataclass
class RawDiffOptions:
    paths: Sequence[_Bytes] = ()


def _write_raw_diff_options(memory: Memory, value: RawDiffOptions) -> dict[str, Any]:
    return {
        "size": memory.sizeof("db_raw_diff_options"),
        "paths": memory.strings(value.paths),
        "path_count": len(value.paths),
    }


def store_open(options: StoreOptions | None) -> Call[OpenedStore]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_store_open, [memory.struct("db_store_options", _write_store_options, options)], _read_opened_store, memory)


def store_default() -> _Bytes:
    lib = library()
    slot = lib.ffi.new("db_result **")
    lib.check(lib.c.db_store_default(slot))
    return lib.take(slot[0], _read_name)


def probe(options: StoreOptions | None) -> Call[list[Check]]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_probe, [memory.struct("db_store_options", _write_store_options, options)], _read_checks, memory)


def store_survey(path: _Bytes | None) -> Call[Survey]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_store_survey, [memory.string(path)], _read_survey, memory)


def git_patch(changes: Sequence[Change], forms: Sequence[Form]) -> Call[_Bytes]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_git_patch, [memory.array("db_change", _write_change, changes), len(changes), memory.array("db_form", _write_form, forms), len(forms)], _read_data, memory)


def renames(changes: Sequence[Change], forms: Sequence[Form]) -> Call[list[Rename]]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_renames, [memory.array("db_change", _write_change, changes), len(changes), memory.array("db_form", _write_form, forms), len(forms)], _read_renames, memory)


def patch(changes: Sequence[Change]) -> Call[_Bytes]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_patch, [memory.array("db_change", _write_change, changes), len(changes)], _read_data, memory)


def apply(changes: Sequence[Change], host_path: _Bytes) -> Call[None]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_apply, [memory.array("db_change", _write_change, changes), len(changes), host_path], _read_nothing, memory)


def log_read(level: int) -> list[LogRecord]:
    lib = library()
    slot = lib.ffi.new("db_result **")
    lib.check(lib.c.db_log_read(level, slot))
    return lib.take(slot[0], _read_log)


def store_close(store: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_close, [store], _read_nothing)


def store_settle(store: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_settle, [store], _read_nothing)


def store_stats(store: int) -> Stats:
    lib = library()
    slot = lib.ffi.new("db_stats *", [lib.ffi.sizeof("db_stats")])
    lib.check(lib.c.db_store_stats(store, slot))
    return _read_stats(lib, slot)


def sandbox_open(store: int, options: SandboxOptions | None) -> Call[Sandboxes]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_sandbox_open, [store, memory.struct("db_sandbox_options", _write_sandbox_options, options)], _read_sandboxes, memory)


def store_checkpoints(store: int) -> list[int]:
    lib = library()
    slot = lib.ffi.new("db_result **")
    lib.check(lib.c.db_store_checkpoints(store, slot))
    return lib.take(slot[0], _read_checkpoints)


def checkpoint_find(store: int, sandbox: int, id_or_name: _Bytes) -> CheckpointInfo:
    lib = library()
    slot = lib.ffi.new("db_result **")
    lib.check(lib.c.db_checkpoint_find(store, sandbox, id_or_name, slot))
    return lib.take(slot[0], _read_checkpoint_info)


def store_load(store: int, host_path: _Bytes) -> Call[CheckpointInfo]:
    lib = library()
    return Call(lib, lib.c.db_store_load, [store, host_path], _read_checkpoint_info)


def store_gc(store: int) -> Call[int]:
    lib = library()
    return Call(lib, lib.c.db_store_gc, [store], _read_bytes)


def store_usage(store: int) -> Call[Usage]:
    lib = library()
    return Call(lib, lib.c.db_store_usage, [store], _read_usage)


def store_remove_damaged(store: int, id: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_store_remove_damaged, [store, id], _read_nothing)


def store_images(store: int) -> Call[Images]:
    lib = library()
    return Call(lib, lib.c.db_store_images, [store], _read_images)


def image_pull(store: int, source: _Bytes) -> Call[Images]:
    lib = library()
    return Call(lib, lib.c.db_image_pull, [store, source], _read_images)


def image_resolve(store: int, id_or_source: _Bytes) -> Call[_Bytes]:
    lib = library()
    return Call(lib, lib.c.db_image_resolve, [store, id_or_source], _read_id)


def image_build(store: int, options: BuildOptions | None) -> Call[Images]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_image_build, [store, memory.struct("db_build_options", _write_build_options, options)], _read_images, memory)


def build_cache_clear(store: int) -> Call[int]:
    lib = library()
    return Call(lib, lib.c.db_build_cache_clear, [store], _read_bytes)


def image_save(store: int, id_or_source: _Bytes, host_path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_image_save, [store, id_or_source, host_path], _read_nothing)


def image_remove(store: int, id_or_source: _Bytes) -> Call[Images]:
    lib = library()
    return Call(lib, lib.c.db_image_remove, [store, id_or_source], _read_images)


def microvm_kernel(store: int, host_path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_microvm_kernel, [store, host_path], _read_nothing)


def microvm_base(store: int, options: BaseOptions | None) -> Call[_Bytes]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_microvm_base, [store, memory.struct("db_base_options", _write_base_options, options)], _read_name, memory)


def run(sandbox: int, command: _Bytes, options: RunOptions | None) -> Call[Result]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_run, [sandbox, command, memory.struct("db_run_options", _write_run_options, options)], _read_result, memory)


def shell(sandbox: int, command: _Bytes, options: RunOptions | None) -> Call[Result]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_shell, [sandbox, command, memory.struct("db_run_options", _write_run_options, options)], _read_result, memory)


def run_code(sandbox: int, source: _Bytes, options: RunOptions | None) -> Call[Result]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_run_code, [sandbox, source, len(source), memory.struct("db_run_options", _write_run_options, options)], _read_result, memory)


def restart_interpreter(sandbox: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_restart_interpreter, [sandbox], _read_nothing)


def variable_set(sandbox: int, name: _Bytes, value: _Bytes, options: RunOptions | None) -> Call[Result]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_variable_set, [sandbox, name, value, len(value), memory.struct("db_run_options", _write_run_options, options)], _read_result, memory)


def variable_get(sandbox: int, name: _Bytes, options: RunOptions | None) -> Call[Result]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_variable_get, [sandbox, name, memory.struct("db_run_options", _write_run_options, options)], _read_result, memory)


def processes(sandbox: int) -> Call[list[ProcessInfo]]:
    lib = library()
    return Call(lib, lib.c.db_processes, [sandbox], _read_processes)


def file_read(sandbox: int, path: _Bytes) -> Call[_Bytes]:
    lib = library()
    return Call(lib, lib.c.db_file_read, [sandbox, path], _read_data)


def file_write(sandbox: int, path: _Bytes, data: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_file_write, [sandbox, path, data, len(data)], _read_nothing)


def file_write_as(sandbox: int, path: _Bytes, data: _Bytes, user: _Bytes | None) -> Call[None]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_file_write_as, [sandbox, path, data, len(data), memory.string(user)], _read_nothing, memory)


def file_list(sandbox: int, path: _Bytes) -> Call[list[_Bytes]]:
    lib = library()
    return Call(lib, lib.c.db_file_list, [sandbox, path], _read_names)


def file_exists(sandbox: int, path: _Bytes) -> Call[bool]:
    lib = library()
    return Call(lib, lib.c.db_file_exists, [sandbox, path], _read_exists)


def file_stat(sandbox: int, path: _Bytes, follow: bool) -> Call[FileStatus]:
    lib = library()
    return Call(lib, lib.c.db_file_stat, [sandbox, path, follow], _read_status)


def file_mkdir(sandbox: int, path: _Bytes, mode: int, flags: int, user: _Bytes | None) -> Call[None]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_file_mkdir, [sandbox, path, mode, flags, memory.string(user)], _read_nothing, memory)


def file_rename(sandbox: int, old_path: _Bytes, new_path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_file_rename, [sandbox, old_path, new_path], _read_nothing)


def file_remove(sandbox: int, path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_file_remove, [sandbox, path], _read_nothing)


def start(sandbox: int, command: _Bytes, options: RunOptions | None) -> Call[Started]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_start, [sandbox, command, memory.struct("db_run_options", _write_run_options, options)], _read_started, memory)


def file_upload(sandbox: int, host_path: _Bytes, path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_file_upload, [sandbox, host_path, path], _read_nothing)


def file_upload_as(sandbox: int, host_path: _Bytes, path: _Bytes, user: _Bytes | None) -> Call[None]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_file_upload_as, [sandbox, host_path, path, memory.string(user)], _read_nothing, memory)


def file_download(sandbox: int, path: _Bytes, host_path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_file_download, [sandbox, path, host_path], _read_nothing)


def checkpoint(sandbox: int, name: _Bytes | None) -> Call[CheckpointInfo]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_checkpoint, [sandbox, memory.string(name)], _read_checkpoint_info, memory)


def rollback(sandbox: int, checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_rollback, [sandbox, checkpoint], _read_nothing)


def rollback_files(sandbox: int, checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_rollback_files, [sandbox, checkpoint], _read_nothing)


def fork(sandbox: int, count: int, flags: int) -> Call[Sandboxes]:
    lib = library()
    return Call(lib, lib.c.db_fork, [sandbox, count, flags], _read_sandboxes)


def diff(sandbox: int, since: int) -> Call[Diff]:
    lib = library()
    return Call(lib, lib.c.db_diff, [sandbox, since], _read_diff)


def raw_diff(sandbox: int, since: int, options: RawDiffOptions | None) -> Call[Diff]:
    lib = library()
    memory = Memory(lib)
    return Call(lib, lib.c.db_raw_diff, [sandbox, since, memory.struct("db_raw_diff_options", _write_raw_diff_options, options)], _read_diff, memory)


def limit(sandbox: int, which: int) -> int:
    lib = library()
    slot = lib.ffi.new("int64_t *")
    lib.check(lib.c.db_limit(sandbox, which, slot))
    return int(slot[0])


def expose(sandbox: int, port: int) -> int:
    lib = library()
    slot = lib.ffi.new("int *")
    lib.check(lib.c.db_expose(sandbox, port, slot))
    return int(slot[0])


def close(sandbox: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_close, [sandbox], _read_nothing)


def checkpoint_describe(checkpoint: int) -> CheckpointInfo:
    lib = library()
    slot = lib.ffi.new("db_result **")
    lib.check(lib.c.db_checkpoint_describe(checkpoint, slot))
    return lib.take(slot[0], _read_checkpoint_info)


def checkpoint_fork(checkpoint: int, count: int, flags: int) -> Call[Sandboxes]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_fork, [checkpoint, count, flags], _read_sandboxes)


def checkpoint_diff(checkpoint: int, since: int) -> Call[Diff]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_diff, [checkpoint, since], _read_diff)


def checkpoint_persist(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_persist, [checkpoint], _read_nothing)


def checkpoint_memory(checkpoint: int) -> Call[int]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_memory, [checkpoint], _read_bytes)


def checkpoint_evict(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_evict, [checkpoint], _read_nothing)


def checkpoint_save(checkpoint: int, host_path: _Bytes) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_save, [checkpoint, host_path], _read_nothing)


def release(checkpoint: int) -> None:
    lib = library()
    lib.check(lib.c.db_release(checkpoint))


def checkpoint_remove(checkpoint: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_checkpoint_remove, [checkpoint], _read_nothing)


def process_wait(process: int, timeout_ms: int) -> Call[Result]:
    lib = library()
    return Call(lib, lib.c.db_process_wait, [process, timeout_ms], _read_result)


def process_read(process: int, timeout_ms: int) -> Call[Result]:
    lib = library()
    return Call(lib, lib.c.db_process_read, [process, timeout_ms], _read_result)


def process_send(process: int, data: _Bytes, close_input: bool) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_process_send, [process, data, len(data), close_input], _read_nothing)


def process_resize(process: int, rows: int, columns: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_process_resize, [process, rows, columns], _read_nothing)


def process_kill(process: int, signal: int) -> Call[None]:
    lib = library()
    return Call(lib, lib.c.db_process_kill, [process, signal], _read_nothing)


def process_free(process: int) -> None:
    lib = library()
    lib.c.db_process_free(process)
