"""Tests an op that claims to be linear in a slot, and the slot's transpose."""

import functools

import numpy as np

from .._primitive.form import Form
from .kernels import slot_call
from .numerics import Arrays, finite, norm, ratio, rms, wide
from .subject import Subject, inexact, replaced, run
from .transposes import NOISE_MARGIN, TransposeTest, rounding_noise


class LinearSlot:
    def __init__(self, subject: Subject, form: Form, slot: int) -> None:
        self.subject, self.form, self.slot = subject, form, slot
        self.members = form.operand_ranges(len(form.slots) - 1)[slot]
        self.example = [subject.point[i] for i in self.members]
        self.names = [subject.names[i] for i in self.members]
        self._rounding_gap = 0.0  # the largest relative gap that rounding would have explained

    def transpose_operands(self, cotangents: Arrays) -> Arrays:
        others = [x for i, x in enumerate(self.subject.point) if i not in self.members]
        return [*others, *cotangents]

    def _f(self, values: Arrays) -> Arrays:
        return run(self.subject.function, replaced(self.subject.point, self.members, values))

    @functools.cached_property
    def _offset(self) -> Arrays:
        return self._f([np.zeros_like(x) for x in self.example])

    def _linear_part(self, values: Arrays) -> Arrays:
        results = self._f(values)
        for k in self.subject.diff_results:
            results = replaced(results, [k], [np.asarray(results[k] - self._offset[k])])
        return results

    def is_linear(self) -> bool:
        subject, names = self.subject, ", ".join(self.names)
        error = self._nonlinearity()
        if error > subject.tolerance.exact:
            subject.log.failed(
                "not linear",
                error,
                f"f(u + b v) differs from f(u) + b f(v) by {error:.1e} of its size, for u and v "
                f"in place of {names}.",
                "Mark the arguments that it is not jointly linear in as fixed. For a product such "
                "as x * y, or any other function, use jaxbind.bind or get_nonlinear_call.",
            )
            return False
        image = self._f([subject.sampler.like(x) for x in self.example])
        sizes = [ratio(norm(self._offset[k]), norm(image[k])) for k in subject.diff_results]
        offset = max(sizes, default=0)
        if offset > subject.tolerance.epsilon:
            subject.log.failed(
                "affine",
                offset,
                f"With zeros for {names}, the result is not zero, but {offset:.1e} of its usual "
                "size. Forward mode would add that to every tangent.",
                "Bind the linear part alone, and add the constant in JAX.",
            )
            return False
        sensitivity = max(subject.tolerance.exact, self._rounding_gap)
        subject.log.passed(f"linear in {names}", error, sensitivity)
        return True

    def _nonlinearity(self) -> float:
        """The largest relative gap between f(u + b v) and f(u) + b f(v).

        The factor b is real, since JAX needs only real linearity. So conjugation counts as linear.
        """
        subject, example, worst = self.subject, self.example, 0.0
        like, floats = subject.sampler.like, inexact(example)
        large = 1024 if subject.tolerance.epsilon < 1e-5 else 4
        usable = [
            np.asarray(finite(x), x.dtype) if i in floats else x for i, x in enumerate(example)
        ]
        for u, v, b in [
            (usable, [like(x, rms(x) or 1) for x in example], -1.7),
            ([like(x) for x in example], [like(x) for x in example], 0.6),
            ([like(x) for x in example], [like(x) for x in example], -large),
        ]:
            mixed = [np.asarray(wide(u[i]) + b * wide(v[i]), u[i].dtype) for i in floats]
            w = replaced(u, floats, mixed)
            f_u, f_v, f_w = map(self._linear_part, (u, v, w))
            for k in subject.diff_results:
                parts = [wide(f_u[k]), b * wide(f_v[k]), -wide(f_w[k])]
                # NaN where the example gives a number shows that f is not linear. With the large
                # factor it may come from overflow, so it does not count there.
                is_lost = np.isnan(parts[1]) & np.isfinite(wide(subject.results[k]))
                if b != -large and is_lost.any():
                    return np.inf
                gap, scale = norm(np.sum(parts, 0)), max(map(norm, [*parts, self._offset[k]]))
                if gap > subject.tolerance.exact * scale:
                    noise = max(self._noise(w, f_w, k), self._noise(u, f_u, k))
                    self._rounding_gap = max(self._rounding_gap, ratio(NOISE_MARGIN * noise, scale))
                    gap = gap if gap > NOISE_MARGIN * noise else 0
                worst = max(worst, ratio(gap, scale))
        return worst

    def _noise(self, v: Arrays, image: Arrays, k: int) -> float:
        draws = (rounding_noise(self.subject, self._linear_part, v, image) for _ in range(3))
        return max(norm(draw[k]) for draw in draws)

    def test_transpose(self) -> bool:
        call, log = slot_call(self.form, self.slot), self.subject.log
        test = TransposeTest(
            self.subject,
            self._linear_part,
            lambda cotangents: run(call, self.transpose_operands(cotangents)),
            self.example,
            self.names,
        )
        role = "adjoint" if call.plan.conjugated else call.spec.title
        if (mismatch := test.mismatch()) is None:
            if np.isnan(test.error):
                log.skipped(role, "f has no finite values to compare it with")
            else:
                log.passed(f"{role} agrees with f", test.error, test.sensitivity)
            return True
        name = "wrong transpose"
        remedy = (
            "Compare it with the transpose of f's matrix on a small input. An inverse is no "
            "transpose: irfft and the unnormalised DCT-III weight their first terms differently."
        )
        if mismatch.is_conjugate and call.plan.conjugated:
            name, remedy = "transpose given as adjoint", "Pass it as transpose=."
        elif mismatch.is_conjugate:
            name = "adjoint given as transpose"
            remedy = "Pass it as adjoint= to jaxbind.linear, or compute conj(adjoint(conj(c)))."
        elif mismatch.factor:
            remedy = f"Multiply it by {1 / mismatch.factor:.6g}; look at its normalisation."
        log.failed(name, mismatch.error, mismatch.describe(role, "f"), remedy)
        return False
