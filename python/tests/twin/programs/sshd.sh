# Logins as another user, with a terminal. Before each, a part of sshd runs in its chroot, under its seccomp filter.
keys=/tmp/keys

prepare() {
    useradd -m -s /bin/bash guest
    mkdir -p $keys /run/sshd
    for key in host guest; do ssh-keygen -q -t ed25519 -N '' -f $keys/$key; done
    install -d -o guest -g guest -m 700 /home/guest/.ssh
    install -o guest -g guest -m 600 $keys/guest.pub /home/guest/.ssh/authorized_keys
    printf '%s\n' 'ListenAddress 127.0.0.1:2222' "HostKey $keys/host" 'UsePAM yes' 'LogLevel ERROR' >$keys/config
    echo "[127.0.0.1]:2222 $(<$keys/host.pub)" >$keys/known
}

round() {
    if ((n == 1)); then
        /usr/sbin/sshd -f $keys/config
        until [[ -s /run/sshd.pid ]]; do sleep 0.02; done
    fi
    ssh -F none -ttn -p 2222 -i $keys/guest -o UserKnownHostsFile=$keys/known -o KexAlgorithms=curve25519-sha256 guest@127.0.0.1 \
        "id; stat -c %U \$(tty); echo $n >>visits; sleep 0.1; wc -l visits; stat -c %U:%G visits"
}
