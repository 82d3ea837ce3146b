"""Logarithms of probabilities that stay exact where the probability itself rounds to 0 or 1.

PyMC writes ``log(sigmoid(x))`` or ``log(sum(exp(x)))`` and leaves it to its compiler to repair them. Here
the logarithm is pushed down through the formula instead, until it cancels an exponential.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy import special

from bayes_decisions.inference.engine import kernels
from bayes_decisions.inference.engine.terms import Term, Tracer

#: These only move the elements of their first argument.
_MOVES = frozenset({"shuffle", "slice", "take", "broadcast", "reshape"})


class LogSpace:
    """Takes logarithms of the terms of one tracer."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._facts: dict[Term, tuple[bool, bool]] = {}
        self._logs: dict[Term, Term] = {}

    def log(self, term: Term) -> Term:
        if term not in self._logs:
            exponential = self._facts_of(term)[1]
            self._logs[term] = self._push(term) if exponential else self._tracer.map(np.log, term)
        return self._logs[term]

    def log1p(self, term: Term) -> Term:
        if term.applies(special.erf):
            return self.log(self.add(self._tracer.constant(1.0), term))
        if term.applies(np.negative) and (all(self._facts_of(term.args[0])) or self._complement(term.args[0])):
            return self.log(self.subtract(self._tracer.constant(1.0), term.args[0]))
        if all(self._facts_of(term)):
            return self._tracer.map(kernels.softplus, self.log(term))
        return self._tracer.map(np.log1p, term)

    def log1mexp(self, term: Term) -> Term:
        """log(1 − exp(`term`)), which undoes itself: censoring takes it of a log-CDF that was made by it."""
        new = self._tracer
        if term.applies(kernels.log1mexp):
            return term.args[0]
        if term.applies(kernels.switch):
            return new.map(kernels.switch, term.args[0], *map(self.log1mexp, term.args[1:]))
        if term.op == "check":
            return new.make("check", term.spec, self.log1mexp(term.args[0]), *term.args[1:])
        return new.map(kernels.log1mexp, term)

    def add(self, a: Term, b: Term) -> Term:
        """a + b, where c + c·erf(x) becomes c·erfc(−x), which keeps its lower tail."""
        new = self._tracer
        for number, other in ((a, b), (b, a)):
            for scale, erf in _factors(other, new.constant(1.0)):
                if erf.applies(special.erf) and any(number.equals(c) and scale.equals(c) for c in (0.5, 1)):
                    tail = new.map(special.erfc, new.map(np.negative, erf.args[0]))
                    tail = tail if number.equals(1) else new.map(np.multiply, scale, tail)
                    return new.broadcast(tail, np.broadcast_shapes(a.shape, b.shape))
        return new.map(np.add, a, b)

    def subtract(self, a: Term, b: Term) -> Term:
        new = self._tracer
        if a.equals(1) and (rest := self._complement(b)) is not None:
            return new.broadcast(rest, np.broadcast_shapes(a.shape, b.shape))
        return new.map(np.subtract, a, b)

    def _complement(self, term: Term) -> Term | None:
        """1 − `term` without a subtraction, if its formula has such a form."""
        new = self._tracer
        if term.applies(special.expit):
            return new.map(special.expit, new.map(np.negative, term.args[0]))
        if term.applies(special.erf):
            return new.map(special.erfc, *term.args)
        if term.applies(np.subtract) and term.args[0].equals(1):
            return term.args[1]
        if term.applies(np.divide) and (total := term.args[1]).applies(np.add) and term.args[0] in total.args:
            return new.map(np.divide, total.args[1 - total.args.index(term.args[0])], total)
        return None

    def _facts_of(self, term: Term) -> tuple[bool, bool]:
        """Whether `term` cannot be negative, and whether its logarithm can be pushed to an exponential."""
        pending = [term]
        while pending:
            parts = _parts(pending[-1])
            unknown = [part for part in parts if part not in self._facts]
            if unknown:
                pending.extend(unknown)
            else:
                top = pending.pop()
                self._facts[top] = _facts(top, [self._facts[part] for part in parts])
        return self._facts[term]

    def _push(self, term: Term) -> Term:
        new, log, args = self._tracer, self.log, term.args
        if term.op in _MOVES:
            return new.make(term.op, term.spec, log(args[0]), *args[1:])
        if term.op == "join":
            return new.make("join", term.spec, *map(log, args))
        if term.op == "along":
            return new.make("along", (kernels.log_softmax, term.spec[1]), *args)
        if term.op == "reduce":
            return new.reduce(kernels.logsumexp, log(args[0]), term.spec[1])
        if term.applies(np.exp):
            return args[0]
        if term.applies(special.expit):
            # The costly part is the same for x and −x, so a probability and its complement share it.
            unsigned = args[0].args[0] if args[0].applies(np.negative) else args[0]
            return new.map(np.subtract, new.map(np.minimum, args[0], 0.0), new.map(kernels.softplus_tail, unsigned))
        if term.applies(special.erfc):
            return new.map(np.add, new.map(kernels.log_half_erfc, args[0]), np.log(2))
        if term.applies(kernels.switch):
            return new.map(kernels.switch, args[0], log(args[1]), log(args[2]))
        if term.applies(np.multiply):
            for half, other in (args, args[::-1]):
                if half.equals(0.5) and other.applies(special.erfc):
                    return new.broadcast(new.map(kernels.log_half_erfc, other.args[0]), term.shape)
        return reduce(lambda a, b: new.map(_IN_LOGS[term.spec], a, b), map(log, args))


_IN_LOGS: dict[np.ufunc, Callable[..., np.ndarray]] = {
    np.multiply: np.add,
    np.divide: np.subtract,
    np.add: np.logaddexp,
    np.subtract: kernels.log_difference,
}


def _factors(term: Term, one: Term) -> list[tuple[Term, ...]]:
    """The ways to read `term` as a product of two."""
    return [term.args, term.args[::-1]] if term.applies(np.multiply) else [(one, term)]


def _parts(term: Term) -> tuple[Term, ...]:
    """The arguments whose logarithms would make up that of `term`."""
    if term.op in _MOVES or (term.op == "reduce" and term.spec[0] is np.sum):
        return term.args[:1]
    if term.op == "join" or (term.op == "map" and term.spec in _IN_LOGS):
        return term.args
    return term.args[1:] if term.applies(kernels.switch) else ()


def _facts(term: Term, parts: list[tuple[bool, bool]]) -> tuple[bool, bool]:
    if term.op == "constant":
        return bool((term.spec >= 0).all()), False
    if any(map(term.applies, (np.exp, special.expit, special.erfc))):
        return True, True
    if term.op == "along" and term.spec[0] is special.softmax:
        return True, True
    signs, exponential = [sign for sign, _ in parts], any(found for _, found in parts)
    if not parts:
        return False, False
    if term.applies(np.multiply) or term.applies(np.divide):
        return all(signs), exponential and any(signs)
    if term.applies(np.subtract):
        return False, exponential and all(signs)
    if term.applies(np.add) or term.op == "reduce":
        return all(signs), exponential and all(signs)
    return all(signs), exponential
