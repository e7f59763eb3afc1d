"""Decides whether an update may go on in a helper thread while its caller does other work."""

import contextlib
from collections.abc import Collection, Iterable, Iterator

from argmax.engine.guards.reads import Reads
from argmax.engine.guards.snapshots import Snapshot
from argmax.engine.guards.user_code import is_users, leads_to_user_code

# Each block searches anew for a user's code, since a callback may have added some. That takes as long as about 5 steps.
USES_WORTH_A_SEARCH = 100


class Overlap:
    """Allows an update to be left running only if no user's code that runs meanwhile can touch its memory.

    Argmax's own code waits for the update by entering the device. A user's code does not. So either it must hold none
    of the links and arrays that the update uses, or none of it must run.

    Attributes:
        is_allowed: Whether an update that starts now may be left running, until the device is next entered.
        is_shared: Whether a user's code may hold a link or an array that an update reads or writes.
        always_runs_user_code: Whether some runs between updates in any block, as a hook or an own explorer does.
    """

    def __init__(self) -> None:
        self.is_allowed = False
        self.is_shared = False
        self.always_runs_user_code = False
        self._beside: Collection[object] | None = None
        self._is_worth_a_search = False

    @contextlib.contextmanager
    def beside(self, objects: Collection[object], uses: int) -> Iterator[None]:
        """A block in which updates may be left running, and in which a user's code runs only through these objects.

        `uses` is about how often the block will use them, such as its number of joint steps.
        """
        self._beside = objects
        self._is_worth_a_search = uses >= USES_WORTH_A_SEARCH
        try:
            self._decide()
            yield
        finally:
            self._beside = None
            self._decide()

    def share(self) -> None:
        """Note that a user's code may hold the memory of updates from now on. The caller waits for any running one."""
        if not self.is_shared:
            self.is_shared = True
            self._decide()

    def note_plan(self, snapshots: Iterable[Snapshot], reads: Reads) -> None:
        """Note a new plan, which shares its memory if the user's code in it has links, variables or arrays of its own.

        `snapshots` are those of its guards, and `reads` is what its trace read.
        """
        users = [thing for one in snapshots for thing in (*one.partials, *filter(is_users, one.visited.values()))]
        if not self.is_shared and (reads.has_arrays or Snapshot(users).arrays):
            self.share()

    def _decide(self) -> None:
        if self._beside is None or not self.is_shared:
            self.is_allowed = self._beside is not None
        elif self.always_runs_user_code or not self._is_worth_a_search:
            self.is_allowed = False
        else:
            self.is_allowed = not leads_to_user_code(self._beside)
