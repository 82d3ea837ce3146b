"""The columns of a table of draws that hold no variable: those that number the rows, and the sampler's."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayes_decisions.inputs.containers import DIVERGED

#: What ArviZ, CmdStanPy, Turing and R's posterior and ggmcmc call these columns, the most telling name first.
CHAIN_NAMES = ("chain", ".chain", "chain__")
DRAW_NAMES = (".iteration", "iter__", "draw", ".draw", "draw__")
#: The header of row names as it is written, and after pandas or readr has read it.
ROW_NAMES = ("", "unnamed: 0", "...1")
#: What spreadsheets and hesim call the draw's number. A variable may have such a name too.
_COUNTER = re.compile(
    r"(psa|mc)?[ _.]?((?P<plain>iter(ation)?|sample|draw)|sim(ulation)?|run|trial|rep(licate|lication)?)"
    r"[ _.]?(id|no\.?|number|#)?",
    re.IGNORECASE,
)
#: Stan's names for the sampler's statistics, and ArviZ's.
_STAN = {
    "accept_stat__": "acceptance_rate",
    "n_leapfrog__": "n_steps",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
} | {f"{name}__": name for name in ("energy", "int_time", "log_g", "log_p", "log_q", "lp", "lp_approx", "path")}
#: Those of brms, Turing, NumPyro, nutpie and PyMC, which count only beside a column that a sampler surely wrote.
_STATISTIC = re.compile(
    r"lprior|lp|log_?(p|density|joint|prior)|loglikelihood|(max_)?(hamiltonian_|potential_)?energy(_error)?"
    r"|n(um)?_steps|(nom_|adapt_state\.)?step_size(_bar)?|tree_(depth|size)|is_accept|acceptance_rate"
    r"|(mean_)?accept_prob|mean_tree_accept(_sym)?|index_in_trajectory|maxdepth_reached|reached_max_treedepth"
)
#: ArviZ's ``to_dataframe`` heads a column with its group and its name.
_OF_SAMPLE_STATS = re.compile(r"\('sample_stats', '(\w+)'\)")
_WARMUP = re.compile(r"(i[ns]_)?warm_?up|tun(e|ing)", re.IGNORECASE)


def counts_rows(values: np.ndarray) -> bool:
    """Whether the values go up by one from row to row, for too long to be draws."""
    return values.dtype.kind in "iuf" and values.ndim == 1 and len(values) > 9 and bool((np.diff(values) == 1).all())


def counter_columns(frame: pd.DataFrame) -> list[Hashable]:
    """The columns such as ``Iteration`` or ``sample`` whose whole numbers count up, perhaps with repeats."""

    def counts(name: Hashable, column: pd.Series) -> bool:
        match = _COUNTER.fullmatch(str(name))
        if match is None or column.dtype.kind not in "iuf" or not (column % 1 == 0).all():
            return False
        numbers, repeats = np.unique(column, return_counts=True)
        if len(numbers) < (2 if match["plain"] else 3):
            return False
        even = repeats.max() <= repeats.min() * (2 if match["plain"] else 1)  # A long table may lack some rows.
        regular = even or (len(numbers) > 3 and list(column.unique()) == list(numbers))
        thinned = match["plain"] and len(set(np.diff(numbers))) == 1
        return bool(regular and (thinned or (numbers[0] in (0, 1) and np.median(np.diff(numbers)) == 1)))

    return [name for name, column in frame.items() if counts(name, column)]


def in_warmup(frame: pd.DataFrame) -> pd.Series:
    """Whether a column such as ``warmup`` or ``tuning`` flags each row."""
    return frame[_warmup_flags(frame)].any(axis=1)


def _warmup_flags(frame: pd.DataFrame) -> list[Hashable]:
    return [name for name, column in frame.items() if _WARMUP.fullmatch(str(name)) and column.isin([0, 1]).all()]


def statistic_columns(frame: pd.DataFrame) -> dict[Hashable, str]:
    """The columns that hold the sampler's statistics, each with its name in ``sample_stats``."""
    found: dict[Hashable, str] = {name: new for name, new in _STAN.items() if name in frame}
    flags = [name for name, column in frame.items() if DIVERGED.fullmatch(str(name)) and column.isin([0, 1]).all()]
    found |= {name: "diverging" if name == flags[0] else str(name) for name in flags}
    found |= {name: match[1] for name in frame if (match := _OF_SAMPLE_STATS.fullmatch(str(name)))}
    found |= {name: str(name) for name in _warmup_flags(frame)}
    if "lp__" in found and "lprior" in frame:
        found["lprior"] = "lprior"
    # Stan marks all of its own statistics, so that a bare name there is a variable.
    if "lp__" not in found and (flags or {"iteration", "chain", "lp"} <= set(frame)):
        found |= {name: name for name in frame if isinstance(name, str) and _STATISTIC.fullmatch(name)}
    return found
