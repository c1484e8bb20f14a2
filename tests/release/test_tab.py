"""The tab in Chromium, against a real TensorBoard and the installed wheel."""

import contextlib
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import sweep
from browser import chromium, open_page
from helpers import pip, wait_for
from ray_multistep_logger import SummaryWriter, flush, log, log_dict, log_series, log_to
from ray_multistep_logger.alerts import NotFinite
from readers import event_files
from servers import TensorBoard

ROOT = Path(__file__).parents[2]
expect.set_options(timeout=30_000)


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        # TensorBoard's own page asks for its fonts without its path prefix.
        root = url.partition("#")[0]
        page.route(
            re.compile("/font-roboto/"),
            lambda r: r.continue_(url=root + r.request.url.split("/", 3)[3]),
        )
        page.goto(url)
        self.frame = page.frame_locator("iframe[src*=multistep]")
        self.find, self.field = self.frame.locator, self.frame.get_by_label
        self.labels = self.find("tbody td:nth-child(2)")

    def button(self, name):
        return self.frame.get_by_role("button", name=name, exact=True)

    def plot(self, key):
        return self.frame.get_by_role("application", name=f"Chart of {key}.")

    def drawn(self, key):
        """Give what plotly has drawn: lines by name, marks by kind, and the x axis."""
        script = """(plot) => {
            const lines = (plot._fullData ?? []).filter((t) => t.hovertemplate && !t.meta);
            const marks = (plot._fullData ?? []).filter((t) => t.meta);
            const plain = (t) => [t.name, {x: [...t.x], y: [...t.y], colour: t.line.color}];
            return {
                lines: Object.fromEntries(lines.map(plain)),
                marks: Object.fromEntries(marks.map((t) => [t.meta, [...t.x]])),
                range: plot._fullLayout?.xaxis.range,
            };
        }"""
        return self.plot(key).evaluate(script)

    def lines(self, key, condition=bool):
        return wait_for(lambda: condition(lines := self.drawn(key)["lines"]) and lines)

    def place(self, key, x):
        """Give the point of the screen that is at `x`, and half way up."""
        box, (start, stop) = (
            self.plot(key).locator(".nsewdrag").first.bounding_box(),
            self.drawn(key)["range"],
        )
        return box["x"] + box["width"] * (x - start) / (stop - start), box["y"] + box["height"] / 2

    def drag(self, key, start, stop):
        self.page.mouse.move(*self.place(key, start))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(key, stop), steps=4)
        self.page.mouse.up()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    pip(sys.executable, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT)
    pip(sys.executable, "install", "--no-deps", f"--target={folder}/lib", *folder.glob("*.whl"))
    return f"PYTHONPATH={folder}/lib"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def board(installed, tmp_path_factory):
    sweep.write_sweep(folder := tmp_path_factory.mktemp("sweep"))
    with TensorBoard(folder, True, "--path_prefix=/team/a", variables=[installed]) as board:
        yield f"{board.url}/team/a/"


@pytest.fixture
def visit(browser):
    def visit(url):
        pages.append(page := stack.enter_context(open_page(browser)))
        return Tab(page, url)

    pages = []
    with contextlib.ExitStack() as stack:
        yield visit
        hosts = {
            url.split("/")[2] for page in pages for url in page.requests_made if "//" in url[:8]
        }
        assert {host.partition(":")[0] for host in hosts} == {"127.0.0.1"}


@pytest.fixture
def tab(board, visit):
    tab = visit(f"{board}#multistep")
    tab.lines("val/loss", lambda lines: len(lines) == 50)
    return tab


@pytest.fixture
def serve(installed, visit):
    """Shows a folder of the test's own."""

    def serve(folder, load_fast=True, *variables):
        board = stack.enter_context(
            TensorBoard(folder, load_fast, variables=[installed, *variables])
        )
        tabs.append(tab := visit(f"{board.url}/#multistep"))
        tab.board = board
        return tab

    tabs = []
    with contextlib.ExitStack() as stack:
        yield serve
        for tab in tabs:
            tab.page.close()


def test_which_trials_are_running_failed_or_alerted_and_where_one_was_stuck(tab):
    for chip, trials in ("1 running", [sweep.RUNNING]), ("1 failed", [sweep.DIVERGED]):
        tab.button(chip).click()
        expect(tab.labels).to_have_text(list(map(sweep.label, trials)))
    tab.lines("train/loss", lambda lines: len(lines) == 1)
    marks = tab.drawn("train/loss")["marks"]
    assert marks["alert"] == [140_000]
    assert marks["not finite"][0] == pytest.approx(140_000, rel=0.01)
    tab.button("2 alerted").click()
    tab.button("1 alert").nth(1).click()
    expect(tab.find("dialog pre")).to_contain_text("in load_batch")


def test_keep_the_best_five_and_send_that_to_a_colleague(tab, visit):
    before = tab.lines("val/loss")
    best = list(map(sweep.label, sorted(range(50), key=sweep.final_loss)[:5]))
    tab.button("val/loss").click()
    expect(tab.labels.first).to_have_text(best[0])
    expect(tab.labels.last).to_have_text(sweep.label(sweep.DIVERGED))
    tab.button("Keep the 5 lowest").click()
    tab.field("Log y").check()
    tab.lines("val/loss", lambda lines: list(lines) == best)
    tab.drag("val/loss", 5, 10)
    ours = tab.lines("val/loss", lambda lines: len(lines[best[0]]["x"]) < 10)
    assert all(line["colour"] == before[name]["colour"] for name, line in ours.items())
    assert tab.find("tbody line").first.get_attribute("stroke") == ours[best[0]]["colour"]

    colleague = visit(tab.page.url)
    assert colleague.lines("val/loss") == ours
    expect(colleague.field("Log y")).to_be_checked()
    expect(colleague.labels.first).to_have_text(best[0])


def test_learning_rates_as_groups(tab):
    tab.field("Group by").select_option("lr")
    groups = tab.lines("val/loss", lambda lines: len(lines) == 5)
    expect(tab.plot("val/loss").locator(".legendtext")).to_have_text(
        [f"lr = {lr}" for lr in sweep.RATES]
    )
    mean = sum(map(sweep.final_loss, range(2, 50, 5))) / 10
    assert groups["lr = 0.003"]["y"][-1] == pytest.approx(mean)
    tab.field("Filter runs").fill("lr = 1e-3")
    expect(tab.labels).to_have_count(10)


def test_zoom_to_a_spikes_very_step_and_hover_over_it(tab):
    highest = "(plot) => Math.max(...plot._fullData.flatMap((t) => [...t.y].filter(isFinite)))"
    assert tab.plot("train/loss").evaluate(highest) == 6
    tab.button(name := sweep.label(sweep.SPIKED)).click()
    tab.lines("train/loss", lambda lines: len(lines) == 1)
    for reach in (10_000, 700, 50, 5):
        tab.drag("train/loss", sweep.SPIKE - reach, sweep.SPIKE + reach)
        line = tab.lines("train/loss", lambda ls, r=reach: ls[name]["x"][0] > sweep.SPIKE - 2 * r)[
            name
        ]
    assert line["x"][line["y"].index(6)] == sweep.SPIKE
    tab.page.mouse.move(*tab.place("train/loss", sweep.SPIKE), steps=3)
    expect(tab.plot("train/loss").locator(".hovertext")).to_contain_text("6 at step 123,456")
    tab.page.mouse.dblclick(*tab.place("train/loss", sweep.SPIKE))
    tab.lines("train/loss", lambda lines: lines[name]["x"][0] < 1000)


def test_by_keyboard_alone(tab):
    def tab_to(element):
        for _ in range(150):
            tab.page.keyboard.press("Tab")
            if element.evaluate("(e) => e === document.activeElement"):
                return
        pytest.fail(f"{element} is out of reach")

    keyboard = tab.page.keyboard
    tab_to(tab.field("Search keys"))
    keyboard.type("VAL/*ss")
    expect(tab.find(".card h2")).to_have_text(["val/loss"])
    tab_to(tab.field("Filter runs"))
    keyboard.type("seed=0")
    tab_to(box := tab.field(f"Draw {sweep.label(1)}", exact=True))
    keyboard.press("Space")
    tab.lines("val/loss", lambda lines: len(lines) == 4)
    expect(box).to_be_focused()
    tab_to(tab.plot("val/loss"))
    for key, has in ("+", range(6, 14)), ("ArrowRight", range(11, 19)), ("0", range(20)):
        keyboard.press(key)
        wanted = set(has)
        tab.lines(
            "val/loss",
            lambda ls, w=wanted: w <= set(x := ls[sweep.label(0)]["x"]) and len(x) <= len(w) + 5,
        )


def test_it_follows_the_theme_and_fits_a_laptop(tab):
    def looks(background):
        expect(tab.find("body")).to_have_css("background-color", background)
        expect(tab.find(".main-svg").first).to_have_css("background-color", background)

    looks("rgb(255, 255, 255)")
    tab.page.locator("app-header-dark-mode-toggle button").click()
    tab.page.get_by_role("menuitem", name="Dark").click()
    looks("rgb(48, 48, 48)")
    fits = "(e) => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    assert tab.find("html").evaluate(fits)
    expect(tab.plot("val/loss")).to_be_in_viewport(ratio=0.9)


def test_a_late_answer_replaces_no_newer_one(tab):
    held = []
    tab.page.route(re.compile(r"chart.*val.*smoothing=0\.9"), lambda route: held.append(route))
    tab.field("Smoothing").fill("0.9")
    wait_for(lambda: tab.page.title() and held)
    tab.field("Smoothing").fill("0.5")
    first = sweep.final_loss(0) + 2
    expected = pytest.approx((first + 2 * (sweep.final_loss(0) + 2 * (18 / 19) ** 3)) / 3)
    newer = tab.lines("val/loss", lambda lines: lines[sweep.label(0)]["y"][1] == expected)
    held[0].fulfill(response=held[0].fetch())
    with tab.page.expect_response(re.compile("/runs")):
        pass
    assert tab.lines("val/loss") == newer


def test_a_pbt_winners_lineage(serve):
    tab = serve(ROOT / "tests/data/0.2.0/pbt")
    tab.field("Search keys").fill("loss")
    [winner] = [name for name, line in tab.lines("loss").items() if line["y"] == [-1, 3]]
    tab.button(winner).click()
    tab.field("PBT lineage").check()
    tab.lines("loss", lambda lines: [line["y"] for line in lines.values()] == [[1, 2, 3]])
    expect(tab.find(".note")).to_have_text(re.compile(r"Weights from trial \w+ \u2192 \w+"))


def test_an_empty_folder_and_then_a_live_run_that_restarts_under_a_zoom(serve, tmp_path):
    tab = serve(tmp_path)
    expect(tab.find("#state")).to_contain_text("There is no event file in")
    with log_to(tmp_path / "run"):
        log_series("loss", [1] * 100)
        flush()
        tab.lines("loss")
        expect(tab.button("1 running")).to_be_visible()
        tab.drag("loss", 40, 80)
        tab.lines("loss", lambda lines: len(lines["run"]["x"]) < 50)
        zoom = tab.drawn("loss")["range"]
    with log_to(tmp_path / "run"):
        log_series("loss", [2] * 10, range(60, 70))
        line = tab.lines("loss", lambda lines: lines["run"]["y"][-1] == 2)["run"]
    assert (line["x"][-1], line["y"].count(2)) == (69, 10)
    assert (tab.drawn("loss")["range"], tab.drawn("loss")["marks"]) == (zoom, {"restart": [60]})
    expect(tab.button("1 finished")).to_be_visible()


def test_other_writers_a_damaged_file_and_a_lost_server(serve, tmp_path):
    from torch.utils.tensorboard import SummaryWriter as TorchWriter

    shutil.copytree(ROOT / "tests/data/tensorflow-2.22", tmp_path / "tensorflow")
    with TorchWriter(tmp_path / "torch") as writer:
        for step in range(5):
            writer.add_scalar("by torch", 1234.5 + step, step)
    [file] = event_files(tmp_path / "torch")
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    tab = serve(tmp_path, False)
    expect(tab.labels).to_have_text(["tensorflow", "torch"])
    assert tab.find(".card").count() > 1
    tab.field("Filter runs").fill("torch")
    expect(tab.find(".card h2")).to_have_text(["by torch"])
    assert tab.lines("by torch")["torch"]["x"] == [0, 1, 2, 3]
    tab.find("#problems summary").click()
    expect(tab.find("#problems li")).to_contain_text("is corrupt at byte")

    tab.board.__exit__()
    expect(tab.find("#state")).to_contain_text("TensorBoard does not answer")
    assert tab.lines("by torch")
    with TensorBoard(tmp_path, port=tab.board.url.rpartition(":")[2]):
        expect(tab.find("#state")).to_be_empty()
        tab.page.close()
    tab.page.errors[:] = [error for error in tab.page.errors if "ERR_CONNECTION" not in error]


def test_loading_says_how_far_it_is(board, visit):
    tab = visit(board)
    tab.page.route(re.compile("multistep/runs"), lambda route: route.fulfill(json={"loading": 0.4}))
    assert not [url for url in tab.page.requests_made if "plugin/multistep" in url]
    tab.page.get_by_role("tab", name="Multistep").click()
    expect(tab.find("#state")).to_have_text("Reading the event files\u2026 40%")


def test_of_1000_keys_only_those_in_view_are_fetched(serve, tmp_path):
    with log_to(tmp_path):
        log_dict({f"layer/{number}": number for number in range(1000)})
    tab = serve(tmp_path)
    tab.lines("layer/0")
    tab.plot("layer/999").scroll_into_view_if_needed()
    assert [line["y"] for line in tab.lines("layer/999").values()] == [[999]]
    assert tab.drawn("layer/0")["lines"] == {}
    assert len([url for url in tab.page.requests_made if "/chart?" in url]) < 20


def test_names_are_never_markup(serve, tmp_path):
    name, key, value = "<b>a&amp; %{x}", "<img src=x onerror=alert(1)>", "<a href='//x'>v</a>"
    for folder, setting in (name, value), ("other", "plain"):
        with log_to(tmp_path / folder, alerts=[NotFinite()]):
            SummaryWriter().add_hparams({"<i>": setting}, {}, run_name=".")
            log_series(key, [1, 2, 3])
            log(key, float("nan"))
    tab = serve(tmp_path)
    legend = tab.plot(key).locator(".legendtext")
    expect(legend).to_have_text([name, "other"])
    expect(tab.labels).to_have_text([name, "other"])
    expect(tab.find(".card h2")).to_have_text([key])
    expect(tab.find("tbody td:last-child")).to_have_text([value, "plain"])
    tab.button(name).click()
    expect(legend).to_have_text([name])
    tab.page.mouse.move(*tab.place(key, 1), steps=3)
    expect(tab.plot(key).locator(".hovertext")).to_contain_text(name)
    tab.field("Group by").select_option("<i>")
    expect(legend).to_have_text([f"<i> = {value}"])
    tab.button("1 alert").first.click()
    expect(tab.find("#alerts")).to_contain_text(f"{name}: '{key}' is nan")
    assert tab.find("img, a, i").count() == 0


def test_a_folder_on_s3(serve, s3):
    with log_to(s3.uri("logs/run")):
        log_series("loss", [1, 2])
    theirs = f"S3_ENDPOINT={s3.url}", "AWS_ACCESS_KEY_ID=x", "AWS_SECRET_ACCESS_KEY=x"
    tab = serve(s3.uri("logs"), False, *theirs, "AWS_EC2_METADATA_DISABLED=true")
    assert tab.lines("loss")["run"]["y"] == [1, 2]
