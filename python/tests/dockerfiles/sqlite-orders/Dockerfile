FROM tasks/common
RUN useradd --system shop && install -d -o shop -g shop /app/data
USER shop
RUN --mount=type=bind,source=schema.sql,target=/tmp/schema.sql sqlite3 data/shop.db < /tmp/schema.sql
RUN sqlite3 data/shop.db <<SQL
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
INSERT INTO orders SELECT i, 'customer ' || (i % 10), i FROM n;
SQL
USER root
VOLUME /app/data
