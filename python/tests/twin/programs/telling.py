"""Can tell that it was disturbed, by the file that a timeline writes, and says so in the file that it is given."""

import os
import sys
import time

from rounds import rounds

for _ in rounds():
    time.sleep(0.01)
with open(sys.argv[1], "a") as file:
    print(os.path.exists("/tmp/tick"), file=file)
