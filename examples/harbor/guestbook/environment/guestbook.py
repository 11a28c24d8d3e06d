"""Keeps its guests in memory. Send a name to sign, or an empty line to read."""

import socketserver
import uuid

BOOK = uuid.uuid4()
guests = []


class Page(socketserver.StreamRequestHandler):
    def handle(self):
        if name := self.rfile.readline().decode().strip():
            guests.append(name)
        self.wfile.write(f"Book {BOOK} has {', '.join(guests)}\n".encode())


socketserver.TCPServer(("127.0.0.1", 8080), Page).serve_forever()
