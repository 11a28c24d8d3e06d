test "$(stat -c %U data/shop.db)" = shop
test "$(sudo -u shop sqlite3 data/shop.db 'PRAGMA integrity_check; SELECT sum(cents) FROM orders; DELETE FROM orders' | xargs)" = "ok 500500"
test ! -e /tmp/schema.sql
