"""Reading configs: the ways that people write YAML, overrides, `extends`, and the messages for mistakes."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argmax import ArgmaxError
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import shipped_configs
from argmax.config.stored import config_text, forbidden_changes
from argmax.config.yaml_reader import parse, to_yaml
from argmax.settings.fields import dotted_fields
from tests.toys import LEFT_OPEN

CLEAN = "env: {id: CartPole-v1}\nsteps: 1000000\nnetwork:\n  dueling: true\noptimizer:\n  lr: 0.0001\n"


def load(text, *overrides, name="config.yaml"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(name, overrides)


SAME = {
    "bom": b"\xef\xbb\xbf" + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "windows comment": "# café\n".encode("cp1252") + CLEAN.encode(),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "document marks": f"---\n{CLEAN}...\n---\n",
    "exponents": CLEAN.replace("1000000", "1e6").replace("0.0001", "1e-4  # a comment"),
    "underscores": CLEAN.replace("1000000", "1_000_000"),
    "leading zero": CLEAN.replace("1000000", "01000000"),
    "quoted": CLEAN.replace("1000000", "'1e6'").replace("0.0001", '"1e-4"').replace("true", "'true'"),
    "tagged": CLEAN.replace("1000000", "!!float 1e6").replace("0.0001", "!!float 1e-4"),
    "yes": CLEAN.replace("true", "yes"),
    "True": CLEAN.replace("true", "True"),
    "empty sections": CLEAN + "agent:\nreplay: {}\neval:\n",
    "anchors": "x-fast: &fast {lr: 0.5}\n" + CLEAN + "  <<: *fast\n",
    "dotted keys": "env: CartPole-v1\nsteps: 1e6\nnetwork.dueling: on\noptimizer.lr: 1e-4",
    "json": json.dumps(parse(CLEAN, "").data, indent="\t"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_files_as_people_save_them(text):
    assert load(text, name="mes expériences.yaml") == load(CLEAN)


def test_overrides_are_read_as_files_are():
    assert load("env: {id: CartPole-v1}", "steps=1_000_000", "optimizer.lr=1e-4", "network={dueling: yes}") == load(
        CLEAN
    )


BOMB = "a: &a [1,1,1,1,1,1,1,1,1]\n" + "".join(
    f"{y}: &{y} [{f'*{x},' * 9}]\n" for x, y in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "  lrr: 1\n", r"line 7: unknown key 'optimizer.lrr'. Did you mean 'lr'"),
        (CLEAN + "gamma: 1\n", r"line 7: unknown key 'gamma'. Did you mean 'agent.gamma'"),
        (CLEAN + "  lr: 1\n", "line 7: the key 'lr' is given twice; the first is on line 6"),
        (CLEAN + "optimizer.lr: 1\n", "line 7: the key 'optimizer.lr' is given twice; the first is on line 6"),
        (CLEAN + "replay:\n  capacity: 1.5\n", r"line 8: 'replay.capacity' should be a valid integer"),
        (CLEAN + "replay: {capacity: true}\n", "should be a number"),
        (CLEAN + "seed: -1\n", "line 7: 'seed' should be greater"),
        (CLEAN + "agent: {gamma: .nan}\n", "agent.gamma"),
        (CLEAN + "agent: {name: ddqn}\n", "line 7.*'double_dqn'"),
        (CLEAN + "agent: 3\n", "should be a section"),
        (CLEAN + "device: cuda\n", "auto, cpu, gpu or gpu:N"),
        (CLEAN + "eval:\n\tevery: 1\n", "line 8.*a tab"),
        (CLEAN + "eval: [\n", "not valid YAML"),
        (CLEAN + "---\nseed: 1\n", "line 8: a second document"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "line 7.*not plain data"),
        (CLEAN + "extends: config.yaml\n", "circle"),
        (CLEAN + "extends: atary.yaml\n", "line 7.*Did you mean 'atari.yaml'"),
        ("a: &a [*a]", "contain themselves"),
        pytest.param("[" * 5000, "nested more than", id="deep"),
        pytest.param(BOMB, "over 100,000 values", id="bomb"),
        pytest.param("#" * 1_000_001, "larger than", id="large"),
        ("- 1", "should be a set of keys"),
        ("", "names no environment"),
    ],
)
def test_mistakes_get_their_line_and_cause(text, message):
    with pytest.raises(ArgmaxError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [("steps", "KEY=VALUE"), ("optimizer.lr=fast", "in optimizer.lr=fast"), ("step=1", "Did you mean 'steps'")],
)
def test_mistakes_in_overrides(override, message):
    with pytest.raises(ArgmaxError, match=message):
        load(CLEAN, override)


def test_extends_is_relative_to_the_file_and_falls_back_to_shipped_configs():
    Path("sub").mkdir()
    Path("sub/cartpole.yaml").write_text("extends: cartpole.yaml\nagent: {gamma: 0.5}\noptimizer:\n")
    config = load("extends: cartpole.yaml\nagent: {n_step: 9}", name="sub/child.yaml")
    shipped = load_config("cartpole.yaml")
    assert (config.agent.gamma, config.agent.n_step, config.optimizer) == (0.5, 9, shipped.optimizer)


def test_schedules_get_their_own_length():
    config = load(CLEAN, "optimizer.lr_end=0")
    longer = load(config_text(config), "steps=2e6")
    assert (longer.steps, longer.optimizer.decay_steps, longer.replay.beta_steps) == (2_000_000, 1_000_000, 1_000_000)


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_load_and_resolve_to_themselves(name, caplog):
    config = load_config(name, LEFT_OPEN.get(name))
    assert load(config_text(config)) == config
    assert not caplog.text


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.sampled_from(["1e3", "no", "~"])
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3)
)


@given(values)
def test_what_is_written_is_read_back(value):
    assert parse(to_yaml({"key": value}), "").data == {"key": value}


@settings(max_examples=500)
@given(st.dictionaries(st.sampled_from([key for key, _ in dotted_fields(RunConfig)] + ["extends"]), values, max_size=3))
@pytest.mark.slow
def test_any_values_give_a_config_or_our_own_error(overrides):
    try:
        assert isinstance(load_config({"env": {"id": "CartPole-v1"}, **overrides}), RunConfig)
    except ArgmaxError as error:
        assert str(error)  # noqa: PT017


@settings(max_examples=500)
@given(
    st.integers(0, 400),
    st.integers(0, 5),
    st.binary(max_size=4) | st.text("{}[]:,&*!|>'\"%@`-? \n\t\\", max_size=4).map(str.encode),
)
@pytest.mark.slow
def test_a_damaged_file_gives_a_config_or_our_own_error(at, length, junk):
    text = shipped_configs()["cartpole.yaml"].read_bytes()
    try:
        assert isinstance(load(text[:at] + junk + text[at + length :]), RunConfig)
    except ArgmaxError as error:
        assert str(error)  # noqa: PT017


def with_arguments(**kwargs):
    return RunConfig.model_validate({"env": {"id": "CartPole-v1", "kwargs": kwargs}})


@pytest.mark.parametrize("names", [["on"], "1.0", [["a", "né"], ["", "null"]]])
def test_a_small_array_of_text_is_saved(names):
    Path("saved.yaml").write_text(config_text(with_arguments(names=np.array(names))), encoding="utf-8")
    np.testing.assert_array_equal(load_config("saved.yaml").env.kwargs["names"], np.array(names), strict=True)


def test_a_run_that_only_described_its_array_of_text_goes_on_with_the_same_one():
    described = with_arguments(names={"__object__": "ndarray of shape (1,), checksum b710ed4e"})
    given = with_arguments(names=np.array(["on"]))
    assert not forbidden_changes(described, given)
    assert not forbidden_changes(given, given)
    assert forbidden_changes(described, with_arguments(names=np.array(["no"])))
    assert forbidden_changes(given, with_arguments(names=np.array(["no"])))
    assert forbidden_changes(with_arguments(), given)
