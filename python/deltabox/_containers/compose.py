"""A Compose file with one service. Each key that is read is taken out, and whatever is left is refused by name."""

from __future__ import annotations

import dataclasses
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dotenv
import yaml

from .. import _arguments as arguments
from .._images import Healthcheck, healthcheck
from .definition import Build, Definition
from .variables import substitute

# These make no difference to what runs in a sandbox.
_WITHOUT_EFFECT = (
    *("container_name", "expose", "init", "labels", "logging", "mem_reservation"),
    *("stdin_open", "stop_grace_period", "stop_signal", "tty"),
)
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_DURATION = re.compile(rf"(\d+(?:\.\d+)?)({'|'.join(_SECONDS)})")


class _Loader(yaml.SafeLoader):
    """Keeps scalars as they are written. YAML 1.1 would turn `no` into False, and 3.10 into 3.1."""


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


class _Section:
    def __init__(self, path: str, keys: Any) -> None:
        if keys is not None and not isinstance(keys, dict):
            raise ValueError(f"{path or 'the file'} must be a mapping")
        self._prefix = f"{path}." if path else ""
        self._keys = {name: value for name, value in (keys or {}).items() if not name.startswith(("x-", "x_"))}
        self._children: list[_Section] = []

    def names(self) -> list[str]:
        return list(self._keys)

    def take(self, name: str, kind: Any = str) -> Any:
        value = self._keys.pop(name, None)
        if value is not None and not isinstance(value, kind):
            raise ValueError(f"{self._prefix}{name} cannot be a {type(value).__name__}")
        return value

    def ignore(self, *names: str) -> None:
        for name in names:
            self.take(name, object)

    def choice(self, name: str, *supported: str) -> str | None:
        value: str | None = self.take(name)
        if value is not None and value not in supported:
            raise ValueError(f"DeltaBox does not support {self._prefix}{name}: {value}")
        return value

    def section(self, name: str, keys: Any = None) -> _Section:
        self._children.append(_Section(self._prefix + name, self._keys.pop(name, keys)))
        return self._children[-1]

    def left(self) -> Iterator[str]:
        yield from (self._prefix + name for name, value in self._keys.items() if value not in (None, [], {}))
        for child in self._children:
            yield from child.left()


@dataclasses.dataclass(frozen=True)
class Service:
    name: str
    definition: Definition
    """Its image is None if the file has none. Its options are only those that the file sets."""


def read(file: Path, variables: Mapping[str, str]) -> Service:
    try:
        document = yaml.load(file.read_bytes(), _Loader)
        return convert(document, file.absolute().parent, variables)
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{file}: {error}") from None


def convert(document: Any, directory: Path, variables: Mapping[str, str]) -> Service:
    variables = {**_read_env_file(directory / ".env"), **variables}
    top = _Section("", substitute(document, variables))
    top.ignore("version", "name")
    services = top.section("services")
    if len(names := services.names()) != 1:
        raise ValueError(f"DeltaBox runs exactly one service, and this has {len(names)}: {', '.join(names)}")
    service = services.section(names[0])
    service.ignore(*_WITHOUT_EFFECT)
    service.choice("restart", "no")
    service.choice("privileged", "false")
    service.choice("read_only", "false")
    service.choice("platform", "linux/amd64", "linux/x86_64", "linux")
    service.choice("pull_policy", "missing", "if_not_present", "build", "never")
    options = {
        "user": service.take("user") or None,
        "workdir": service.take("working_dir") or None,
        "env": _environment(service, directory, variables),
        "mounts": dict(_mount(service, volume, directory) for volume in service.take("volumes", list) or ()),
        "network": None if _is_connected(service, top.section("networks")) else False,
        **_limits(service),
    }
    definition = Definition(
        image=_image(service, directory, variables),
        options={name: value for name, value in options.items() if value is not None},
        entrypoint=_words(service.take("entrypoint", (str, list))),
        command=_words(service.take("command", (str, list))),
        healthcheck=_healthcheck(service.section("healthcheck")),
    )
    if left := list(top.left()):
        raise ValueError(f"DeltaBox does not support {', '.join(left)}")
    return Service(names[0], definition)


def _image(service: _Section, directory: Path, variables: Mapping[str, str]) -> Build | str | None:
    image: str | None = service.take("image")
    if (given := service.take("build", (str, dict))) is None:
        return image
    build = service.section("build", {"context": given} if isinstance(given, str) else given)
    if "://" in (context := build.take("context") or ".") or context.startswith("git@"):
        raise ValueError(f"DeltaBox does not support a remote context: {context}")
    return Build(
        context=str(directory / context),
        dockerfile=build.take("dockerfile") or "Dockerfile",
        args=_assignments(build.take("args", (list, dict)), variables),
        target=build.take("target"),
    )


def _words(command: str | list[str] | None) -> list[str] | None:
    return shlex.split(command) if isinstance(command, str) else command


def _environment(service: _Section, directory: Path, variables: Mapping[str, str]) -> dict[str, str]:
    files = service.take("env_file", (str, list)) or []
    found: dict[str, str] = {}
    for name in [files] if isinstance(files, str) else files:
        if not isinstance(name, str) or not (directory / name).is_file():
            raise ValueError(f"env_file must name files, and {name} is none")
        found |= _read_env_file(directory / name)
    return found | _assignments(service.take("environment", (list, dict)), variables)


def _read_env_file(file: Path) -> dict[str, str]:
    values = dotenv.dotenv_values(file, encoding="utf-8-sig")
    return {name: value for name, value in values.items() if value is not None}


def _assignments(given: list[str] | dict[str, str | None] | None, variables: Mapping[str, str]) -> dict[str, str]:
    """A name with no value takes the variable of that name, if there is one."""
    if isinstance(given, list):
        given = {name: value if sign else None for name, sign, value in (str(one).partition("=") for one in given)}
    values = {name: variables.get(name) if value is None else value for name, value in (given or {}).items()}
    return {name: value for name, value in values.items() if value is not None}


def _mount(service: _Section, volume: Any, directory: Path) -> tuple[str, str]:
    if isinstance(volume, str):
        source, target, flags, *_ = [*volume.split(":"), "", ""]
        supported = source.startswith((".", "/", "~")) and "ro" in flags.split(",")
    else:
        long = service.section("volumes", volume)
        source, target = long.take("source"), long.take("target")
        supported = long.take("type") == "bind" and long.take("read_only") == "true" and source and target
    if not supported:
        raise ValueError(f"DeltaBox supports only read-only binds as volumes, and not {volume}")
    return target, str(directory / Path(source).expanduser())


def _is_connected(service: _Section, networks: _Section) -> bool:
    declared = {name: networks.section(name) for name in networks.names()}
    for network in declared.values():
        network.choice("driver", "bridge")
    internal = {name for name, network in declared.items() if network.take("internal") == "true"}
    joined = service.take("networks", (list, dict)) or ["default"]
    if isinstance(joined, dict):
        service.section("networks", joined)
    return service.choice("network_mode", "none", "bridge") != "none" and not internal.issuperset(joined)


def _limits(service: _Section) -> dict[str, int | None]:
    resources = service.section("deploy").section("resources")
    resources.section("reservations").ignore("cpus", "memory")
    limits = resources.section("limits")
    memory, cpus, pids = (
        [service.take(short), limits.take(long)]
        for short, long in (("mem_limit", "memory"), ("cpus", "cpus"), ("pids_limit", "pids"))
    )
    # To Compose, nought and -1 mean no limit.
    return {
        "memory": arguments.size("the limit on memory", memory[0] or memory[1] or 0, lowest=0) or None,
        "cpus": math.ceil(float(cpus[0] or cpus[1] or 0)) or None,
        "pids": max(int(pids[0] or pids[1] or 0), 0) or None,
    }


def _healthcheck(section: _Section) -> Healthcheck | None:
    test = section.take("test", (str, list)) or []
    words = ["NONE"] if section.take("disable") == "true" else ["CMD-SHELL", test] if isinstance(test, str) else test
    if not words:
        return None  # the image's applies, so any times are refused
    if words[0] not in ("CMD", "CMD-SHELL", "NONE"):
        raise ValueError(f"a healthcheck's test must start with CMD, CMD-SHELL or NONE, not {words[0]}")
    section.ignore("start_interval")
    interval, timeout, start = (_seconds(section.take(name) or "") for name in ("interval", "timeout", "start_period"))
    return healthcheck(words, interval, timeout, start, int(section.take("retries") or 0))


def _seconds(duration: str) -> float:
    if _DURATION.sub("", duration):
        raise ValueError(f"{duration!r} is no duration such as 1m30s")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION.findall(duration))
