"""Shows progress on standard error: a bar on a terminal, and plain lines elsewhere. A notebook gets a curve."""

import collections
import contextlib
import datetime
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any, Self

from argmax.storage.scores import score_text
from argmax.training.logs.episode_returns import Episode
from argmax.training.logs.notebook_view import NotebookView

RECENT_EPISODES = 20
SECONDS_BETWEEN_LINES = 10.0
SECONDS_BETWEEN_REDRAWS = 0.25


class Progress:
    """The progress display of one phase, from the count `done` to `total`, with the rate and the recent mean return."""

    def __init__(self, done: int, total: int, unit: str = "steps", show: bool = True) -> None:
        self._total = total
        self._unit = unit
        self._show = show and done < total
        self._scores: collections.deque[float] = collections.deque(maxlen=RECENT_EPISODES)
        self._done = done
        self._shown = done
        self._shown_at = time.monotonic()
        self._bar: Any = None
        self._points: list[tuple[int, float]] = []
        self._view = NotebookView() if self._show and _in_a_notebook() else None
        if self._show and sys.stderr.isatty() and not self._view:
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {n:,}/{total:,}{postfix}, {rate_noinv_fmt}, {remaining} left"
            self._bar = tqdm(
                total=total, initial=done, unit=f" {unit}", bar_format=layout, smoothing=0.05, dynamic_ncols=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._draw()
        if self._bar is not None:
            self._bar.close()

    def add_episodes(self, episodes: list[Episode]) -> None:
        """Add episodes that have ended to the recent mean return, and to a notebook's learning curve."""
        if self._view:
            self._points += [(episode.step, episode.score) for episode in episodes]
        self._scores.extend(episode.score for episode in episodes)

    def update(self, done: int) -> None:
        """Set the count of steps or updates done, and redraw the display if enough time has passed."""
        self._done = done
        is_live = self._bar is not None or self._view
        if time.monotonic() - self._shown_at > (SECONDS_BETWEEN_REDRAWS if is_live else SECONDS_BETWEEN_LINES):
            self._draw()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """A block whose time does not count toward the rate that is shown."""
        started = time.monotonic()
        yield
        self._shown_at += time.monotonic() - started

    def say(self, message: str) -> None:
        """Print a message without breaking the progress bar. It prints nothing if progress is not shown."""
        with contextlib.suppress(OSError):  # a run outlives whatever was reading its progress
            if self._bar is not None:
                self._bar.write(message, file=sys.stderr)
            elif self._show:
                print(message, file=sys.stdout if self._view else sys.stderr, flush=True)

    def _draw(self) -> None:
        now = time.monotonic()
        new = self._done - self._shown
        if not self._show or not new:
            return
        score = f"return {score_text(statistics.fmean(self._scores))}" if self._scores else ""
        if self._bar is not None:
            self._bar.set_postfix_str(score, refresh=False)
            self._bar.update(new)
        else:
            rate = new / max(now - self._shown_at, 1e-9)
            left = datetime.timedelta(seconds=round((self._total - self._done) / rate))
            parts = [
                f"{self._done:,}/{self._total:,} {self._unit}",
                score,
                f"{rate:,.0f} {self._unit}/s",
                f"{left} left",
            ]
            if self._view:
                self._view.show(self._done / self._total, ", ".join(filter(None, parts)), self._points)
            else:
                self.say(", ".join(filter(None, parts)))
        self._shown = self._done
        self._shown_at = now


def _in_a_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
