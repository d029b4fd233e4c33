"""Runs moto so that a message goes to one receiver at a time.

Moto has no lock between seeing a message and hiding it, so threads here switch only when they wait.
"""

import sys
import time

from moto import server
from moto.sqs.models import Queue

wait_for_messages = Queue.wait_for_messages


def pause_and_wait(self: Queue, timeout: int) -> None:
    # Behind a busy FIFO group the wait ends at once, and a long poll would starve the others.
    time.sleep(0.005)
    wait_for_messages(self, timeout)


Queue.wait_for_messages = pause_and_wait  # type: ignore[method-assign]
sys.setswitchinterval(60)
server.main()
