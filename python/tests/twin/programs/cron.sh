# Each round starts cron anew, since a job for @reboot need not wait for the next minute.
prepare() {
    useradd -m worker
    mkdir -p /var/spool/cron/crontabs
    rm -f /etc/crontab /etc/cron.d/*
}

round() {
    echo "@reboot { id; echo $n; } >new; sleep 0.1; mv new done" | crontab -u worker -
    rm -f /run/crond.reboot /home/worker/done
    cron -f &
    until [[ -e /home/worker/done ]]; do sleep 0.02; done
    cat /home/worker/done
    stat -c '%U %a' /home/worker/done /var/spool/cron/crontabs/worker
    while pgrep -x cron -P $! >/dev/null; do sleep 0.02; done # its child holds the lock too
    kill $!
    wait $! || true
}
