import importlib
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.settings.fields import dotted_fields
from tests.toys import small_agent

ROOT = Path(__file__).parent.parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("name", ["python.md", "demonstrations.md", "memory.md", "coming-from.md"])
def test_the_examples_run(name):
    exec("\n".join(examples(name)), {"__name__": "example"})
    assert list(Path().glob("*.npz"))


@pytest.fixture
def idea_module(monkeypatch):
    """Makes the page's first example the file that it says it is."""
    Path("idea.py").write_text(examples("ideas.md")[0])
    monkeypatch.syspath_prepend(Path.cwd())
    yield importlib.import_module("idea")
    del sys.modules["idea"]


@pytest.mark.slow
def test_the_ideas_compile_and_compute_what_the_page_says(idea_module, caplog):
    page = vars(idea_module)
    exec("\n".join(examples("ideas.md")[1:]), page)
    assert page["agent"].updates > 400
    here, there = np.random.default_rng(0).standard_normal((2, 4), np.float32)

    def first_metrics(**settings):
        agent = small_agent(learning_starts=2, train_every=2, gamma=0.5, loss="mse", engine="compiled", **settings)
        agent.network.output.b.array[:] = [0.3, 0.4]
        agent.core.networks.sync_target()
        q = agent.q_values([here, there]).astype(float)
        for _ in range(2):
            agent.observe(here, 1, 1.0, there, False, True)
        return q, agent.metrics()

    (now, later), metrics = first_metrics(target=page["soft_target"], losses={"size": page["small_values"]})
    assert metrics["loss/td"] == pytest.approx((now[1] - 1 - 0.05 * np.log(np.exp(later / 0.1).sum())) ** 2, rel=1e-4)
    assert metrics["loss/size"] == pytest.approx(0.1 * np.mean(now**2), rel=1e-3)
    (now, later), metrics = first_metrics(target=page["expected_sarsa"])
    expected = 1 + 0.5 * (0.9 * later.max() + 0.1 * later.mean())
    assert metrics["loss/td"] == pytest.approx((now[1] - expected) ** 2, rel=1e-4)

    for name in ("sarsa", "modest", "slow", "noisy", "twice", "renewed", "averaged", "centred"):
        argmax.Trainer(page[name], page["env"], progress=False).run(1_300)
        assert page[name].updates > 50
        assert page[name].engine == "compiled"
    gaps = []
    argmax.Trainer(page["averaged"], page["env"], callbacks=[lambda agent, line: gaps.append(line["follow/gap"])]).run(
        700
    )
    assert gaps[0] < 0.05  # two layers that are drawn apart differ by about 0.7
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_config_of_the_ideas_page_learns(idea_module):
    Path("idea.yaml").write_text(examples("ideas.md", "yaml")[0])
    run = argmax.train("idea.yaml", {"steps": 10_000, "engine": "compiled"}, progress=False)
    errors = [line["loss/reward"] for line in run.metrics if "loss/reward" in line]
    assert errors[-1] < errors[0] / 4
    assert run.summary["eval_mean_return"] > 80  # random play scores 22


def test_the_page_for_users_of_other_libraries_names_real_keys_and_has_a_config_that_loads():
    keys = {key for key, _ in dotted_fields(RunConfig)}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    page = (ROOT / "docs/coming-from.md").read_text()
    named = set(re.findall(rf"`((?:{sections})\.[\w.]+)[`:=]", page))
    assert len(named) > 25
    assert named - keys == {"agent.act", "agent.observe"}  # which are methods
    Path("zoo.yaml").write_text(examples("coming-from.md", "yaml")[0])
    assert load_config("zoo.yaml").agent.updates_per_train == 128


def test_the_page_on_chainer_is_right_about_which_use_of_an_array_compiles():
    def through_chainer(nets, batch):
        q = nets.online(batch.observations).q
        return argmax.F.sum(q - argmax.F.max(q.array) - 0.5 * argmax.chainer.Variable(q.array), axis=1)

    def through_numpy(nets, batch):
        q = nets.online(batch.observations).q
        return argmax.F.sum(q * (2 if q.array.max() > 1 else 1), axis=1)

    argmax.testing.check({"env": "CartPole-v1"}, {"agent.losses": {"own": through_chainer}})
    with pytest.raises(argmax.ArgmaxError, match="compile"):
        argmax.testing.check({"env": "CartPole-v1"}, {"agent.losses": {"own": through_numpy}})


def test_the_config_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/config_reference.py")
    assert script["page_with_keys"](page := script["PAGE"].read_text()) == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
