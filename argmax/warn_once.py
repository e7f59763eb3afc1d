"""`WarnOnce`, for warnings that would otherwise repeat at every step."""

import logging
from collections.abc import Hashable


class WarnOnce:
    """Logs each topic's warning the first time that it comes up, and never again.

    Each agent or run has its own, so a second agent in the same process is warned too.

    Attributes:
        topics: The topics that have had their warning.
    """

    def __init__(self, logger: logging.Logger) -> None:
        self.topics: set[Hashable] = set()
        self._logger = logger

    def __call__(self, topic: Hashable, message: str, *arguments: object) -> None:
        """Warn unless `topic` has had its warning. `message` and `arguments` are as for `Logger.warning`."""
        if topic not in self.topics:
            self.topics.add(topic)
            self._logger.warning(message, *arguments)
