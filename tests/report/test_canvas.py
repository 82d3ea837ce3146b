"""What every plot promises: labels stay text and in view, and colour is never the only cue."""

import io
import sys
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayes_decisions as bd
from tests.report.problems import UNIFORM, diagnose

LABELS = ["$5 or $\\oops{", "_private", "a\\$b$"]
DIM = "$\\bad{$"


def labelled(values, dim, labels):
    return xr.DataArray(values, coords={dim: labels})


def gains(labels):
    return labelled(np.arange(len(labels)), "action", labels) * (1 + UNIFORM)


def swept(labels=LABELS):
    price = labelled([0, 1, 3], DIM, [0, 1, 3])
    return bd.decide(utility=gains(labels) - price * gains(labels).mean("draw") ** 2, sweep_dims=DIM)


def over_grid():
    p = labelled([0.0, 0.5, 1], DIM, [0, 1, 2]) * labelled([1, 1], "y", [0, 1])
    loss = bd.LossMatrix([[0, 1, 3], [10, 1, 0]], states=[0, 1], actions=LABELS)
    return bd.decide(p, loss, states=[0, 1], sample_dims=())


def outcomes():
    return labelled([1.0, 2, 3], DIM, LABELS) + UNIFORM


PLOTS = {
    "risk": lambda: bd.plot_risk(swept(), case=0),
    "risk of a few": lambda: bd.plot_risk(swept()),
    "loss": lambda: bd.plot_loss(swept(), case=0),
    "regions": lambda: bd.plot_regions(over_grid(), DIM, "y"),
    "sweep": lambda: bd.plot_sweep(swept()),
    "acceptability": lambda: bd.plot_acceptability(swept()),
    "plane": lambda: bd.plot_cost_effectiveness(bd.cost_effectiveness(gains(LABELS) ** 2, gains(LABELS), [1])),
    "evppi": lambda: bd.plot_evppi(
        xr.Dataset(dict.fromkeys(["value", "se"], labelled([3, 2, 1], "group", LABELS)) | {"evpi": 4})
    ),
    "policies": lambda: bd.plot_policies(bd.evaluate(dict.fromkeys(LABELS, (0,)), [0], bd.LossMatrix.zero_one([0, 1]))),
    "calibration": lambda: bd.plot_calibration(pd.DataFrame(np.eye(3), columns=LABELS), LABELS),
    "optimum": lambda: bd.plot_optimum(bd.optimize(outcomes(), bd.Minkowski(2))),
    "decomposition": lambda: bd.plot_decomposition(bd.decompose(outcomes())),
}


def rendered(ax):
    """The pieces of text that reach the picture. Maths would be split into glyphs, or fail to parse."""
    picture = io.StringIO()
    ax.figure.set_layout_engine("none")
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(picture, format="svg")
    return [text.text or "" for text in ElementTree.fromstring(picture.getvalue()).iterfind(".//{*}text")]


@pytest.mark.parametrize("name", PLOTS)
def test_labels_stay_text(name):
    texts = rendered(PLOTS[name]())
    for label in LABELS:
        assert any(text.strip().startswith(label) for text in texts), label


@pytest.mark.parametrize("parse_math", [True, False])
def test_labels_survive_a_new_legend_and_a_style_without_maths(parse_math):
    with plt.rc_context({"text.parse_math": parse_math}):
        ax = bd.plot_acceptability(swept())
        ax.legend(loc="center")
        assert {*LABELS, DIM} <= {text.strip() for text in rendered(ax)}


@pytest.mark.parametrize("plot", [lambda d: bd.plot_risk(d, case=0), bd.plot_sweep])
def test_twelve_long_labels_stay_in_view_and_apart(plot):
    ax = plot(swept([f"{'Order from the supplier in Rotterdam, ' * 5}lot {i}" for i in range(12)]))
    ax.figure.draw_without_rendering()
    texts = [text for text in (*ax.get_yticklabels(), *ax.get_legend().get_texts()) if "lot" in text.get_text()]
    boxes, figure = [text.get_window_extent() for text in texts], ax.figure.bbox
    assert len({text.get_text() for text in texts}) == 12
    assert all(figure.contains(*box.min) and figure.contains(*box.max) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert ax.get_position().width > 0.4


def test_twelve_series_differ_without_colour():
    lines = bd.plot_acceptability(swept(list(range(12)))).lines[:12]
    assert len({line.get_marker() for line in lines}) == 12
    assert [line.get_color() for line in lines[:2]] == ["#0072B2", "#D55E00"]


def test_a_style_keeps_its_colours_and_given_axes_are_used():
    with plt.style.context("dark_background"):
        figure, (first, second) = plt.subplots(ncols=2)
        assert bd.plot_sweep(swept(), ax=second) is second
        assert second.lines[0].get_color() == plt.rcParams["axes.prop_cycle"].by_key()["color"][0]
    assert next(line for line in second.lines if line.get_gid() == "switch").get_color() == "white"
    assert not first.has_data()
    assert plt.get_fignums() == [figure.number]


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        bd.plot_risk(diagnose(0.3))
