test "$(id -un) $(id -Gn) $PWD" = "agent agent deploy /home/agent"
test "$(stat -c '%U:%G %a' /app/releases /app/releases/first /usr/bin/sudo)" = "root:deploy 2770
agent:deploy 644
root:root 4755"
test "$(sudo -n cat /app/token | sha256sum)" = "$(cat /app/releases/first)"
if sudo -n id; then exit 1; fi
