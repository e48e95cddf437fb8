"""How long one request may wait, for all that it waits for together."""

import threading
import time

# Label Studio gives up after 100 s, and then nobody learns why.
CLICK_SECONDS = 90


class Patience:
    def __init__(self, stopping: threading.Event, seconds: float = CLICK_SECONDS) -> None:
        self._stopping = stopping
        self._deadline = time.monotonic() + seconds

    def pause(self, seconds: float = 0.01) -> bool:
        """Sleeps, unless it is time to give up. Returns whether to try again."""
        return time.monotonic() < self._deadline and not self._stopping.wait(seconds)

    def at_most(self, seconds: float) -> Patience:
        return Patience(self._stopping, min(seconds, self._deadline - time.monotonic()))
