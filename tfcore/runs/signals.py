"""Putting off Ctrl-C and SIGTERM until the run can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Signals:
    """Holds the first signal as `pending`. A second one stops the program at once."""

    def __init__(self) -> None:
        self.pending: BaseException | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        # Only the main thread may set handlers, and only it is sent signals.
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
        before = {number: signal.signal(number, self._hold) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def raise_pending(self) -> None:
        pending, self.pending = self.pending, None
        if pending:
            raise pending

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self.raise_pending()
        self.pending = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
