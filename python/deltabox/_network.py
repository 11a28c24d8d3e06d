"""What a sandbox may reach."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from . import _arguments as arguments
from ._raw import api


class Route:
    """A server that a sandbox may call with headers that it never sees, such as an API key.

    Inside, call `url`. It is plain HTTP as far as the proxy, which adds the headers and goes on to `origin`.
    """

    def __init__(self, origin: str, *, headers: Mapping[str, str]) -> None:
        self._encoded_origin = arguments.nonempty("origin", origin)
        if not isinstance(headers, Mapping):
            raise arguments.wrong_type("headers", "a mapping of str to str", headers)
        self._headers = [_header(name, value) for name, value in headers.items()]
        self._origin = origin

    def __repr__(self) -> str:
        return f"<Route to {self._origin}>"

    @property
    def origin(self) -> str:
        return self._origin

    @property
    def url(self) -> str:
        return "http://" + self._origin.partition("://")[2].rstrip("/")


Network = bool | Collection[str | Route]


def _header(name: str, value: str) -> bytes:
    if b":" in (encoded := arguments.nonempty("a header's name", name)):
        raise ValueError("a header's name must not contain ':'")
    if not isinstance(value, str) or "\0" in value:  # the message must not repeat the secret
        raise TypeError(f"the header {name} must be a str with no NUL")
    return encoded + b":" + value.encode()


def allowed_hosts(network: Network) -> list[bytes]:
    return [arguments.nonempty("a host in network", host) for host in _entries(network) if not isinstance(host, Route)]


def routes(network: Network) -> list[api.Route]:
    return [api.Route(route._encoded_origin, route._headers) for route in _entries(network) if isinstance(route, Route)]


def _entries(network: Network) -> Collection[str | Route]:
    if isinstance(network, bool):
        return ["*"] if network else []
    if isinstance(network, (str, bytes)) or not isinstance(network, Collection):
        raise arguments.wrong_type("network", "a bool, or a list of hosts and Routes", network)
    return network
