"""What of a config, and of a run's name, may leave the machine."""

import tempfile
from pathlib import Path

import pytest

from argmax.config.public import public_config, public_run_name


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("data", "/home/ada/prices.csv"),
        ("data", "C:\\Users\\ada\\prices.csv"),
        ("data", "\\\\server\\share\\prices.csv"),
        ("data", "~/prices.csv"),
        ("data", "../client/prices.csv"),
        ("data", {"__path__": "/srv/prices.csv"}),
        *(("search", f"maps{separator}/srv/maps") for separator in ":|@+([<"),
        ("search", "maps:~/maps"),
        ("search", "maps|D:\\maps"),
        ("flags", "-I/srv/maps"),
        ("feed", "file:/srv/prices.csv"),
        ("labels", {"__array__": ["str", ["/srv/a.csv"]]}),
        ("weights", {"/srv/a.csv": 1}),
        ("flags", ["--fast", "--map=/srv/maps/a"]),
        ("database", "sqlite:////srv/prices.db"),
        ("database", "postgresql://ada:word@localhost/prices"),
        ("feed", "http://localhost/prices?apikey=abc"),
        ("apiKey", "abc"),
        ("db_password", 1234),
        ("passwords", {"__tuple__": ["abc"]}),
        ("token", "0123456789abcdef0123"),
        ("headers", {"X-Api-Key": "abc"}),
        ("model", "hf_" + "a" * 30),
    ],
)
def test_a_private_argument_is_withheld_wherever_arguments_stand(name, value):
    plug = {"name": "a:B", "kwargs": {name: value, "size": 3}}
    public = public_config({"env": {"wrappers": [plug]}})
    assert public.withheld == [f"env.wrappers.kwargs.{name}"]
    assert public.data["env"]["wrappers"][0]["kwargs"] == {name: {"__object__": "withheld"}, "size": 3}


def test_what_only_resembles_a_path_or_a_secret_stays():
    kwargs = {"pair": "BTC/USD", "token": "X", "key": "achieved_goal_position", "max_tokens": 5, "map": "maps/a.txt"}
    kwargs |= {"separator": "/", "passengers": "many", "feed": "http://localhost/prices", "task": "risk-averse-agent"}
    demos = {"path": "minari:D4RL/door/human-v2", "columns": {"observation": ["/arm/angle", "password"]}}
    data = {"env": {"id": "ALE/Pong-v5", "kwargs": kwargs}, "demos": demos, "init_from": "hf:ada/pong/a.npz"}
    assert public_config(data) == (data, [])


@pytest.mark.parametrize("folder", [Path.home, Path.cwd, tempfile.gettempdir])
def test_this_machines_folders_are_withheld_in_any_text(folder):
    kwargs = {"note": f"maps*{folder()}", "map": "maps/tmp/root/a.txt", "feed": "http://localhost:80/a/b"}
    assert public_config({"env": {"kwargs": kwargs}}).withheld == ["env.kwargs.note"]


def test_files_keep_their_names_and_a_cluster_loses_its_address():
    data = {"demos": {"path": "C:\\acme\\log.csv"}, "init_from": "acme/run/", "distributed": {"address": "node7:6379"}}
    expected = {"demos": {"path": "log.csv"}, "init_from": "run", "distributed": {"address": "auto"}}
    assert public_config(data).data == expected


def test_a_run_outside_the_current_folder_is_named_by_the_end_of_its_path():
    assert public_run_name(Path("runs/first")) == "runs/first"
    assert public_run_name(Path.cwd().parent / "acme/first") == "first"
    assert public_run_name(Path("../acme/rates/lr=0.1/seed=2")) == "rates/lr=0.1/seed=2"
