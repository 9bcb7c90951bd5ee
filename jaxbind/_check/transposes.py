"""Tests that one map is another's transpose: Re sum(c * f(v)) = Re sum(transpose(c) * v)."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.array_types import is_complex
from .numerics import Arrays, element, even_weights, finite, groups, norm, only, ratio, wide
from .subject import Subject, inexact

Map = Callable[[Arrays], Arrays]

NOISE_MARGIN = 10


class Mismatch(NamedTuple):
    error: float
    is_conjugate: bool  # it would be right with its input and its output conjugated
    factor: float | None  # it is this many times too large
    worst: str

    def describe(self, role: str, reference: str) -> str:
        text = f"The {role} is off by {self.error:.1e}, relative to {reference}."
        if self.is_conjugate:
            return f"{text} It would be right with its input and its output conjugated."
        if self.factor is not None:
            return f"{text} It is {self.factor:.6g} times what it should be."
        return f"{text} {self.worst}"


def terms(first: Arrays, second: Arrays) -> np.ndarray:
    """The terms of sum(first * second). A term is zero where `first` is, even beside a NaN."""
    products = [np.where(a != 0, wide(a) * wide(b), 0).ravel() for a, b in zip(first, second)]
    return np.concatenate([*products, np.zeros(0)])


def pairing(first: Arrays, second: Arrays) -> float:
    return float(terms(first, second).sum().real)


def conjugates(arrays: Arrays) -> Arrays:
    return [np.asarray(np.conj(a)) if is_complex(a.dtype) else a for a in arrays]


def common_factor(got: np.ndarray, wanted: np.ndarray, rtol: float) -> float | None:
    if got.size < 2 or not norm(wanted) or not np.isfinite(got).all():
        return None
    unit = wanted / norm(wanted)
    factor = np.vdot(unit, got).real / norm(wanted)
    is_common = norm(got - factor * wanted) <= min(10 * rtol, 0.02) * norm(got - wanted)
    return float(factor) if is_common else None


def rounding_noise(subject: Subject, linear: Map, v: Arrays, image: Arrays) -> Arrays:
    """Estimates the rounding error of `linear` at `v`, whose result is `image`.

    It takes a second difference with steps so short that curvature adds nothing to it.
    """
    reach = max(1e-5, 8 * subject.tolerance.epsilon)
    s, t = ([reach * wide(a) * wide(subject.sampler.like(a)) for a in v] for _ in range(2))
    by_s, by_t, by_both = (
        linear([np.asarray(wide(a) + shift, a.dtype) for a, shift in zip(v, shifts)])
        for shifts in (s, t, map(np.add, s, t))
    )
    corners = zip(by_s, by_t, by_both, image)
    return [finite(wide(a) + wide(b) - wide(c) - wide(d)) for a, b, c, d in corners]


class _Probe(NamedTuple):
    v: Arrays
    image: Arrays
    c: Arrays
    back: Arrays

    def sides(self) -> tuple[float, float, float]:
        """What the transpose gives, what it should, and the size of both."""
        got, expected = terms(self.v, self.back), terms(self.c, self.image)
        return got.sum().real, expected.sum().real, max(norm(got), norm(expected))

    @property
    def error(self) -> float:
        got, expected, scale = self.sides()
        return ratio(abs(got - expected), scale) if np.isfinite(got) else np.inf


@dataclasses.dataclass
class TransposeTest:
    subject: Subject
    forward: Map
    backward: Map
    inputs: Sequence[Any]  # things with shapes and dtypes
    names: Sequence[str]
    error: float = np.nan  # the largest that passed; NaN while nothing has been compared
    sensitivity: float = 0.0  # the largest error that would have passed

    def mismatch(self) -> Mismatch | None:
        # One wrong element among n changes a random sum by about 1 / sqrt(n) of its size, so a
        # large map needs a tighter tolerance.
        tolerance, size = self.subject.tolerance, sum(np.prod(a.shape) for a in self.inputs)
        allowed = np.clip(0.05 / np.sqrt(size), tolerance.exact, tolerance.differences)
        # An infinite slope in one map gives NaN in the other.
        image = self.forward([self.subject.sampler.like(array) for array in self.inputs])
        is_finite = all(np.isfinite(wide(array)).all() for array in image)
        for probe in self._probes():
            got, expected, scale = probe.sides()
            if not np.isfinite(expected) or not (is_finite or np.isfinite(got)):
                continue
            limit = allowed if probe.error <= allowed else ratio(self._rounding(probe), scale)
            if probe.error > allowed and not probe.error <= limit < np.inf:
                return self._diagnose(probe)
            self.sensitivity = max(self.sensitivity, limit)
            self.error = np.fmax(self.error, probe.error)
        return None

    def _probes(self) -> Iterator[_Probe]:
        like, tolerance = self.subject.sampler.like, self.subject.tolerance
        for group in groups(inexact(self.inputs)):
            draws = [only([like(array) for array in self.inputs], group) for _ in range(3)]
            images = [self.forward(v) for v in draws]
            for outputs in groups(inexact(images[0]), 4):
                for v, image in zip(draws, images):
                    yield self._probe(v, image, only([like(y) for y in image], outputs))
            # Weighted, so that small elements count too: first the result's, then the argument's.
            weighted = [like(ys[0], even_weights(ys, tolerance)) for ys in zip(*images)]
            yield self._probe(draws[0], images[0], weighted)
            plain = [[like(y) for y in images[0]] for _ in range(2)]
            gradients = [self.backward(c) for c in plain]
            weights = [even_weights(g, tolerance) for g in zip(*gradients)]
            v = only([like(a, w) for a, w in zip(self.inputs, weights)], group)
            yield _Probe(v, self.forward(v), plain[0], gradients[0])

    def _probe(self, v: Arrays, image: Arrays, c: Arrays) -> _Probe:
        c = [np.where(np.isfinite(wide(y)), a, np.zeros_like(a)) for a, y in zip(c, image)]
        return _Probe(v, image, c, self.backward(c))

    def _rounding(self, probe: _Probe) -> float:
        """Measures how much of a gap rounding explains. For an ill-conditioned map it is large."""
        noise = 0.0
        for _ in range(3):
            forward = rounding_noise(self.subject, self.forward, probe.v, probe.image)
            backward = rounding_noise(self.subject, self.backward, probe.c, probe.back)
            for noisy in (terms(probe.c, forward), terms(probe.v, backward)):
                noise = max(noise, norm(noisy), abs(noisy.sum().real))
        return NOISE_MARGIN * noise

    def _diagnose(self, probe: _Probe) -> Mismatch:
        rtol, like = self.subject.tolerance.exact, self.subject.sampler.like
        others = [self._probe(probe.v, probe.image, [like(c) for c in probe.c]) for _ in range(2)]
        v = [like(array) for array in self.inputs]
        probes = [probe, *others, self._probe(v, self.forward(v), probe.c)]
        error = max(each.error for each in probes)
        is_conjugate = all(
            each._replace(back=conjugates(self.backward(conjugates(each.c)))).error
            <= max(rtol, 1e-3 * min(error, 1))
            for each in probes
        )
        got, expected, scales = np.transpose([each.sides() for each in probes])
        scales = np.where(scales > 0, scales, 1)
        factor = common_factor(got / scales, expected / scales, max(rtol, 1e-4))
        return Mismatch(error, is_conjugate, factor, self._locate(probe))

    def _locate(self, probe: _Probe) -> str:
        """Bisects to an element of the cotangent that is wrong."""

        def gap(v: Arrays) -> float:
            value = abs(pairing(v, probe.back) - pairing(probe.c, self.forward(v)))
            return np.inf if np.isnan(value) else value

        i = max(inexact(probe.v), key=lambda i: gap(only(probe.v, [i])))

        def within(part: range, values: Any) -> Arrays:
            v = only(probe.v, ())
            v[i].reshape(-1)[part.start : part.stop] = values
            return v

        flat, part = probe.v[i].ravel(), range(probe.v[i].size)
        while len(part) > 1:
            halves = part[: len(part) // 2], part[len(part) // 2 :]
            part = max(halves, key=lambda half: gap(within(half, flat[half.start : half.stop])))
        units = (1, 1j) if is_complex(flat.dtype) else (1,)
        expected = sum(
            u.conjugate() * pairing(probe.c, self.forward(within(part, u))) for u in units
        )
        got = wide(probe.back[i]).ravel()[part.start]
        where = element(self.names[i], probe.v[i].shape, part.start)
        return f"For a random cotangent, it gives {got:.6g} for {where}, not {expected:.6g}."
