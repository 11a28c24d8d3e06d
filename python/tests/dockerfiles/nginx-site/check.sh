test "$(curl -fsS http://127.0.0.1:8080/)" = "<h1>It works</h1>"
test "$(curl -fsS -X PUT http://127.0.0.1:8080/echo/me)" = "PUT /echo/me"
test "$(stat -c %U /app/site/index.html)" = www-data
