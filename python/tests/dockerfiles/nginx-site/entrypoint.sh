#!/bin/sh
(until curl -fs -o /dev/null http://127.0.0.1:8080/; do sleep 0.02; done; echo ready) &
exec "$@"
