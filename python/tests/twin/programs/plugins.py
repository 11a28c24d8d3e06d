"""The dynamic loader knows a library under a new name by its device and inode, which it asks for without libc."""

import ctypes
import os
import shutil
import time

from rounds import rounds

first = ctypes.CDLL("./plugin.so")
for number in rounds():
    os.symlink("plugin.so", f"symlink{number}.so")
    os.link("plugin.so", f"link{number}.so")
    shutil.copy("plugin.so", f"copy{number}.so")
    print(first.count(), [ctypes.CDLL(f"./{kind}{number}.so").count() for kind in ("symlink", "link", "copy")])
    time.sleep(0.05)
