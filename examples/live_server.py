"""A server that keeps a counter in memory is killed, and a rollback brings it back with its count."""

import deltabox

SERVER = """
import itertools, socket
with socket.create_server(("127.0.0.1", 8000)) as server:
    print("listening", flush=True)
    for count in itertools.count(1):
        with server.accept()[0] as client:
            client.sendall(b"visit %d" % count)
"""
VISIT = "cat < /dev/tcp/127.0.0.1/8000"

with deltabox.Sandbox() as box:
    box.files.write("server.py", SERVER)
    server = box.start("python3 server.py")
    server.read(timeout=30)
    print(box.shell(VISIT).stdout)  # visit 1

    with box.trial():
        print(box.shell(VISIT).stdout)  # visit 2
        server.kill()
        server.wait()

    print(box.shell(VISIT).stdout)  # visit 2 again
