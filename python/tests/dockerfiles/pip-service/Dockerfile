ARG BASE
FROM $BASE
ENV PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PYTHONUNBUFFERED=1
WORKDIR /app
COPY requirements*.txt ./
ARG PIP_INDEX_URL
RUN --mount=type=cache,target=/root/.cache/pip pip install -r requirements.txt
RUN cat > serve.py << 'PYTHON'
import http.server, itertools, sys
from greeting import greet

visits = itertools.count(1)

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{greet(self.path[1:])} {next(visits)}".encode())

server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("ready")
server.serve_forever()
PYTHON
EXPOSE 8000
ENTRYPOINT ["python3", "serve.py"]
CMD ["8000"]
