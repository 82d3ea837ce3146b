"""HTML in which every string is text unless it was built here."""

import html
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayes_decisions.plots.wording import label_text, shortened

#: Characters of a label that are shown.
_LONGEST = 200


class Html(str):
    """Markup that is safe as it is."""


def join(*parts: Any) -> Html:
    """Markup, text and lists of them as one piece of markup. Text is escaped."""
    return Html(
        "".join(
            part if isinstance(part, Html) else html.escape(part) if isinstance(part, str) else join(*part)
            for part in parts
        )
    )


def tag(name: str, *content: Any, **attributes: Any) -> Html:
    """An element. ``class_`` and ``aria_label`` give ``class`` and ``aria-label``; an empty value is left out."""
    given = {key.strip("_").replace("_", "-"): str(value) for key, value in attributes.items() if value != ""}
    opening = "".join(f' {key}="{html.escape(value)}"' for key, value in given.items())
    return Html(f"<{name}{opening}>{join(*content)}</{name}>" + "\n" * (name in ("p", "tr", "section", "div", "li")))


def p(*content: Any) -> Html:
    """A paragraph."""
    return tag("p", *content)


def note(*content: Any) -> Html:
    """A paragraph in small print."""
    return tag("p", *content, class_="note")


def bullets(items: Iterable[Any]) -> Html:
    """A list."""
    return tag("ul", [tag("li", item) for item in items])


def name(label: Any) -> Html:
    """One of the user's labels, kept from changing the direction of the text round it."""
    return tag("bdi", shortened(label_text(label), _LONGEST))


def quoted(label: Any) -> Html:
    """A label within a sentence."""
    return join("“", name(label), "”")


def table(head: Sequence[Any], rows: Iterable[Sequence[Any]], *, numbers: Iterable[int] = ()) -> Html:
    """A table whose first column names the rows. The columns `numbers` are set to the right."""
    numbers = set(numbers)

    def cells(row: Sequence[Any], scope: str) -> Html:
        found = []
        for i, cell in enumerate(row):
            heads = scope == "col" or not i
            found.append(tag("th" if heads else "td", cell, scope=scope * heads, class_="n" * (i in numbers)))
        return tag("tr", found)

    body = tag("table", tag("thead", cells(head, "col")), tag("tbody", [cells(row, "row") for row in rows]))
    return tag("div", body, class_="scroll", tabindex=0)


def folded(summary: str, *content: Any) -> Html:
    """Content that opens on a click."""
    return tag("details", tag("summary", summary), *content)


def bar(share: float) -> Html:
    """A bar as long as a share. The figure beside it says the same in words."""
    filled = tag("rect", width=f"{100 * share:.2f}%", height="100%", class_="best")
    return tag("svg", filled, class_="bar", aria_hidden="true")


def chart(
    rows: Sequence[tuple[Any, Any]], means: np.ndarray, bounds: np.ndarray, best: Sequence[bool], ends: tuple[str, str]
) -> Html:
    """Rows of a label and a figure, each with its mean and `bounds` on one scale, whose `ends` are named.

    Places are percentages, so the picture takes any width while its marks and text keep their size.
    """
    known = np.concatenate([means, bounds.ravel()])
    low, span = np.nanmin(known), np.nanmax(known) - np.nanmin(known)

    def place(value: float) -> str:
        return f"{4 + 92 * (value - low) / span if span else 50:.2f}%"

    lines = []
    for (label, figure), mean, (lower, upper), chosen in zip(rows, means, bounds, best, strict=True):
        marks = []
        if np.isfinite(lower):
            marks.append(tag("line", x1=place(lower), x2=place(upper), y1="50%", y2="50%"))
        if np.isfinite(mean):
            marks.append(tag("circle", cx=place(mean), cy="50%", r=7 if chosen else 5, class_="best" * bool(chosen)))
        picture = tag("svg", marks, aria_hidden="true")
        lines.append(tag("div", tag("span", label), tag("span", figure, class_="n"), picture, class_="row"))
    scale = tag("span", tag("span", f"← {ends[0]}"), tag("span", f"{ends[1]} →"), class_="ends")
    return tag("div", lines, tag("div", scale, class_="row"), class_="chart")
