FROM tasks/common
RUN groupadd --gid 2000 deploy \
    && useradd --create-home --uid 1001 --groups deploy --shell /bin/bash agent \
    && install -d -g deploy -m 2770 /app/releases \
    && echo 'hunter2' > /app/token && chmod 600 /app/token
COPY --chmod=440 <<RULES /etc/sudoers.d/agent
agent ALL=(root) NOPASSWD: /usr/bin/cat /app/token
RULES
USER agent
WORKDIR /home/agent
RUN sudo cat /app/token | sha256sum > /app/releases/first
