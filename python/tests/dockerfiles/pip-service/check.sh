# The server counts its visits in memory, so each check after the checkpoint is the first.
exec 3<>/dev/tcp/127.0.0.1/8000
printf 'GET /agent HTTP/1.0\r\n\r\n' >&3
test "$(tail -1 <&3)" = "hello, agent 1"
test ! -e /root/.cache
