"""The mode, by counting or by a kernel density estimate, and the optimum of Minkowski losses below q = 1."""

import numpy as np
from scipy import special

from bayes_decisions.decision.search.grid_search import Found, Range
from bayes_decisions.decision.search.objective import CALL_VALUES
from bayes_decisions.decision.search.predictive import Pool, Sample, Weighting, first_reaching, pick
from bayes_decisions.losses.loss_functions import power

#: The fewest draws that count as a peak, and the standard errors by which a narrower one must stand out.
_FEWEST, _CAUTION = 24, 4.0


def commonest(pool: Pool, span: Range) -> Found:
    """The likeliest of distinct outcomes that is an open action, and the runner-up; the lowest on a tie."""
    nearest, rows = span.nearest(pool.values), np.arange(len(pool.values))
    shares = np.where(nearest == pool.values, pool.shares, 0)
    best = np.argmax(shares >= shares.max(axis=-1, keepdims=True) * (1 - 1e-12), axis=-1)
    best = np.where(shares[rows, best] > 0, best, pool.shares.argmax(axis=-1))
    shares[rows, best] = 0
    rival = np.where(shares.any(axis=-1), shares.argmax(axis=-1), best)
    return Found(nearest[rows, best], nearest[rows, rival])


def repeats_tell(sample: Sample) -> np.ndarray:
    """The cases in which the commonest of whole numbers is their mode, and not one that repeats by chance or never.

    It must be drawn `_FEWEST` times, or hold a twentieth of the weight, or repeat far more often than the others
    do: a Poisson test at 1%, allowing for the number of draws, with twice their rate of repeats.
    """
    weighting = sample.weighting
    possible = weighting.shares > 0
    draws = possible.sum(axis=-1)
    counts = np.rint(Sample(sample.flat[..., None], Weighting(possible[..., None] * 1.0)).merged().shares)
    most, pool = counts.max(axis=-1), sample.merged()
    rate = 2 * (np.vecdot(counts, counts - 1) - most * (most - 1) + 1) / np.maximum(draws - most, 1)
    stands_out = (most > 1) & (draws * special.gammainc(most - 1, rate) < 0.01)
    # A few draws that tie, each drawn once and far from the next, say nothing by their share.
    top = pool.shares.max(axis=-1)
    tied = (top * draws < 1 + 1e-9) & (np.ptp(pool.values, axis=-1) > 2 * draws)
    return (most >= _FEWEST) | stands_out | ((top >= 0.05) & ~tied)


def densest_stretch(sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ends of the stretch in which the outcomes are surely densest, and the share of them below it.

    The shortest stretches that hold 1/2, 1/4, ... of the outcomes compete by a lower confidence bound on their
    density. So the winner is about as wide as the highest peak, however wide or far away the others are.
    """
    pool, weighting = sample.pool, sample.weighting
    values, rows = pool.values, np.arange(len(pool.values))
    count = 1 / np.vecdot(weighting.shares, weighting.shares)
    best, ends = np.full(len(values), -np.inf), np.zeros((3, len(values)))
    before = pool.reached[: len(pool.shares)] - pool.shares / 2
    for halvings in range(1, 11):
        share = 0.5**halvings
        if weighting.continuous:
            trust = np.full(1, 0.99**halvings)
        else:
            enough = (share * count >= _FEWEST) | (halvings == 1)
            trust = np.where(enough, np.maximum(1 - _CAUTION / np.sqrt(share * count), 0.1), 0)
        if not trust.any():
            break
        last = first_reaching(before, before + share * (1 - 1e-9))
        held = np.take_along_axis(before, last, axis=-1) - before
        width = np.take_along_axis(values, last, axis=-1) - values
        density = np.where((held > share * 0.99) & (pool.shares > 0), held / np.maximum(width, 1e-300), 0)
        first = density.argmax(axis=-1)
        bound = np.where(trust > 0, density[rows, first] * trust, -np.inf)
        below = np.broadcast_to(before, values.shape)[rows, first] / share
        found = np.stack([values[rows, first], values[rows, first] + width[rows, first], below])
        best, ends = np.maximum(best, bound), np.where(bound > best, found, ends)
    return ends[0], ends[1], ends[2]


def peak_at_edge(sample: Sample, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The least or the largest draw, where the densest stretch runs on to it without thinning out; else NaN.

    A kernel would put such a peak, as of an exponential density, well inside the range.
    """
    pool, width, shares = sample.pool, high - low, sample.weighting.shares
    held = np.vecdot((pool.values >= low[:, None]) & (pool.values <= high[:, None]), pool.shares)
    found, most = np.full(len(low), np.nan), np.maximum(0.9 * held / 4, _FEWEST * np.vecdot(shares, shares))
    for edge, gap in zip(ends := pool.span(), (low - ends[0], ends[1] - high), strict=True):
        beside = np.vecdot(abs(pool.values - edge[:, None]) <= width[:, None] / 4, pool.shares)
        wins = (gap < width) & (beside > most)
        found, most = np.where(wins, edge, found), np.where(wins, beside, most)
    return found


def kernel_loss(error: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
    """Minus a Gaussian kernel of fourth order, whose peak is not drawn towards the long side of a skewed density."""
    squares = np.square(np.divide(error, bandwidth, out=error).clip(-37, 37, out=error), out=error)
    return (squares - 3) * np.exp(squares / -2)


def least_among_outcomes(pool: Pool, q: np.ndarray, span: Range) -> Found:
    """The exact optimum of ``|error| ** q`` for q (case, 1) between 0 and 1, by branch and bound.

    The risk is concave between outcomes, so it is least at one of them or at a bound. Over a run of outcomes,
    the part of the risk that is due to all the others is concave too, and so no less than at the run's ends.
    """
    places, (cases, size) = span.nearest(pool.values), pool.values.shape
    risks = np.full((cases, size), np.inf)

    def risk(rows: np.ndarray, at: np.ndarray, run: np.ndarray | None = None) -> np.ndarray:
        """The risk of the outcomes `at`, or the part of it that is due to the outcomes `run` (row, position)."""
        found, step = np.empty(len(rows)), max(1, CALL_VALUES // 16 // (size if run is None else run.shape[-1]))
        shares = np.broadcast_to(pool.shares, pool.values.shape)
        for some in (slice(start, start + step) for start in range(0, len(rows), step)):
            among = rows[some] if run is None else (rows[some, None], np.minimum(run[some], size - 1))
            sizes = abs(pool.values[among] - places[rows[some], at[some], None])
            weight = shares[among] if run is None else shares[among] * (run[some] < size)
            found[some] = np.vecdot(power(sizes, pick(q, rows[some])), weight)
        return found

    rows, start, length = np.arange(cases), np.zeros(cases, np.intp), 1 << max(size - 2, 0).bit_length()
    risks[:, 0], risks[:, -1] = risk(rows, start), risk(rows, start + size - 1)
    while length > 1 and len(rows):
        length //= 2
        split = start + length < size - 1
        risks[rows[split], start[split] + length] = risk(rows[split], start[split] + length)
        rows, start = np.concatenate([rows, rows[split]]), np.concatenate([start, start[split] + length])
        end, run = np.minimum(start + length, size - 1), start[:, None] + np.arange(length + 1)
        floor = np.minimum(*(risks[rows, at] - risk(rows, at, run) for at in (start, end)))
        hopeful = (floor <= risks.min(axis=-1)[rows] * (1 + 1e-12)) & (places[rows, start] < places[rows, end])
        rows, start = rows[hopeful], start[hopeful]
    rows = np.arange(cases)
    best = np.argmax(risks <= risks.min(axis=-1, keepdims=True) * (1 + 1e-14), axis=-1)
    far = abs(pool.reached - pool.reached[rows, best, None]) > 0.2
    rival = np.where(far, risks, np.inf).argmin(axis=-1)
    return Found(places[rows, best], places[rows, np.where(far[rows, rival], rival, best)])
