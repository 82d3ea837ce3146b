"""The weights of a mixture whose components are known, from plain arrays.

`ratios` has the axes (draw, state, case) and holds each case's likelihood under each state, up to a factor of the
case's own. The log-likelihood of the shares, ``sum_i log(shares @ ratios[:, i])``, is concave. Every draw is a
problem of its own.
"""

import numpy as np

#: Sweeps of the sampler, whose chains start at the mode.
_SWEEPS = 14
#: A slice's first bracket, in standard deviations of the normal approximation.
_BRACKET = 8.0
#: A chain that has found no point after so many trials stays where it is, which keeps its distribution.
_SHRINKS = 40
_NEWTON_STEPS = 200
_TINY = 1e-200


def most_likely(ratios: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The shares (draw, state) of maximum likelihood: the limit of EM. Ties go towards `centre`.

    EM's own steps crawl where classes overlap or a share is near zero, and then look converged. This follows
    the modes under ever weaker priors by Newton's method.
    """
    return _mode(ratios, centre, 1e-13 * ratios.shape[-1])


def flattest(ratios: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The least curvature (draw) of the log-likelihood at equal shares, among the states `present` (draw, state)."""
    _, count, cases = ratios.shape
    curvature = _slopes(ratios, np.full(present.shape, 1 / count))[1]
    among = np.where(present[:, :, None] & present[:, None], curvature, cases * np.eye(count))
    return np.linalg.eigvalsh(among)[:, 0]


def posterior_draw(ratios: np.ndarray, concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One draw of the shares (draw, state) from each draw's own posterior, under a Dirichlet prior.

    Each is the end of a short chain. Drawing the cases' labels mixes at once where classes are distinct, and slice
    sampling along the axes of the normal approximation does so where they overlap.
    """
    count = ratios.shape[1]
    pull = np.maximum(concentration, 1)
    shares = _mode(ratios, np.broadcast_to(pull, ratios.shape[:2]), 1.0)
    curvature = _slopes(ratios, shares)[1] + pull[:, None] * np.eye(count)
    directions = _axes(curvature, shares)
    # With each case's slope along each axis at hand, a step costs one pass over the cases, whatever the states.
    slopes = directions @ ratios
    # A concentration far below 1 puts the mass in the corners, which take longer to reach.
    for _ in range(int(np.clip(4 / concentration.min(), _SWEEPS, _SWEEPS + count))):
        shares = _through_labels(ratios, shares, concentration, rng)
        mixed = _mixed(ratios, shares)
        for axis in range(count - 1):
            direction, slope = directions[:, axis], slopes[:, axis]
            step = _slice(slope / mixed, direction / shares, concentration, rng)[:, None]
            shares, mixed = np.maximum(shares + step * direction, _TINY), np.maximum(mixed + step * slope, _TINY)
    return shares / shares.sum(axis=-1, keepdims=True)


def _mixed(ratios: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (shares[:, None] @ ratios)[:, 0]


def _slopes(ratios: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood's gradient and negative Hessian, for relative changes of the shares."""
    scaled = ratios / _mixed(ratios, shares)[:, None]
    outer = shares[:, :, None] * shares[:, None]
    return scaled.sum(axis=-1) * shares, scaled @ scaled.swapaxes(1, 2) * outer


def _mode(ratios: np.ndarray, counts: np.ndarray, strength: float) -> np.ndarray:
    """The shares that maximise the log-likelihood plus ``strength * counts @ log(shares)``.

    A primal-dual interior-point method. With the total of the shares as a penalty, they need no constraint.
    """
    _, count, cases = ratios.shape
    shares = counts / counts.sum(axis=-1, keepdims=True)
    dual = np.full(shares.shape, float(cases))
    total = cases + strength * counts.sum(axis=-1, keepdims=True)
    for _ in range(_NEWTON_STEPS):
        gradient, curvature = _slopes(ratios, shares)
        residual = gradient - total * shares
        # Weaken the prior no faster than the shares keep up with it.
        lag = abs(residual + dual * shares).sum(axis=-1, keepdims=True)
        gap = (dual * shares).sum(axis=-1, keepdims=True)
        level = np.maximum(
            0.1 * np.maximum(gap, np.minimum(lag, 10 * gap)) / counts.sum(axis=-1, keepdims=True), strength
        )
        prior = level * counts
        system = curvature + (dual * shares)[..., None] * np.eye(count)
        step = np.linalg.solve(system, (residual + prior)[..., None])[..., 0]
        dual_step = prior / (dual * shares) - 1 - step
        shares = shares * (1 + step * _reach(step))
        dual = dual * (1 + dual_step * _reach(dual_step))
        if (level == strength).all() and abs(residual + prior).max() < 1e-11 * total.max():
            return shares / shares.sum(axis=-1, keepdims=True)
    raise ArithmeticError("The search for the most likely class shares did not converge.")


def _reach(step: np.ndarray) -> np.ndarray:
    """How much of a relative step keeps every value positive."""
    return 0.95 / np.maximum(-step.min(axis=-1, keepdims=True), 0.95)


def _axes(curvature: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Directions (draw, axis, state) that keep the total, in which the normal approximation is standard.

    Smaller shares come later, and an axis moves no share after its own, so one near zero blocks few of them.
    """
    count = shares.shape[-1]
    order = np.argsort(-shares, axis=-1)
    moves = np.eye(count)[order]
    basis = (moves[:, 1:] - moves[:, :1]).swapaxes(1, 2)
    relative = basis / shares[..., None]
    root = np.linalg.cholesky(relative.swapaxes(1, 2) @ curvature @ relative)
    return np.linalg.solve(root, basis.swapaxes(1, 2))


def _through_labels(
    ratios: np.ndarray, shares: np.ndarray, concentration: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A Gibbs step: each case's label given the shares, then the shares given the labels."""
    draws, count, cases = ratios.shape
    left = _mixed(ratios, shares) * rng.random((draws, cases))
    beyond = np.zeros((draws, count + 1))
    beyond[:, 0] = cases
    for state in range(count - 1):
        left -= shares[:, state, None] * ratios[:, state]
        beyond[:, state + 1] = np.count_nonzero(left > 0, axis=-1)
    gammas = rng.standard_gamma(concentration - np.diff(beyond))
    return np.maximum(gammas / gammas.sum(axis=-1, keepdims=True), _TINY)


def _slice(
    of_cases: np.ndarray, of_shares: np.ndarray, concentration: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The length (draw) of a slice sampler's step, by shrinking a bracket.

    A step of 1 changes each case's likelihood by the fraction `of_cases`, and each share by `of_shares`.
    """
    draws, flat = len(of_shares), (concentration == 1).all()
    start = -_BRACKET * rng.random(draws)
    low = np.maximum(start, -1 / of_shares.max(axis=-1))
    high = np.minimum(start + _BRACKET, -1 / of_shares.min(axis=-1))
    level = -rng.standard_exponential(draws)
    steps, open_ = np.zeros(draws), np.arange(draws)
    for _ in range(_SHRINKS):
        steps[open_] = trial = rng.uniform(low[open_], high[open_])
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = np.log(1 + trial[:, None] * of_cases[open_]).sum(axis=-1)
            if not flat:
                gain += np.log1p(trial[:, None] * of_shares[open_]) @ (concentration - 1)
        low[open_], high[open_] = np.where(trial < 0, trial, low[open_]), np.where(trial < 0, high[open_], trial)
        open_ = open_[~(gain >= level[open_])]
        if not open_.size:
            break
    steps[open_] = 0
    return steps
