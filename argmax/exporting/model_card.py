"""What `argmax share` puts in a repository: a policy, its config, its scores, a video and a model card."""

import dataclasses
import json
import logging
import re
from pathlib import Path
from typing import Any

from argmax.agents.agent import Agent
from argmax.config.public import public_attributes, public_config
from argmax.config.saved_policies import find_policy
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text
from argmax.config.yaml_reader import to_yaml
from argmax.converting.policies import read_any_policy
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError
from argmax.exporting.markdown import code_span, plain_text, table_row
from argmax.files import as_path, is_failed_write
from argmax.hub import POLICY_FILE, PREFIX
from argmax.loading import load
from argmax.playing.evaluate import evaluate, play_settings
from argmax.playing.games.results import MatchEvaluation
from argmax.playing.scoring import Evaluation
from argmax.playing.video import video
from argmax.plugs.slots import Stage, code_named_in
from argmax.settings.validation import validate
from argmax.storage.policy_file import SavedPolicy, write_policy
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import is_scored, score_text
from argmax.version import VERSION

SCORES_FILE = "scores.json"
VIDEO_FILE = "replay.mp4"  # the Hub shows a video of this name beside the card
OPTIONAL_FILES = (SCORES_FILE, VIDEO_FILE)

CARD = """---
{metadata}---

# {title}

This policy was trained with Argmax, a library of value-based reinforcement learning. {length}

{score}

| | |
| --- | --- |
{facts}

## Use

It needs Argmax (`argmax-rl`) {version} or later, with its extra `hub`.

```python
import argmax

agent = argmax.load("{name}"{trust})
action = agent.act(observation{player})
{evaluation}```

{notes}
"""
SCORE = (
    "Its mean return is **{mean} ± {deviation}** (standard deviation) in {episodes}, "
    "at ε = {epsilon:g}. They were played for this card, and had no part in choosing the policy. "
    "`scores.json` has each of them."
)
FILMED = f" `{VIDEO_FILE}` shows the first."
MATCH = " It had each seat in turn, against {opponent}: {tally}."
NO_SCORE = "It names no environment, so it has no measured return."
CONFIG_NOTE = (
    "`config.yaml` has the settings of its run, for `train-agent --config`. Read a config before you train from it, "
    "since it may name code to run."
)
DATA_NOTE = "The data that it learned from, {}, is not in this repository."
WITHHELD_NOTE = (
    "These settings were local paths or looked like secrets, and are withheld: {}. Give your own as overrides."
)
CUSTOM_CODE_NOTE = (
    "The policy is data, but it names code that is not in this repository. You need that code too, and Argmax imports "
    "it only with `trust=True`, or `--trust` in a command."
)

logger = logging.getLogger(__name__)


def write_shared_files(source: str, repository: str, folder: Path, episodes: int, trust: bool) -> None:
    """Write the files for a Hub repository into `folder`: a policy, its config and its model card.

    `source` is a run, whose best policy is taken, or anything that `load` takes. A policy that names an environment is
    also scored in `episodes` new episodes, and filmed if the environment allows. `repository` is the `user/repo` that
    the card names, and `trust` allows importing the code that the policy names. The files have only the public
    form of the config.
    """
    best = RunFolder(as_path(source)).best
    policy = read_any_policy(best if best.exists() else find_policy(source))
    write_policy(folder / POLICY_FILE, policy)  # this copy is scored, since a live run may replace the original
    agent = load(folder / POLICY_FILE, trust=trust)
    public = public_config(policy.config)
    if public.withheld:
        logger.info("These are local paths or look like secrets, and are withheld: %s.", ", ".join(public.withheld))
    counts_and_scores = {name: value for name, value in policy.notes.items() if isinstance(value, int | float | None)}
    policy = dataclasses.replace(
        policy,
        config=public.data,
        notes=counts_and_scores,
        edits={owner: public_attributes(edits) for owner, edits in policy.edits.items()},
        attributes={owner: public_attributes(attributes) for owner, attributes in policy.attributes.items()},
        agent_attributes=public_attributes(policy.agent_attributes),
    )
    write_policy(folder / POLICY_FILE, policy)
    config = validate(RunConfig, policy.config)
    (folder / "config.yaml").write_text(config_text(config), encoding="utf-8")
    result = None
    score = NO_SCORE
    if config.env:
        result = evaluate(agent, episodes)
        settings = play_settings(agent, episodes=episodes, seed=0)
        scores = {
            "mean_return": result.mean_return,
            "std_return": result.std_return,
            **settings.model_dump(exclude_none=True),
        }
        (folder / SCORES_FILE).write_text(json.dumps(scores | dataclasses.asdict(result)), encoding="utf-8")
        logger.info("%s", result)
        score = SCORE.format(
            mean=score_text(result.mean_return),
            deviation=score_text(result.std_return),
            episodes=result.describe_episodes(),
            epsilon=settings.epsilon,
        )
        if isinstance(result, MatchEvaluation):
            score += MATCH.format(opponent=code_span(result.opponent), tally=result.tally())
        if _try_video(agent, folder / VIDEO_FILE):
            score += FILMED
    card = _card(policy, config, repository, result, score, public.withheld)
    (folder / "README.md").write_text(card, encoding="utf-8")


def _try_video(agent: Agent, path: Path) -> bool:
    """Save a video of the agent and return True, or warn of why there can be none and return False."""
    try:
        video(agent, path)
        return True
    except ArgmaxError as error:
        if is_failed_write(error):
            raise
        logger.warning("There is no video, because %s", error)
        return False


def _card(
    policy: SavedPolicy, config: RunConfig, repository: str, result: Evaluation | None, score: str, withheld: list[str]
) -> str:
    """The text of the model card, `README.md`.

    `score` is its paragraph about the policy's return, and `withheld` has the keys that the config leaves out.
    """
    played = config.evaluation_env
    task = played.id if played else None
    names_code = bool((played and played.code()) or code_named_in(policy.config, Stage.NETWORK))
    notes = [CONFIG_NOTE]
    if config.demos:
        notes.append(DATA_NOTE.format(code_span(config.demos.path)))
    if withheld:
        notes.append(WITHHELD_NOTE.format(", ".join(map(code_span, withheld))))
    if names_code:
        notes.append(CUSTOM_CODE_NOTE)
    return CARD.format(
        metadata=to_yaml(_metadata(repository, task, result)),
        title=plain_text(f"{config.agent.name} on {task or 'logged data'}"),
        length=_training_length_sentence(policy, config),
        score=score,
        facts="\n".join(table_row(*fact) for fact in _facts(policy, config).items()),
        version=VERSION,
        name=PREFIX + repository,
        player=", player=player" if players_of(policy.observation_space) else "",
        trust=", trust=True" if names_code else "",
        evaluation="print(argmax.evaluate(agent))\n" if result else "",
        notes="\n\n".join(notes),
    )


def _training_length_sentence(policy: SavedPolicy, config: RunConfig) -> str:
    steps = policy.notes.get("steps", 0)
    updates = policy.notes.get("updates", 0)
    if config.length.unit == "updates" and "updates" not in policy.notes:
        return "It learned from logged data alone."
    length = f"{steps:,} steps" if steps or not updates else f"{updates:,} updates"
    is_chosen = is_scored(policy.notes)
    return f"It had its run's best evaluation, after {length}." if is_chosen else f"It trained for {length}."


def _facts(policy: SavedPolicy, config: RunConfig) -> dict[str, str]:
    """The rows of the model card's table: what a stranger must know of the policy's spaces in order to act with it."""
    spaces = {"Observations": policy.observation_space, "Actions": policy.action_space}
    facts = {name: code_span(re.sub(r"\s*\n\s*", " ", str(space))) for name, space in spaces.items()}
    if config.demos and config.demos.columns:
        facts["The observations' columns, in order"] = ", ".join(map(code_span, config.demos.columns.observation))
    return facts


def _metadata(repository: str, task: str | None, result: Evaluation | None) -> dict[str, Any]:
    """The model card's YAML header, in the form that the Hub reads and with the names that its other RL models use.

    `task` names the environment, and None is tagged `offline`. With no `result`, the header lists no score.
    """
    kind = "reinforcement-learning"
    tag = re.sub(r"[^\w.-]", "-", task or "offline")
    metadata: dict[str, Any] = {"library_name": "argmax", "pipeline_tag": kind}
    metadata["tags"] = [kind, "deep-reinforcement-learning", tag]
    if result:
        value = f"{score_text(result.mean_return)} +/- {score_text(result.std_return)}"
        metric = {"type": "mean_reward", "name": "mean_reward", "value": value, "verified": False}
        entry = {"task": {"type": kind, "name": kind}, "dataset": {"name": task, "type": tag}, "metrics": [metric]}
        metadata["model-index"] = [{"name": repository.partition("/")[2], "results": [entry]}]
    return metadata
