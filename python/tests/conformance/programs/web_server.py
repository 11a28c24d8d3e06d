"""The server of common.WebClient, with http.server."""

import http.server
import os
import sys

words = []
log = os.open("words.log", os.O_WRONLY | os.O_CREAT)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        words.append(self.path[1:])
        os.write(log, f"{words[-1]}\n".encode())
        self.answer("added")

    def do_GET(self):
        self.answer(" ".join([str(os.getpid()), *words]))

    def answer(self, text):
        self.send_response(200)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
