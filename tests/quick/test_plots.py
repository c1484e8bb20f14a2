"""`plot_scalars`, by what is drawn."""

import io
import math

import numpy as np
import pandas as pd
import pytest

from helpers import run_script
from ray_multistep_logger import (
    SummaryWriter,
    log,
    log_series,
    log_to,
    plot_scalars,
    read_scalars,
    sub_run,
)


def frame_of(curves, key="a", **columns):
    frames = [
        pd.DataFrame(
            {
                "run": run,
                "key": key,
                "step": range(len(v)),
                "value": v,
                "wall_time": 60.0 * np.arange(len(v)),
            }
        )
        for run, v in curves.items()
    ]
    return pd.concat(frames, ignore_index=True).assign(**columns)


def marks(axes, kind):
    return [x for line in axes.lines if line.get_gid() == kind for x in np.unique(line.get_xdata())]


def pixels(figure):
    figure.savefig(buffer := io.BytesIO(), format="rgba", dpi=100)
    width = int(figure.get_size_inches()[0] * 100)
    return np.frombuffer(buffer.getvalue(), np.uint8).reshape(-1, width, 4).astype(int)


def test_one_spike_and_one_nan_among_500_000_both_show(tmp_path, warned):
    values = np.ones(500_000)
    values[123_456], values[400_000] = 50, math.nan
    with log_to(tmp_path / "run"):
        log_series("loss", values)
    [warning] = warned()
    assert "run: 'loss' is nan at step 400000" in warning

    figure = plot_scalars(tmp_path)
    [axes], image = figure.axes, pixels(figure)
    assert marks(axes, "not finite") == [400_000]
    x, y = axes.transData.transform((123_456, 45)).astype(int)
    near = image[len(image) - y, x - 2 : x + 3]
    assert (near[:, 2] - near[:, 0]).max() > 20  # blue
    assert max(len(line.get_xdata()) for line in axes.lines) <= 1500


def test_restarts_are_marked_and_a_frame_draws_the_same(tmp_path):
    for steps in (range(10), range(5, 20)):
        with log_to(tmp_path):
            for step in steps:
                log("a", 1, step)
    figure = plot_scalars(tmp_path)
    assert marks(figure.axes[0], "restart") == [5]
    with_hidden = read_scalars(tmp_path, include_superseded=True)
    assert np.array_equal(pixels(figure), pixels(plot_scalars(with_hidden)))


def test_each_key_has_an_axes_and_each_run_one_colour_and_names_show_as_typed():
    frame = pd.concat(
        [frame_of({"_first": [1, 2], "$x$": [2, 3]}, "$\\bad$"), frame_of({"$x$": [1]}, "_b")]
    )
    figure = plot_scalars(frame.sample(frac=1, random_state=0))
    pixels(figure)
    assert [axes.get_title() for axes in figure.axes] == ["$\\bad$", "_b"]
    legend = figure.legends[0]
    colours = {
        t.get_text(): tuple(h.get_color())
        for t, h in zip(legend.get_texts(), legend.legend_handles, strict=True)
    }
    assert set(colours) == {"_first", "$x$"}
    [alone] = figure.axes[1].lines
    assert (tuple(alone.get_color()), alone.get_marker()) == (colours["$x$"], ".")


def test_smoothing_time_and_a_log_scale():
    [axes] = plot_scalars(frame_of({"r": [4, 1, -1]}), smoothing=0.5, x="time", log_scale=True).axes
    raw, *_, smooth = axes.lines
    assert list(raw.get_ydata()) == [4, 1, -1]
    assert list(smooth.get_xdata()) == [0, 1, 2]
    assert list(smooth.get_ydata()[:2]) == [4, 2]
    assert (axes.get_yscale(), marks(axes, "not finite")) == ("log", [2])


def test_groups_are_a_mean_over_seeds_with_its_spread():
    frame = frame_of({"a": [1, 1], "b": [3, 5], "c": [9, 9]}, **{"config/lr": [1, 1, 1, 1, 2, 2]})
    figure = plot_scalars(frame, group_by="lr")
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[2, 3], [9, 9]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["lr = 1", "lr = 2"]
    spread = figure.axes[0].collections[1].get_paths()[0].vertices[:, 1]
    assert spread.max() == pytest.approx(3 + np.std([1, 5], ddof=1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, r"30 keys.* pattern such as 'layer\*'"),
        ({"keys": "none"}, "no scalar named 'none'"),
        ({"smoothing": 1}, "smoothing"),
        ({"x": "epoch"}, "x must be"),
        ({"group_by": "lr"}, "no column 'config/lr'"),
        ({"lineage": True}, "no column 'logged_by'"),
    ],
)
def test_a_mistake_says_what_to_do(options, cause):
    frame = pd.concat([frame_of({"r": [1]}, f"layer/{number}") for number in range(30)])
    with pytest.raises(ValueError, match=cause):
        plot_scalars(frame, **options)


def test_it_needs_no_pyplot(tmp_path):
    source = """
        import sys
        from ray_multistep_logger import log, log_to, plot_scalars

        with log_to("run"):
            log("a", 1)
        plot_scalars("run").savefig("a.pdf")
        print("matplotlib.pyplot" in sys.modules)
    """
    assert run_script(tmp_path, source).endswith("False\n")


def test_groups_keep_sub_runs_apart(tmp_path):
    for seed in (0, 2):
        with log_to(tmp_path / str(seed)):
            SummaryWriter().add_hparams({"batch": 32}, {}, run_name=".")
            for name, loss in ("train", 1), ("val", 9):
                with sub_run(name):
                    log("loss", loss + seed)
    figure = plot_scalars(read_scalars(tmp_path, config="config/batch"), group_by="batch")
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [[2], [10]]
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["batch = 32, train", "batch = 32, val"]


def test_joined_reads_need_names_of_their_own_which_may_be_numbers(warned):
    plot_scalars(pd.concat([frame_of({".": [1, 2]}), frame_of({".": [3, 4]})]))
    [warning] = warned()
    assert "give each its own name" in warning
    figure = plot_scalars(frame_of({1: [1, 2], 2: [3, 4]}))
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["1", "2"]
