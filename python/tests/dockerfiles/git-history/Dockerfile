FROM tasks/common
# The mirror has no git, so the test serves the host's, with its libraries.
ARG FILES
ADD --unpack=true $FILES/git.tar /opt/git/
RUN ln -s /opt/git/git /usr/local/bin/git
ENV GIT_AUTHOR_NAME=Dev GIT_AUTHOR_EMAIL=dev@example.org GIT_COMMITTER_NAME=Dev GIT_COMMITTER_EMAIL=dev@example.org
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
WORKDIR site
RUN <<HISTORY
git init -q -b main
for page in home about; do
    echo "# ${page^}" > $page.md
    git add . && git commit -qm "Add $page"
done
HISTORY
RUN git checkout -q --detach && echo "Lost work" >> about.md && git commit -qam "Move to the new city" && git checkout -q main
