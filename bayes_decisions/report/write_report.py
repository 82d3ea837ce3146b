"""The report: one page that stands alone."""

import os
from importlib.metadata import version
from importlib.resources import files

from bayes_decisions.decision.printing import remarks
from bayes_decisions.decision.result import Result
from bayes_decisions.errors import InputError
from bayes_decisions.files.atomic import whole_file
from bayes_decisions.inputs.checks import check_number
from bayes_decisions.plots.case_selection import computed
from bayes_decisions.plots.wording import counted, label_text
from bayes_decisions.report.advice import case_list, expectation, recommendation
from bayes_decisions.report.alternatives import alternatives
from bayes_decisions.report.assumptions import assumptions
from bayes_decisions.report.changes import changes
from bayes_decisions.report.facts import Facts
from bayes_decisions.report.markup import Html, bullets, folded, join, name, note, p, tag
from bayes_decisions.report.referrals import referrals

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def write_report(
    result: Result, path: str | os.PathLike[str], *, title: str = "Decision report", max_rows: int = 100
) -> None:
    """Write a result as one HTML page for someone who is no statistician.

    The page gives any warnings, the recommendation, the risk with its interval and what that means, the loss
    assumed, the cases referred and why, and what would change the answer. Each figure's last digit counts for more
    than half its Monte Carlo error. The page has no script and loads nothing. It is written whole or not at
    all, and replaces any file at `path`.

    Parameters
    ----------
    result : Decision or Optimum
        A lazy one is computed.
    path : str or path
    title : str, optional
        The page's heading.
    max_rows : int, optional
        The most cases in any one table. Counts and totals cover all of them.

    Examples
    --------
    >>> import bayes_decisions as bd, pathlib, tempfile
    >>> loss = {"dry": {"walk": 0, "bus": 2}, "rain": {"walk": 10, "bus": 2}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(bd.decide([[0.7, 0.3]], loss, states=["dry", "rain"]), f"{folder}/trip.html")
    ...     "Its expected loss, 2, is the lowest." in pathlib.Path(folder, "trip.html").read_text("utf-8")
    True
    """
    if not check_number(max_rows, "max_rows", 1).is_integer():
        raise InputError(f"max_rows must be a whole number; got {max_rows!r}.")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, such as 'report.html'; got {type(path).__name__}.")
    if os.path.splitext(path)[1].lower() in (".csv", ".parquet", ".nc", ".pdf", ".xlsx", ".docx"):
        raise InputError(f"The report is HTML, so {os.path.basename(path)} would mislead. End the name in .html.")
    with whole_file(path) as scratch:
        page = _page(Facts(computed(result), int(max_rows)), label_text(title))
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _page(facts: Facts, title: str) -> str:
    sections = {
        "warnings": ("Warning: check before acting", _warnings(facts)),
        "recommendation": ("Recommendation", recommendation(facts)),
        "risk": ("What to expect", expectation(facts)),
        "loss": (f"The {facts.word} that was assumed", assumptions(facts)),
        "referrals": ("Cases referred to a person", referrals(facts)),
        "changes": ("What would change the answer", changes(facts) if facts.finite else alternatives(facts)),
        "cases": ("Case by case", case_list(facts)),
        "method": ("How far to trust this page", _method(facts)),
    }
    body = [tag("section", tag("h2", head), part, id=key) for key, (head, part) in sections.items() if part]
    style = Html(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", tag("main", tag("h1", title), body)), lang="en") + "\n"


def _warnings(facts: Facts) -> Html:
    if not facts.result.warnings:
        return join()
    intro = "The computation gave reasons to doubt the figures on this page. Ask the analyst about these first:"
    return join(p(intro), bullets(facts.result.warnings))


def _method(facts: Facts) -> Html:
    result = facts.result
    if result.sample_dims:
        draws = counted(facts.problem.layout.n_draws, "simulation")
        basis = (
            f"The figures are averages over {draws} of what the model leaves unknown. Another run would give "
            "slightly different ones, so each is rounded: only its last digit is likely to move."
        )
        if not result.warnings:
            basis += " The checks made on the simulations raised no warning, though they cannot find every fault."
    else:
        basis = "The figures are worked out from single estimates, which are taken to be exact."
    made = [join(key, ": ", name(value)) for key, value in result.attrs.items()]
    return join(
        p(basis),
        p("All of it rests on the analyst's model. If that does not fit the real world, the ranges do not show it."),
        folded("Notes for the analyst", bullets([*remarks(facts.record), *made])),
        note(f"Made with bayes-decisions {version('bayes-decisions')}."),
    )
