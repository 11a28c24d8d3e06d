FROM tasks/common
RUN mkdir -p /etc/ssh /run/sshd && echo 'HostKey /etc/ssh/ssh_host_ed25519_key' > /etc/ssh/sshd_config \
    && apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-confold openssh-server
RUN useradd --create-home --password '*' guest \
    && ssh-keygen -q -t ed25519 -N '' -f /app/key \
    && install -D -o guest -g guest -m 600 /app/key.pub /home/guest/.ssh/authorized_keys
CMD ["/bin/sh", "-c", "/usr/sbin/sshd -p 2222 && until [ -s /run/sshd.pid ]; do sleep 0.02; done && echo ready"]
