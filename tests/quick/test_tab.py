"""The tab's routes, with no server and no browser."""

import base64
import importlib.util
import math
from types import SimpleNamespace

import numpy as np
import pytest
from werkzeug.test import Client

from helpers import run_script, wait_for
from in_memory import Train
from ray_multistep_logger import (
    SummaryWriter,
    aggregate,
    flush,
    log,
    log_series,
    log_table,
    log_to,
    read_scalars,
    sub_run,
)
from ray_multistep_logger._views.tab.plugin import Loader
from ray_multistep_logger.alerts import NotFinite
from readers import event_files


def context(logdir="", spec=""):
    return SimpleNamespace(flags=SimpleNamespace(logdir=str(logdir), logdir_spec=spec))


class Tab:
    def __init__(self, *folders):
        self.client = Client(Loader().load(context(*folders)).get_plugin_apps()["/runs"])

    def get(self, route, method="GET", **query):
        return self.client.open(
            f"/prefix/data/plugin/multistep/{route}", method=method, query_string=query
        )

    def table(self, **query):
        return wait_for(
            lambda: (table := self.get("runs", **query).json)["loading"] is None and table
        )

    def names(self, **query):
        return [run["name"] for run in self.table(**query)["runs"]]

    def id(self, name):
        return next(run["id"] for run in self.table()["runs"] if run["name"] == name)

    def chart(self, key, runs, **query):
        ids = list(map(self.id, [runs] if isinstance(runs, str) else runs))
        return self.get("chart", key=key, run=ids, **query).json

    def lines(self, key, runs, **query):
        data = self.chart(key, runs, **query)["data"]
        return {line["name"]: line for line in data if line["showlegend"]}


def numbers(array):
    return np.frombuffer(base64.b64decode(array["bdata"])).tolist()


@pytest.fixture
def tab(tmp_path):
    for name, loss in ("b", 1), ("c", math.nan), ("d", 2):
        with log_to(tmp_path / "logs" / name):
            SummaryWriter().add_hparams({"lr": 1 if name == "d" else 2}, {}, run_name=".")
            log_series("loss", [5, 4, loss])
    return Tab(tmp_path / "logs")


def test_tensorboards_start_imports_no_reader(tmp_path):
    source = """
        import sys, types
        from ray_multistep_logger._views.tab.plugin import Loader

        flags = types.SimpleNamespace(logdir="nowhere", logdir_spec="")
        plugin = Loader().load(types.SimpleNamespace(flags=flags))
        assert plugin.is_active() and plugin.get_plugin_apps() and plugin.frontend_metadata()
        heavy = "ray", "pandas", "pyarrow", "plotly", "ray_multistep_logger._reading"
        print([name for name in heavy if name in sys.modules])
    """
    assert run_script(tmp_path, source) == "[]\n"


def test_without_the_extra_there_is_no_tab(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert Loader().load(context("logs")) is None


def test_sorting(tab):
    assert tab.names(sort="key:loss") == ["b", "d", "c"]
    assert tab.names(sort="key:loss", reverse="true", last="true") == ["d", "b", "c"]
    assert tab.names(sort="config:lr") == ["d", "b", "c"]
    assert tab.names(sort="age") == ["d", "c", "b"]
    assert [run["cells"][1][0] for run in tab.table(column="loss")["runs"]] == ["1", "nan", "2"]


def test_a_run_and_a_group_keep_their_colours(tab, tmp_path, limits):
    def colours(runs, **query):
        return {n: line["line"]["color"] for n, line in tab.lines("loss", runs, **query).items()}

    limits(TAB_PATIENCE=0.01)
    before = {run["name"]: run["colour"] for run in tab.table()["runs"]}
    with log_to(tmp_path / "logs/a"):
        log("loss", 1)
    wait_for(lambda: "a" in tab.names())
    assert colours(["d", "c"]) == {"d": before["d"], "c": before["c"]}
    assert colours(["a"])["a"] not in before.values()
    assert colours(["b"], group="lr").items() < colours(["b", "d"], group="lr").items()


def test_a_train_run_shows_its_ranks_when_it_is_alone(network, tmp_path):
    for name in "ab":
        run = Train(tmp_path / name, reduce={"loss": "sum"})
        run.start(ranks=2)
        for rank in run.each_rank():
            log("loss", rank + 1)
            with sub_run("test"):
                log("score", rank)
        run.end()
    tab = Tab(tmp_path)
    assert tab.table()["keys"] == ["test/score", "loss"]
    names = tab.names()
    assert [run["label"] for run in tab.table()["runs"]] == ["a", "b"]
    assert [numbers(line["y"]) for line in tab.lines("loss", names).values()] == [[3], [3]]
    assert [numbers(line["y"]) for line in tab.lines("loss", names[0]).values()] == [[3], [1], [2]]
    assert list(tab.lines("test/score", names[0]))[1] == "rank_1/test"


def test_the_table_counts_alerts_and_their_texts_come_on_request(tmp_path):
    with log_to(tmp_path / "a", alerts=[NotFinite()]):
        log_series("loss", [math.nan, 1, math.inf])
    tab = Tab(tmp_path)
    assert [run["alerts"] for run in tab.table()["runs"]] == [2]
    first, second = tab.get("alerts", run=tab.id("a")).json["alerts"]
    assert "nan at step 0" in first["message"]
    assert "inf at step 2" in second["message"]


def test_an_answer_is_no_larger_for_a_longer_curve(tmp_path):
    for name, points in ("a", 10_000), ("b", 300_000):
        with log_to(tmp_path / name):
            log_series("loss", np.random.default_rng(0).random(points))
    tab = Tab(tmp_path)
    assert len({len(tab.lines("loss", name)[name]["y"]["bdata"]) for name in "ab"}) == 1


@pytest.mark.parametrize(
    ("route", "query", "cause"),
    [
        ("chart", {"run": "../secret"}, "run: there is no run with the id '../secret'"),
        ("chart", {"run": ["b"] * 101}, "run is given 101 times, and the limit is 100"),
        ("chart", {"key": "los"}, "key: no run has a scalar named 'los'"),
        ("chart", {"group": "x"}, "group: no run's config has 'x'"),
        ("chart", {"columns": 10**9}, "columns must be a number from 1 to 1500"),
        ("chart", {"smoothing": "nan"}, "smoothing must be a number"),
        ("chart", {"start": "x"}, "start must be a number"),
        ("chart", {"start": 2, "stop": 1}, "start must be below stop"),
        ("chart", {"log": "yes"}, "log must be true or false"),
        ("alerts", {"run": "../secret"}, "run: there is no run with the id '../secret'"),
        ("alerts", {"run": []}, "run: there is no run with the id ''"),
        ("chart", {"key": list("abcdefg")}, "key is given 7 times"),
        ("best", {"sort": "key:los"}, "sort must be a key that the run has"),
        ("text", {}, "b has logged no table or text"),
        ("runs", {"sort": "colour"}, "sort must be"),
        ("runs", {"column": list("abcdefghijk")}, "column is given 11 times"),
    ],
)
def test_a_bad_parameter_is_named(tab, tmp_path, route, query, cause):
    with log_to(tmp_path / "secret"):
        log("loss", 1)
    answer = tab.get(route, **{"key": "loss", "run": tab.id("b")} | query)
    assert (answer.status_code, answer.mimetype) == (400, "text/plain")
    assert answer.text.startswith(cause)


@pytest.mark.parametrize("more", [{}, {"group": "lr"}, {"x": "time"}, {"log": "true"}])
@pytest.mark.parametrize("zoom", [(-9, -5), (50, 1e19), (0.2, 0.3), (1.5, 2.5)])
def test_a_zoom_beside_the_points_is_no_error(tab, zoom, more):
    assert tab.lines("loss", ["b", "c"], start=zoom[0], stop=zoom[1], smoothing=0.5, **more)


def test_it_only_reads_and_serves_only_its_own_files(tab):
    assert tab.get("runs", "POST").status_code == 405
    assert tab.get("static/../routes.py").status_code == 404
    assert tab.get("static/index.js").headers["X-Content-Type-Options"] == "nosniff"


def test_it_does_not_follow_a_log_dir_out_of_the_folder(tab, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/multistep_log_dir.txt").write_text(str(tmp_path / "logs"))
    assert Tab(tmp_path / "results").names() == Tab(tmp_path / "not yet").names() == []


def test_logdir_spec(tab, tmp_path):
    assert Tab("", f"one:{tmp_path}/logs/b,team/a:{tmp_path}/logs/d").names() == ["one", "team/a"]


def test_a_folder_that_cannot_be_read_is_said_to():
    assert "ftp" in Tab("ftp://me:hidden@127.0.0.1/logs").table()["failure"]
    assert "hidden" not in str(Tab("ftp://me:hidden@127.0.0.1/logs").table())


@pytest.mark.parametrize(
    ("lasts", "is_cut"), [([0.001, 0.001, 0.9], False), ([0, 99], False), ([1, 2, 1e9], True)]
)
def test_only_vast_values_are_left_off_the_axis(tmp_path, lasts, is_cut):
    for number, last in enumerate(lasts):
        with log_to(tmp_path / str(number)):
            log("score", last)
    tab = Tab(tmp_path)
    chart = tab.chart("score", tab.names(), fit="true")
    assert ("range" in chart["layout"]["yaxis"], "off the chart" in chart["note"]) == (
        is_cut,
        is_cut,
    )


def test_a_group_is_the_same_alone_and_too_many_curves_are_said_to_be_left_out(tmp_path, limits):
    with log_to(tmp_path):
        SummaryWriter().add_hparams({"lr": 1}, {}, run_name=".")
        log("loss", 10)
        for fold in "123":
            with sub_run(fold):
                log("loss", 1)
    tab = Tab(tmp_path)
    assert numbers(tab.lines("loss", ".", group="lr")["lr = 1"]["y"]) == [10]
    limits(TAB_CURVES=2)
    assert len(tab.lines("loss", ".")) == 2
    assert tab.chart("loss", ".")["note"].startswith("Only 2 curves are drawn")


def test_names_are_in_the_order_of_their_numbers(tmp_path):
    for name in (names := ["lr=0.02", "lr=0.06", "lr=0.2", "run_9", "run_10"]):
        with log_to(tmp_path / name):
            log("loss", 1)
    assert Tab(tmp_path).names() == names


def test_a_repaired_file_is_no_longer_a_problem(tab, tmp_path, limits):
    limits(TAB_PATIENCE=0.01)
    [file] = event_files(tmp_path / "logs/b")
    file.write_bytes(b"?" * len(whole := file.read_bytes()))
    wait_for(lambda: tab.table()["problems"])
    file.write_bytes(whole)
    wait_for(lambda: not tab.table()["problems"])
    assert numbers(tab.lines("loss", "b")["b"]["y"]) == [5, 4, 1]


def test_a_deviation_is_a_band_around_the_line_unless_there_are_percentiles(tmp_path):
    with log_to(tmp_path):
        aggregate("a", ["mean", "std"])
        aggregate("b", ["mean", "std", "min", "p100"])
        for key in "ab":
            log_series(key, [1, 5], 0)
    tab = Tab(tmp_path)
    assert tab.table()["statistics"] == [["a", ["a/std"]], ["b", ["b/min", "b/p100"]]]
    for key in "ab":
        assert numbers(tab.chart(key, ".", statistics="true")["data"][0]["y"])[:2] == [5, 1]


def test_seconds_are_never_taken_for_another_keys_steps(tmp_path):
    with log_to(tmp_path, system_metrics=1):
        log_series("tokens", range(100))
        wait_for(lambda: flush() or "system/memory_mb" in set(read_scalars(tmp_path)["key"]))
    chart = Tab(tmp_path).chart("system/memory_mb", ".", x="tokens")
    assert (chart["data"], "system metrics count seconds" in chart["note"]) == ([], True)


def test_a_large_table_is_cut_and_says_so(tmp_path, limits):
    limits(TAB_CELLS=4)
    with log_to(tmp_path):
        log_table("t", {"a": [None, 2, 3], "b": ["x", "y", "z"]}, 7)
    tab = Tab(tmp_path)
    found = tab.get("text", run=tab.id("."), step=0).json
    assert (found["step"], found["rows"], found["more"]) == (7, [["", "x"], ["2", "y"]], 1)
