"""A user's changes to the attributes of an agent's network, head and plugs, in the form in which files keep them."""

import json
import logging
from collections.abc import Mapping
from typing import Any, Protocol

from argmax.agents.heads.head import Head
from argmax.engine.arrays import State
from argmax.engine.chainer_loader import Link
from argmax.plugs import slots
from argmax.plugs.edits import Edits, EditTracker

HEAD = slots.HEAD.key
NETWORK = "network"

logger = logging.getLogger(__name__)


class Networks(Protocol):
    """The objects whose edits are tracked, as `NetworkPair` has them."""

    online: Link
    target: Link
    head: Head

    @property
    def acting(self) -> Link:
        """The network that chooses the actions."""

    @property
    def plug_links(self) -> dict[str, Link]:
        """The plugs that are links, by dotted config key."""

    def check_guards(self) -> None:
        """Adapt the target network to any edits of the online one."""


class NetworkEdits:
    """Finds and repeats the changes that were made to the networks, the head and the plugs that are links."""

    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._trackers: dict[str, EditTracker] = {}

    def track(self) -> None:
        """Take the network and the head to be as their config makes them. Whatever changes from now on is an edit."""
        self._trackers[NETWORK] = EditTracker(self._networks.online)
        self._trackers[HEAD] = EditTracker(self._networks.head.dimension_head, has_weights=False)

    def track_plugs(self) -> None:
        """Take any new plugs to be as their config makes them."""
        for key, link in self._networks.plug_links.items():
            self._trackers.setdefault(key, EditTracker(link))

    def of_acting(self) -> dict[str, Edits]:
        """What has changed in the attributes of the acting network and of the head, for each that has any changes."""
        return self._find({NETWORK: self._networks.acting, HEAD: self._networks.head.dimension_head})

    def acting_attributes(self) -> dict[str, Edits]:
        """The plain attributes of a user's parts of the acting network and of the head, changed or not."""
        roots = {NETWORK: self._networks.acting, HEAD: self._networks.head.dimension_head}
        return {key: found for key, root in roots.items() if (found := self._trackers[key].plain_attributes(root))}

    def restore(self, edits: Mapping[str, Edits], link: Link, head: Head) -> list[str]:
        """Give a copy of the network and a head, or the agent's own, the attributes that `of_acting` once found.

        Returns the paths of those that could not be set.
        """
        return self._restore(edits, {NETWORK: link, HEAD: head.dimension_head})

    def get_state(self) -> State:
        """A checkpoint's entry for all the edits, or no entry if there are none."""
        edits = self._find(self._learning_roots())
        target_edits = self._find({NETWORK: self._networks.target})
        return {"edits": json.dumps([edits, target_edits])} if edits or target_edits else {}

    def set_state(self, state: State) -> None:
        """Repeat the edits in a checkpoint's state, and warn of those that it could not hold."""
        if "edits" not in state:
            return
        edits, target_edits = json.loads(state["edits"])
        lost = self._restore(edits, self._learning_roots())
        self._networks.check_guards()  # which makes the target network anew
        self._restore(target_edits, {NETWORK: self._networks.target})
        if lost:
            logger.warning(
                "The run had replaced %s, which a checkpoint cannot hold, and goes on with what the config makes. "
                "To keep it, pass the edited object again in the overrides.",
                " and ".join(lost),
            )

    def _learning_roots(self) -> dict[str, Any]:
        return {NETWORK: self._networks.online, HEAD: self._networks.head.dimension_head, **self._networks.plug_links}

    def _find(self, roots: Mapping[str, Any]) -> dict[str, Edits]:
        return {key: edits for key, root in roots.items() if (edits := self._trackers[key].find(root))}

    def _restore(self, edits: Mapping[str, Edits], roots: Mapping[str, Any]) -> list[str]:
        lost = {key: self._trackers[key].restore(root, edits.get(key, {})) for key, root in roots.items()}
        return [f"{key}/{path}" for key, paths in lost.items() for path in paths]
