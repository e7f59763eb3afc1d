"""What the config and the network's layers must know of each built-in head. Its mathematics is in `agents/heads/`."""

from dataclasses import dataclass

_QUANTILE_OBJECTION = "squared errors would learn expectiles, whose mean is not the Q-value"


@dataclass(frozen=True)
class HeadKind:
    """The facts about a kind of head that the config's checks and the network's layers need before a head is made.

    Attributes:
        atoms: How many numbers the network gives for each action, by default. None where another key decides.
        fewest_atoms: The lowest `network.atoms` that it works with.
        has_atom_axis: False if the output is just (batch, actions).
        has_scalar_targets: It learns from one return for each step, and from nothing else.
        is_distributional: The atoms describe a distribution of returns, and `network.atoms` sets their number.
        takes_fractions: The network is given quantile fractions as a second input, and gives one atom for each.
        has_fixed_support: It cannot express a return outside `network.v_min` to `network.v_max`.
        needs_imitation: Part of the output is trained only by the imitation loss.
        clips_errors: Its loss uses `agent.error_clip`.
        takes_custom_td_loss: `agent.loss` may name a user's function.
        objection_to_mse: Why `agent.loss: mse` has no meaning with it. None if it has.
    """

    atoms: int | None
    fewest_atoms: int = 1
    has_atom_axis: bool = True
    has_scalar_targets: bool = False
    is_distributional: bool = False
    takes_fractions: bool = False
    has_fixed_support: bool = False
    needs_imitation: bool = False
    clips_errors: bool = True
    takes_custom_td_loss: bool = True
    objection_to_mse: str | None = None


HEAD_KINDS = {
    "scalar": HeadKind(1, has_atom_axis=False, has_scalar_targets=True),
    "categorical": HeadKind(
        51,
        fewest_atoms=2,
        is_distributional=True,
        has_fixed_support=True,
        clips_errors=False,
        objection_to_mse="its loss is a cross-entropy, with no TD error to square",
    ),
    "hl_gauss": HeadKind(
        101,
        fewest_atoms=6,
        is_distributional=True,
        has_fixed_support=True,
        has_scalar_targets=True,
        clips_errors=False,  # it learns the targets' mean, which is what `agent.loss: mse` asks for
    ),
    "quantile": HeadKind(200, is_distributional=True, objection_to_mse=_QUANTILE_OBJECTION),
    "implicit": HeadKind(32, is_distributional=True, takes_fractions=True, objection_to_mse=_QUANTILE_OBJECTION),
    "constrained": HeadKind(2, needs_imitation=True, takes_custom_td_loss=False),
    "ensemble": HeadKind(None, takes_custom_td_loss=False),
}
CUSTOM = HeadKind(None, clips_errors=False, objection_to_mse="it has a loss of its own")


def head_kind(name: object) -> HeadKind:
    """The facts about the head that `network.head` names. Anything but a built-in name counts as a user's head."""
    return HEAD_KINDS.get(name, CUSTOM) if isinstance(name, str) else CUSTOM
