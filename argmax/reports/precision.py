"""Warns whoever compares runs that one of them did not run in the numeric precision that it is listed under."""

import logging
from typing import Any

logger = logging.getLogger(__name__)


def warn_of_unused_precision(run: str, asked: str | None, summary: dict[str, Any]) -> None:
    """Warn if a run's summary shows another precision than the one, `asked`, that its config set.

    `run` names the run in the warning. There is none if `asked` is None or the summary has no precision.
    """
    if asked and summary.get("precision", asked) != asked:
        logger.warning("%s asks for precision %s, but ran in %s.", run, asked, summary["precision"])
