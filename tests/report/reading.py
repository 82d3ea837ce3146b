"""Reading the numbers and words back out of a plot and a page."""

from xml.etree import ElementTree

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.patches import StepPatch


def series(ax, label):
    """The points (n, 2) of the line with this label."""
    (line,) = [line for line in ax.lines if line.get_label() == label]
    return line.get_xydata()


def segments(ax):
    """Every segment (n, end, xy) of the interval bars, in the order drawn."""
    return np.array([s for lines in ax.collections if isinstance(lines, LineCollection) for s in lines.get_segments()])


def band(ax, position, x):
    """The lower and upper edge at `x` of one of the filled bands."""
    corners = [area for area in ax.collections if isinstance(area, PolyCollection)][position].get_paths()[0].vertices
    at = corners[np.isclose(corners[:, 0], x), 1]
    return at.min(), at.max()


def steps(ax):
    return [patch.get_data() for patch in ax.patches if isinstance(patch, StepPatch)]


def strip(ax):
    """Each choice's spans in the strip under a plot, by the action's position; -1 is rejection."""
    areas = [area for area in ax.collections if (area.get_gid() or "").startswith("choice")]
    return {
        int(area.get_gid().split()[1]): [(p.vertices[:, 0].min(), p.vertices[:, 0].max()) for p in area.get_paths()]
        for area in areas
    }


def keys(ax):
    return [text.get_text().replace("\n", " ") for text in ax.get_legend().get_texts()]


def rows(ax):
    return [text.get_text().replace("\n", " ") for text in ax.get_yticklabels()]


def notes(ax):
    return [text.get_text() for text in ax.texts]


class Page:
    """A report. Parsing it as XML, once its two empty elements are closed, also shows that it is well formed."""

    def __init__(self, html):
        self.html = html
        head, rest = html.removeprefix("<!DOCTYPE html>\n").split("<title>", 1)
        self.root = ElementTree.fromstring(head.replace('"><meta', '"/><meta')[:-1] + "/><title>" + rest)

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def text(self, name):
        return " ".join("".join(self.section(name).itertext()).split())

    def tables(self, name):
        """Each table of a section as rows of texts, with small print after a bar."""
        return [[[_cell(cell) for cell in row] for row in t.iter("tr")] for t in self.section(name).iter("table")]

    def chart(self):
        """The label, figure and picture of each row of the charts."""
        found = [row for row in self.section("risk").iterfind(".//div[@class='row']") if len(row) == 3]
        return [(_cell(label), _cell(figure), picture) for label, figure, picture in found]


def _cell(element):
    parts = [element.text or ""]
    for child in element:
        parts += ["|" * (child.tag == "small"), _cell(child), child.tail or ""]
    return "".join(parts).strip()


def number(text):
    return float(text.replace(",", "").replace("−", "-"))
