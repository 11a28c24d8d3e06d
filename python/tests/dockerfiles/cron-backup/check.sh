kill -0 "$(cat /run/crond.pid)"
test "$(stat -c '%U:%G %a' /var/spool/cron/crontabs/clerk /usr/bin/crontab | xargs)" = "clerk:crontab 600 root:crontab 2755"
su clerk -c 'crontab -l | cut -d" " -f6- | sh -e'
test "$(tar xzOf backups/ledgers.tgz ledgers/2026.csv) $(stat -c %U backups/ledgers.tgz)" = "rent,120 clerk"
