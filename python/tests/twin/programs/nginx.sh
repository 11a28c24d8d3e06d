# A master that stays root, and workers that store what they are sent as another user. Every third round has new workers.
site=/tmp/site

prepare() {
    useradd web
    install -d -o web -g web $site/files
    cat >$site/nginx.conf <<END
user web;
pid $site/pid;
worker_processes 2;
events {}
http {
    access_log off;
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $site/$kind;"; done)
    server { listen 127.0.0.1:8000; root $site/files; dav_methods PUT; create_full_put_path on; }
}
END
}

round() {
    if ((n == 1)); then nginx -e stderr -c $site/nginx.conf; fi
    curl -sS --noproxy '*' -X PUT -d "page $n" "http://127.0.0.1:8000/$n/page"
    curl -sS --noproxy '*' -w '\n' "http://127.0.0.1:8000/$n/page"
    stat -c '%U:%G %a' "$site/files/$n" "$site/files/$n/page"
    ps -o user= -p "$(<$site/pid)"
    if ((n % 3 == 1)); then ps -o user=,group= --ppid "$(<$site/pid)" | grep web | sort -u; fi
    if ((n % 3 == 2)); then kill -HUP "$(<$site/pid)"; fi
}
