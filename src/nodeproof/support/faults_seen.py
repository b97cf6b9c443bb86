"""Whether this process has learnt of a fault. A command that is cut off before its verdict still exits with 1 then."""

import threading

FAULT_SEEN = threading.Event()
