"""Reads what write_logs.cpp wrote, with TensorBoard's own package."""

import csv
import io
import os
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    subprocess.run([Path(os.environ["SPOOL_TEST_BUILD"]) / "bin/spool-test-logs"], cwd=folder, check=True)
    return folder


def events(folder):
    return event_accumulator.EventAccumulator(str(folder)).Reload()


def rows(folder):
    with open(folder / "scalars.csv", encoding="utf-8", newline="") as file:
        return [(int(row["step"]), row["tag"], row["value"]) for row in csv.DictReader(file)]


def test_scalars(logs):
    entries = events(logs / "entries")
    losses = entries.Scalars("loss/train")
    assert [each.step for each in losses] == [0, 2**40, 2**40 + 1]
    np.testing.assert_array_equal([each.value for each in losses], np.float32([0.1, 2.5, np.nan]))
    assert 0 <= time.time() - losses[0].wall_time < 3600
    assert entries.Scalars('=é, "so"')[0].value == -1
    assert rows(logs / "entries") == [
        (0, "loss/train", "0.1"),
        (2**40, "loss/train", "2.5"),
        (2**40 + 1, "loss/train", "nan"),
        (1, '\'=é, "so"', "-1"),
    ]


def test_histograms(logs):
    entries = events(logs / "entries")
    squares, constant, nothing = (
        entries.Histograms(tag)[0].histogram_value for tag in ("squares", "constant", "nothing")
    )
    values = np.arange(100_001.0) ** 2
    counts, edges = np.histogram(values, 7)
    assert squares.bucket == counts.tolist()
    np.testing.assert_allclose(squares.bucket_limit, edges[1:])
    assert (squares.min, squares.max, squares.num) == (0, 1e10, 100_001)
    np.testing.assert_allclose([squares.sum, squares.sum_squares], [values.sum(), (values**2).sum()])
    assert (constant.min, constant.max, constant.bucket) == (2, 2, [2])
    assert nothing.num == 0


def test_images(logs):
    for tag, pixels in (("colour", np.arange(24).reshape(3, 2, 4).transpose(1, 2, 0)), ("grey", np.array([[0, 255]]))):
        (image,) = events(logs / "entries").Images(tag)
        assert (image.step, image.height, image.width) == (4, *pixels.shape[:2])
        np.testing.assert_array_equal(Image.open(io.BytesIO(image.encoded_image_string)), pixels)


def test_a_resumed_run_replaces_the_steps_that_were_lost(logs):
    resumed = events(logs / "resumed")
    assert [(each.step, each.value) for each in resumed.Scalars("loss")] == [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert [(each.step, each.value) for each in resumed.Scalars("accuracy")] == [(2, 0.5), (4, 0.75)]
    as_served = plugin_event_accumulator.EventAccumulator(str(logs / "resumed")).Reload()
    assert [each.step for each in as_served.Tensors("loss")] == [1, 2, 3, 4]
    assert [step for step, tag, _ in rows(logs / "resumed") if tag == "loss"] == [1, 2, 3, 4, 5, 3, 4]


def test_a_chart_keeps_any_curve_in_its_panel(logs):
    chart = ElementTree.parse(logs / "chart.svg")
    assert {"<b>R&D</b>", "-100000", "flat", "empty"} <= {each.text for each in chart.findall("{*}text")}
    curves = [
        np.float64([point.split(",") for point in each.get("points").split()]).reshape(-1, 2)
        for each in chart.findall("{*}polyline")
    ]
    assert [len(each) for each in curves] == [400, 2, 1, 0]
    assert (np.diff(curves[0], axis=0) > 0).all()
    for panel, points in enumerate(curves):
        assert ((points > [0, 300 * panel]) & (points < [720, 300 * (panel + 1)])).all()
