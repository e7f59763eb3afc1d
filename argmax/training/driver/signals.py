"""Holds back Ctrl-C and SIGTERM until training is between steps."""

import signal
import threading
from typing import Any, Self


class Interruption:
    """A context manager that holds back Ctrl-C and SIGTERM, and is true once one of them has come.

    Leaving the block then raises the signal's exception. A second Ctrl-C raises KeyboardInterrupt at once.
    """

    def __init__(self) -> None:
        self._received: int | None = None
        self._previous: dict[int, Any] = {}

    def __bool__(self) -> bool:
        return self._received is not None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self._received is not None and error is None:
            if callable(handler := self._previous[self._received]):
                handler(self._received, None)
            self.raise_if_received()

    def raise_if_received(self) -> None:
        """Raise KeyboardInterrupt if Ctrl-C has come, or SystemExit if SIGTERM has."""
        if self._received is not None:
            raise KeyboardInterrupt if self._received == signal.SIGINT else SystemExit(128 + self._received)

    def _note(self, number: int, frame: object) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
