FROM tasks/common
ARG REQUESTS=300
ENV LOG_DIR=/app/logs
RUN <<'PYTHON'
#!/usr/bin/env python3
import json, os
os.mkdir(os.environ["LOG_DIR"])
for day in range(3):
    with open(f"{os.environ['LOG_DIR']}/day-{day}.jsonl", "w") as log:
        for n in range(day, int(os.environ["REQUESTS"]), 3):
            print(json.dumps({"path": f"/item/{n % 7}", "status": 500 if n % 10 == 0 else 200}), file=log)
PYTHON
RUN gzip "$LOG_DIR/day-0.jsonl"
COPY --chmod=755 <<SCRIPT /usr/local/bin/failures
#!/bin/sh
zcat -f $LOG_DIR/* | jq -s "map(select(.status == \$1)) | length"
SCRIPT
