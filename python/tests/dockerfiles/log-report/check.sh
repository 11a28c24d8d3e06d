test "$(failures 500)" = 30
test "$(failures 200)" = 270
test -z "${REQUESTS-}"
