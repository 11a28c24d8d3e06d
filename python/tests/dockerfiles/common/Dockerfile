# What most of the tasks start from, as Terminal-Bench's start from a few shared images.
ARG BASE
FROM $BASE
ARG MIRROR
ARG DEBIAN_FRONTEND=noninteractive
RUN --mount=type=cache,target=/var/cache/apt \
    echo "deb [trusted=yes] $MIRROR ./" > /etc/apt/sources.list \
    && apt-get update \
    && apt-get install -y --no-install-recommends curl jq make sqlite3 sudo
WORKDIR /app
