"""Serves the requests that set and get variables. The engine sends this and values.py with each of them."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedReader

    from serve import Server

server: "Server"
values = server.part("values")
values.standard = server.part("present").standard


def serve(requests: "BufferedReader", kind: bytes, size: int) -> None:
    """Read all of a request, which no interrupt may cut short, and then answer it."""
    line = requests.readline(size)
    name, size = line[:-1].decode("utf-8", "replace"), size - len(line)
    if kind == b"G":
        server.run(get, name)
        return
    try:
        held = [bytearray(size)]
    except MemoryError:
        held = []
        for start in range(0, size, 1 << 16):
            requests.read(min(size - start, 1 << 16))
    else:
        requests.readinto(held[0])

    def assign(name: str) -> None:
        if not held:
            raise MemoryError(f"the interpreter has no room for {size} bytes")
        values.assign(server.namespace, name, held.pop())  # freed before the reply, and so before a checkpoint

    server.run(assign, name)


def get(name: str) -> None:
    """Answer with one display, whose data is not joined into a copy."""
    pieces = values.look_up(server.namespace, name)
    server.fields += [(b"o", b""), (b"m", b"application/cbor")]
    server.fields += [(b"", piece) for piece in (b"d" + sum(map(len, pieces)).to_bytes(4, "little"), *pieces)]
