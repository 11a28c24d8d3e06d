"""Prints what is in the working directory, less the paths that match an argument."""

import fnmatch
import hashlib
import json
import os
import stat
import sys
from pathlib import Path

found, first_names = {}, {}
for path in sorted(Path().rglob("*")):
    if any(fnmatch.fnmatch(str(path), pattern) for pattern in sys.argv[1:]):
        continue
    status = path.lstat()
    entry = [stat.filemode(status.st_mode), status.st_uid, status.st_gid]
    entry += [first_names.setdefault((status.st_dev, status.st_ino), str(path))]
    if stat.S_ISREG(status.st_mode):
        entry += [status.st_nlink, status.st_size, hashlib.sha256(path.read_bytes()).hexdigest()[:16]]
    elif stat.S_ISLNK(status.st_mode):
        entry.append(os.readlink(path))
    found[str(path)] = entry
print(json.dumps(found))
