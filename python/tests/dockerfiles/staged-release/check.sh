test "$(echo one two three | wordcount)" = "wordcount 2.1: 3"
test "$(ls -A /usr/src/wordcount | xargs)" = "Makefile src"
test ! -e /usr/bin/make
