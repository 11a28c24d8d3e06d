FROM python:3.12-slim
WORKDIR /app
COPY guestbook.py .
ENTRYPOINT ["sh", "-c", "python3 guestbook.py & exec \"$@\"", "entrypoint"]
