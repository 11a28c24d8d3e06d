"""The forms that a task's configuration can take."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from inspect_ai.util import ComposeConfig, SandboxEnvironmentConfigType, is_dockerfile
from pydantic import AfterValidator, BaseModel, model_validator

from .._containers import compose
from .._containers.compose import Service
from .._containers.definition import Build, Definition

_METADATA = "SAMPLE_METADATA_"

# Inspect loads a task in the task's directory, and runs it elsewhere.
_HostPath = Annotated[str | Path, AfterValidator(os.path.abspath)]
_Image = Annotated[str, AfterValidator(lambda name: os.path.abspath(name) if name.startswith(("./", "../")) else name)]


class DeltaBoxConfig(BaseModel, frozen=True, extra="forbid"):
    """The options of `Sandbox()`, and what to do once before the samples are forked."""

    image: _Image | None = None
    dockerfile: _HostPath | None = None
    build_network: bool | tuple[str, ...] = True
    setup: str | None = None
    setup_timeout: float | None = 600.0
    workspace: _HostPath | None = None
    user: str | None = None
    workdir: str | None = None
    mounts: dict[str, _HostPath] | None = None
    env: dict[str, str] | None = None
    network: bool | tuple[str, ...] = False
    memory: int | str | None = None
    pids: int | None = None
    disk: int | str | None = None
    cpus: int | None = None
    engine: str = "auto"

    @model_validator(mode="after")
    def _has_one_root(self) -> DeltaBoxConfig:
        if self.image and self.dockerfile:
            raise ValueError("give an image or a dockerfile, and not both")
        return self

    def __hash__(self) -> int:
        return hash(
            json.dumps(self.model_dump(), sort_keys=True, default=str)
        )  # Inspect needs one, and a dict has none


def service_of(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, Any]) -> Service:
    if config is None:
        config = DeltaBoxConfig()
    elif is_dockerfile(config):
        config = DeltaBoxConfig(dockerfile=config)
    if isinstance(config, DeltaBoxConfig):
        return Service("default", _definition(config))

    if isinstance(config, str):
        own = {_METADATA + name.replace(" ", "_").upper(): str(value) for name, value in metadata.items()}
        service = compose.read(Path(config), os.environ | own)
    elif isinstance(config, ComposeConfig):
        service = compose.convert(config.model_dump(by_alias=True, exclude_none=True), Path.cwd(), os.environ)
    else:
        raise TypeError(f"DeltaBox takes a path, a DeltaBoxConfig or a ComposeConfig, not {type(config).__name__}")
    if service.definition.image is None:
        raise ValueError(f"the service {service.name} has neither image nor build")
    options = {"network": True, **service.definition.options}
    return Service(service.name, dataclasses.replace(service.definition, options=options))


def depends_on_sample(config: SandboxEnvironmentConfigType | None) -> bool:
    return isinstance(config, str) and not is_dockerfile(config) and _METADATA.encode() in Path(config).read_bytes()


def _definition(config: DeltaBoxConfig) -> Definition:
    image: Build | str | None = config.image
    if config.dockerfile:
        context, name = os.path.split(config.dockerfile)
        image = Build(context, name, network=config.build_network)
    return Definition(
        image,
        config.model_dump(exclude={"image", "dockerfile", "build_network", "setup", "setup_timeout"}),
        command=["tail", "-f", "/dev/null"],  # what Inspect gives a Dockerfile's entry point
        setup=config.setup,
        setup_timeout=config.setup_timeout,
    )
