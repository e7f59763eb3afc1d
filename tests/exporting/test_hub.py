"""Sharing and loading policies through the Hub's real client, against a stand-in server."""

import html
import json
import sys
from pathlib import Path

import gymnasium
import pytest
from markdown_it import MarkdownIt

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from tests import toys
from tests.converting.tasks import FIXTURES, assert_same_episode, make, play, recorded
from tests.stand_in_hub import TOKEN, Hub
from tests.toys import assert_same, weights_of


@pytest.fixture(scope="module")
def _server(tmp_path_factory):
    """A stand-in Hub. The client is imported afresh, since it reads the server's address as it is imported."""
    with Hub() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", server.address)
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub")))
        patch.setenv("HF_HUB_DISABLE_XET", "1")
        patch.delenv("HF_HUB_CACHE", raising=False)
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        for name in [name for name in sys.modules if name.partition(".")[0] == "huggingface_hub"]:
            patch.delitem(sys.modules, name)
        from huggingface_hub import constants

        assert server.address == constants.ENDPOINT
        yield server
        server.shutdown()


@pytest.fixture
def hub(_server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return _server


def refusal(capsys, *arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    return capsys.readouterr().err


def test_a_shared_run_comes_back_by_its_name(hub, capsys, monkeypatch):
    from huggingface_hub import ModelCard

    run = toys.train(eval__every=50, optimizer__lr=0.03, seed=1)
    assert run.summary["best_step"] < 300
    main(["share", "run", "ada/poles", "--episodes", "4"])
    assert capsys.readouterr().out == f"{hub.address}/ada/poles\n"
    files = hub.files("ada/poles")
    assert files.keys() == {"policy.npz", "config.yaml", "scores.json", "replay.mp4", "README.md"}
    assert files["replay.mp4"][4:8] == b"ftyp"
    Path("config.yaml").write_bytes(files["config.yaml"])
    assert load_config("config.yaml") == run.agent.config

    monkeypatch.delenv("HF_TOKEN")
    assert_same(weights_of(argmax.load("hf:ada/poles")), weights_of(argmax.load("run/best.npz")))
    main(["evaluate", "hf:ada/poles", "--episodes", "4", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result["returns"] == json.loads(files["scores.json"])["returns"]
    (entry,) = ModelCard(files["README.md"].decode()).data.eval_results
    assert (entry.dataset_name, entry.metric_value.split()[0]) == ("CartPole-v1", f"{result['mean_return']:.2f}")
    follower = toys.train("follower", init_from="hf:ada/poles", steps=0)
    assert_same(weights_of(follower.agent), weights_of(argmax.load("run/best.npz")))
    main(["export", "hf:ada/poles", "--out", "weights.npz"])
    main(["record", "hf:ada/poles", "--episodes", "1", "--out", "demos.npz"])
    code = files["README.md"].decode().split("```")[1].removeprefix("python")
    exec(code, {"observation": toys.X[0]})
    assert hub.downloads == ["policy.npz"]


def test_a_stable_baselines_repository_gives_its_zip_with_its_statistics(hub):
    files = {"dqn-CartPole-v1.zip": "model.zip", "vec_normalize.pkl": "vec_normalize.pkl"}
    contents = {name: (FIXTURES / "normalized" / file).read_bytes() for name, file in files.items()}
    hub.commit("ada/dqn-CartPole-v1", contents | {"args.yml": b"unread"})
    for name in ("hf:ada/dqn-CartPole-v1", "hf:ada/dqn-CartPole-v1/dqn-CartPole-v1.zip"):
        assert_same_episode(play(argmax.load(name), make("cartpole")), recorded("normalized/model"))
    assert "args.yml" not in hub.downloads
    hub.downloads.clear()


def test_code_needs_trust_and_an_outdated_video_goes(hub, capsys):
    hub.commit("ada/own", {"replay.mp4": b"old", "LICENSE": b"kept"})
    toys.train(env={"id": "tests.toys:Counter"}, network__torso="tests.toys:Mlp", steps=0)
    assert "--trust" in refusal(capsys, "share", "run", "ada/own")
    main(["share", "run", "hf:ada/own", "--trust", "--episodes", "1"])
    assert hub.files("ada/own").keys() == {"policy.npz", "config.yaml", "scores.json", "README.md", "LICENSE"}
    assert b'argmax.load("hf:ada/own", trust=True)' in hub.files("ada/own")["README.md"]
    assert "names code to run, tests.toys:Mlp" in refusal(capsys, "evaluate", "hf:ada/own")
    assert argmax.evaluate("hf:ada/own", 1, trust=True).returns


def test_a_file_and_a_revision_may_be_named_and_the_cache_serves_offline(hub, monkeypatch):
    agents = [toys.small_agent(seed=seed) for seed in range(2)]
    for agent in agents:
        agent.save("agent.npz")
        hub.commit("ada/many", {"seeds/a.npz": Path("agent.npz").read_bytes()})
    first = next(iter(hub.commits["ada/many"]))
    assert_same(weights_of(argmax.load(f"hf:ada/many/seeds/a.npz@{first}")), weights_of(agents[0]))
    assert_same(weights_of(argmax.load("hf:ada/many/seeds/a.npz")), weights_of(agents[1]))
    mistakes = {
        "ada/many": "no such file",
        "ada/many@v9": "no such revision",
        "ada/none": "no such repository",
        "many": "should be hf:user/repo",
    }
    for name, cause in mistakes.items():
        with pytest.raises(ArgmaxError, match=cause):
            argmax.load(f"hf:{name}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert_same(weights_of(argmax.load("hf:ada/many/seeds/a.npz")), weights_of(agents[1]))
    with pytest.raises(ArgmaxError, match="cannot be reached"):
        argmax.load("hf:ada/many/b.npz")


def test_who_may_upload_and_who_may_see(hub, capsys, monkeypatch):
    toys.small_agent().save("agent.npz")  # with no environment
    main(["share", "agent.npz", "ada/secret", "--private"])
    assert hub.files("ada/secret").keys() == {"policy.npz", "config.yaml", "README.md"}
    argmax.load("hf:ada/secret")
    hub.commit("ada/open", {})
    assert "is public" in refusal(capsys, "share", "agent.npz", "ada/open", "--private")
    assert not hub.files("ada/open")
    assert "refuses your token" in refusal(capsys, "share", "agent.npz", "bob/poles")
    assert "as user/repo" in refusal(capsys, "share", "agent.npz", "poles")
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert "refuses your token" in refusal(capsys, "share", "agent.npz", "ada/secret")
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in refusal(capsys, "share", "agent.npz", "ada/secret")
    assert "ada/secret" in hub.private
    main(["share", "agent.npz", "ada/secret", "--out", "files"])
    assert {path.name: path.stat().st_size for path in Path("files").iterdir()} == {
        name: len(data) for name, data in hub.files("ada/secret").items()
    }
    assert "not an empty folder" in refusal(capsys, "share", "agent.npz", "ada/secret", "--out", "files")


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (401, "RepoNotFound", "no such repository"),
        (403, "GatedRepo", "is gated"),
        (403, "Forbidden", r"\(403\).* may read"),
        (404, "NoSuchRoute", r"no such address \(404\)"),
        (429, "TooManyRequests", "too many requests"),
        (500, "Fault", r"fault of its own \(500\)"),
        (503, "Fault", r"fault of its own \(503\)"),
    ],
)
def test_a_refused_download_has_its_true_cause(hub, monkeypatch, status, code, cause):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # the client waits between its tries
    monkeypatch.setattr(hub, "refusal", (status, code))
    with pytest.raises(ArgmaxError, match=cause):
        argmax.load("hf:ada/refused")


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "wrong or expired"), (403, "may write"), (502, "of its own (502)")]
)
def test_a_refused_upload_has_its_true_cause(hub, monkeypatch, capsys, status, cause):
    monkeypatch.setattr(hub, "refusal", (status, "Refused"))
    assert cause in refusal(capsys, "share", "run", "ada/refused")


def priced_poles(prices, api_key, pair):
    assert Path(prices).exists()
    return gymnasium.make("CartPole-v1")


def test_no_local_folder_and_no_secret_is_in_any_shared_or_exported_file():
    Path("acme").mkdir()
    toys.small_agent(gymnasium.make("CartPole-v1").observation_space).save("acme/start.npz")
    start = str(Path("acme/start.npz").absolute())
    kwargs = {"prices": start, "api_key": "hunter2", "pair": "BTC/USD"}
    toys.train(env={"id": f"{__name__}:priced_poles", "kwargs": kwargs}, init_from=start, steps=0)
    main(["share", "run", "ada/prices", "--trust", "--episodes", "1", "--out", "files"])
    for suffix in ("onnx", "npz"):
        main(["export", "run", "--out", f"files/export.{suffix}"])
    for path in Path("files").iterdir():
        assert not [word for word in (b"acme", b"hunter2", bytes(Path.cwd())) if word in path.read_bytes()], path
    assert "BTC/USD" in Path("files/config.yaml").read_text()
    with pytest.raises(ArgmaxError, match=r"env\.kwargs\.prices was withheld"):
        argmax.evaluate("files/policy.npz", 1, trust=True)
    overrides = {"env.kwargs.prices": start, "env.kwargs.api_key": "mine"}
    returns = argmax.evaluate(argmax.load("files/policy.npz", trust=True, overrides=overrides), 1).returns
    assert list(returns) == json.loads(Path("files/scores.json").read_text())["returns"]


class KnowsItsFiles(argmax.chainer.Chain):
    def __init__(self):
        super().__init__()
        self.vocabulary = str(Path("acme/words.txt").absolute())
        self.service = {"api_key": "hunter2", 1: ("a", "b")}
        self.layers_by_file = {str(Path("acme/a.npz").absolute()): [1, object()]}
        self.scale = 1.0
        with self.init_scope():
            self.output = argmax.L.Linear(4, 2)

    def forward(self, x):
        return self.output(x) * self.scale


def test_the_attributes_of_a_link_are_shared_without_folders_and_secrets():
    agent = toys.small_agent(gymnasium.make("CartPole-v1").observation_space, network=KnowsItsFiles())
    agent.network.scale = -2.0
    agent.network.vocabulary = str(Path("acme/other.txt").absolute())
    agent.save("own.npz")
    main(["share", "own.npz", "ada/own", "--trust", "--out", "files"])
    for path in Path("files").iterdir():
        assert not [word for word in (b"acme", b"hunter2") if word in path.read_bytes()], path
    shared = argmax.load("files/policy.npz", trust=True)
    assert shared.q_values([[1, 2, 3, 4]]) == pytest.approx(agent.q_values([[1, 2, 3, 4]]))


def test_an_offline_card_counts_updates_and_shows_names_as_text():
    names = ["`x` <b>|y", "[z](http://localhost)``", "two  spaces\\|"]
    rows = [f"{day},{day},1,2,{['<i>', '`|`'][day % 2]},1" for day in range(20)]
    Path("`log`.csv").write_text("\n".join([",".join(["day", *names, "move", "gain"]), *rows]))
    columns = {"observation": names, "action": "move", "reward": "gain", "episode": "day", "terminated": "gain"}
    demos = {"path": "`log`.csv", "columns": columns, "pretrain_updates": 7}
    config = {"extends": "offline.yaml", "threads": 1, "network.hidden": [8], "eval.fqe_updates": 0, "demos": demos}
    argmax.train(config, out="run", progress=False)
    main(["share", "run/last.npz", "ada/log", "--out", "files"])
    page = MarkdownIt().enable("table").render(Path("files/README.md").read_text(encoding="utf-8"))
    assert "It trained for 7 updates." in page
    assert all(f"<code>{html.escape(name)}</code>" in page for name in [*names, "`log`.csv"])
    assert not [tag for tag in ("<a ", "<b>", "<i>") if tag in page]
