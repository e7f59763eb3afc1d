"""`--dry-run --time`, on a clock that only steps and updates move."""

import types
from pathlib import Path

import pytest

from argmax.agents.learning.learner import Learner
from argmax.cli import main
from argmax.training.dry_run import timing

DEMOS = Path(__file__).parent.parent / "fixtures/format-1/demos.npz"


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    """Replace the timing's clock with one on which a step takes 0.01 seconds, and an update 0.1."""
    learners = []
    initialize = Learner.__init__

    def initialize_and_note(self, *arguments):
        initialize(self, *arguments)
        learners.append(self)

    monkeypatch.setattr(Learner, "__init__", initialize_and_note)
    clock = types.SimpleNamespace(perf_counter=lambda: 0.01 * learners[-1].steps + 0.1 * learners[-1].updates)
    monkeypatch.setattr(timing, "time", clock)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--config dqn.yaml steps=900_000 agent.learning_starts=540_000 agent.train_every=256", "5 hours"),
        ("--config dqn.yaml steps=6_000 agent.learning_starts=1e6", "60 seconds"),
        ("--config pqn.yaml steps=51_200", "11 minutes"),
        (f"demos.path={DEMOS} demos.pretrain_updates=8_640_000", "10 days"),
    ],
)
def test_the_estimate_counts_steps_before_learning_steps_after_and_pretraining(arguments, expected, capsys):
    main(["train", "--dry-run", "--time", "engine=eager", *arguments.split()])
    assert f"Time: about {expected} on cpu" in capsys.readouterr().err
    assert not list(Path().iterdir())
