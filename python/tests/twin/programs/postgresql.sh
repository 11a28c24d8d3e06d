# A cluster of its own user's, which knows its clients by the credentials of their sockets.
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH
cluster=/tmp/cluster

as() { (cd /tmp && setpriv --reuid="$1" --regid="$1" --init-groups "${@:2}"); }

prepare() {
    useradd dba
    useradd client
    install -d -o dba -g dba -m 700 $cluster
    as dba initdb --no-sync --auth=peer --locale=C $cluster
}

round() {
    if ((n == 1)); then
        as dba pg_ctl -s -w -t "$PATIENCE" -D $cluster -l /tmp/server.log -o "-k /tmp -h '' -c fsync=off -c shared_buffers=4MB" start
        as dba psql -Xqh /tmp postgres -c 'CREATE USER client; CREATE TABLE visits (who name); GRANT ALL ON visits TO client'
    fi
    as client psql -XAtqh /tmp postgres -c 'INSERT INTO visits VALUES (current_user); SELECT who, count(*) FROM visits GROUP BY who'
    as client psql -XAtqh /tmp -U dba postgres -c 'SELECT 1' 2>&1 | grep -o 'Peer authentication failed' || true
    find $cluster/global $cluster/postmaster.pid /tmp/.s.PGSQL.5432 -ignore_readdir_race -name '*.init*' -o -printf '%u:%g %y %m\n' | sort -u
    ipcs -m | awk '/^0x/ { print $3, $4 }'
}
