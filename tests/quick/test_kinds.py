"""Histograms, images and text."""

import html
import io
import math

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.plugin_util import markdown_to_safe_html

import readers
from ray_multistep_logger import flush, log_histogram, log_image, log_text, log_to


@pytest.fixture
def stored(tmp_path):
    with log_to(tmp_path):
        yield lambda tag: flush() or [value for _, value in readers.values(tmp_path, tag)]


def test_a_million_weights_become_a_small_histogram(stored):
    log_histogram("a b", np.random.default_rng(0).normal(size=(1000, 1000)), 0)
    [value] = stored("a b")
    assert value.histo.num == sum(value.histo.bucket) == 10**6
    assert value.ByteSize() < 10_000


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        (torch.tensor([1e5, 1e-9], dtype=torch.bfloat16), 1e-9, 99840),
        ([math.nan, 1, math.inf, 2], 1, 2),
        ([-1e30, 1e30], -1e30, 1e30),
        (np.array([True, False]), 0, 1),
    ],
)
def test_a_histogram_counts_every_finite_value(stored, values, low, high):
    log_histogram("h", values, 0)
    [value] = stored("h")
    assert (value.histo.min, value.histo.max) == pytest.approx((low, high), rel=0.01)
    assert sum(value.histo.bucket) == 2


def test_a_histogram_of_nothing_warns_once(stored, warned):
    log_histogram("h", [math.nan], 0)
    log_histogram("h", [], 1)
    assert stored("h") == []
    [warning] = warned()
    assert "'h'" in warning


@pytest.mark.parametrize(
    "image",
    [
        np.full((5, 6), 2.0),
        np.full((5, 6, 3), 255),
        torch.ones(3, 5, 6),
        np.ones((1, 5, 6), bool),
        np.full((5, 6, 4), 255, np.uint8),
        Image.new("L", (6, 5), 255),
    ],
)
def test_a_white_image_in_any_layout(stored, image):
    log_image("a b", image, 0)
    [value] = stored("a b")
    decoded = Image.open(io.BytesIO(value.image.encoded_image_string))
    assert decoded.size == (6, 5)
    assert np.asarray(decoded).min() == 255


@pytest.mark.parametrize(
    ("pixels", "shown", "clipped"),
    [
        ([0.0, 255.0], [0, 255], "from 0 to 255 are clipped to between 0 and 1."),
        ([-1.0, 1.0], [0, 255], "from -1 to 1 are clipped to between 0 and 1."),
        ([7, 4095], [7, 255], "from 7 to 4095 are clipped to between 0 and 255."),
        ([-0.001, 1.001], [0, 255], None),
        ([0, 255], [0, 255], None),
    ],
)
def test_pixels_out_of_range_warn_once(stored, warned, pixels, shown, clipped):
    for step in range(2):
        log_image("sample", np.array([pixels]), step)
    decoded = Image.open(io.BytesIO(stored("sample")[0].image.encoded_image_string))
    assert np.asarray(decoded.convert("L")).tolist() == [shown]
    assert [f"'sample': pixels {clipped}" in w for w in warned()] == [True] * bool(clipped)


@pytest.mark.parametrize("shape", [(5,), (5, 6, 7), (0, 3), (2, 3, 4, 4)])
def test_a_wrong_shape_names_the_key(shape):
    with pytest.raises(ValueError, match=r"'sample'.* shape"):
        log_image("sample", np.zeros(shape), 0)


@pytest.mark.parametrize(
    "text", ["__init__", "![x](http://x/y)", "<b>&amp;", "```\n# a\n````", "损"]
)
def test_text_shows_literally(stored, text):
    log_text("t", text, 0)
    [value] = stored("t")
    shown = markdown_to_safe_html(value.tensor.string_val[0].decode())
    assert html.unescape(shown.removeprefix("<pre><code>").removesuffix("\n</code></pre>")) == text


def test_markdown_on_request_and_undecodable_text(stored):
    log_text("t", "**bold** \udcff", 0, markdown=True)
    assert stored("t")[0].tensor.string_val == [rb"**bold** \udcff"]


def test_wrong_or_huge_text_is_refused():
    with pytest.raises(TypeError, match=r"'t'.* bytes"):
        log_text("t", b"x", 0)
    with pytest.raises(ValueError, match=r"'t'.* 64 MiB"):
        log_text("t", "x" * (64 << 20), 0, markdown=True)
