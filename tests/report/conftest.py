import matplotlib
import matplotlib.pyplot as plt
import pytest

import bayes_decisions as bd
from tests.report.reading import Page

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def report(tmp_path):
    """Write a result's report, and read it back."""

    def write(result, **options):
        bd.write_report(result, tmp_path / "report.html", **options)
        return Page((tmp_path / "report.html").read_text("utf-8"))

    return write
