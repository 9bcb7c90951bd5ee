"""For each special function, its ordinary range and its definition in mpmath.

An argument's range is a pair of floats, or a list of the integers to choose from.
"""

from typing import Any, NamedTuple

import mpmath as mp


class Case(NamedTuple):
    exact: Any  # None if mpmath lacks it
    ranges: tuple


class Integrand(NamedTuple):
    f: Any


class Root(NamedTuple):
    """The result makes `residual(result, *args)` zero."""

    residual: Any
    ranges: tuple


ANY, WIDE, POSITIVE, FAR = (-3.0, 3.0), (-12.0, 12.0), (0.1, 8.0), (0.1, 40.0)
UNIT, INSIDE, SHAPE, ORDER = (0.02, 0.98), (-0.95, 0.95), (0.3, 12.0), (-4.0, 6.0)
DEGREE, COUNT, TRIALS = (0.1, 7.0), [0, 1, 2, 5], [6, 9, 20]
J, Y, I, K = mp.besselj, mp.bessely, mp.besseli, mp.besselk  # noqa: E741


def case(exact, *ranges):
    return Case(exact, ranges)


def root(residual, *ranges):
    return Root(residual, ranges)


def airy(z):
    return mp.airyai(z), mp.airyai(z, 1), mp.airybi(z), mp.airybi(z, 1)


def airye(z):
    w = 2 * z * mp.sqrt(z) / 3
    return [y * mp.exp(w if i < 2 else -abs(w.real)) for i, y in enumerate(airy(z))]


def integral(*integrands):
    """An integral is given by its derivative."""
    return Integrand(lambda x: [f(x) for f in integrands])


def kelvin(x):
    be, ke = (lambda t: mp.ber(0, t) + 1j * mp.bei(0, t)), mp.expjpi(0.25)
    return be(x), K(0, ke * x), ke * I(1, ke * x), -ke * K(1, ke * x)


def spherical(f):
    return lambda n, z: mp.sqrt(mp.pi / 2) / mp.sqrt(z) * f(n + 0.5, z)


def modified_fresnel(i):
    def f(x):
        tail = mp.sqrt(mp.pi) / 2 * mp.exp(i * mp.pi / 4) * mp.erfc(mp.exp(-i * mp.pi / 4) * x)
        return tail, tail * mp.exp(-i * (x * x + mp.pi / 4)) / mp.sqrt(mp.pi)

    return f


def wofz(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def boxcox(x, p):
    return mp.powm1(x, p) / p


def lower(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def upper(a, x):
    return mp.gammainc(a, x, regularized=True)


def beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def binomial(k, n, p):
    return beta(n - k, k + 1, 1 - p)


def fisher(m, n, x):
    return beta(m / 2, n / 2, m * x / (n + m * x))


def student(df, t):
    return 0.5 + mp.sign(t) * beta(0.5, df / 2, t * t / (df + t * t)) / 2


def poisson_mixture(nc, term, shift=0):
    return mp.fsum(
        mp.exp(-nc / 2) * (nc / 2) ** (j + shift) * mp.rgamma(j + shift + 1) * term(j)
        for j in range(40)
    )


def chndtr(x, df, nc):
    return poisson_mixture(nc, lambda j: lower(df / 2 + j, x / 2))


def ncfdtr(m, n, nc, f):
    return poisson_mixture(nc, lambda j: beta(m / 2 + j, n / 2, m * f / (n + m * f)))


def nctdtr(df, nc, t):
    """For a positive nc and t."""
    x = t * t / (df + t * t)
    even = poisson_mixture(nc * nc, lambda j: beta(j + 0.5, df / 2, x))
    odd = poisson_mixture(nc * nc, lambda j: beta(j + 1, df / 2, x), 0.5)
    return ndtr(-nc) + (even + odd) / 2


def kolmogorov(y):
    return 1 - mp.jtheta(4, 0, mp.exp(-2 * y * y))


def smirnov(n, d):
    steps = [mp.mpf(j) for j in range(int(n * (1 - d)) + 1)]
    return d * sum(
        mp.binomial(n, j) * (1 - d - j / n) ** (n - j) * (d + j / n) ** (j - 1) for j in steps
    )


def wright(a, b, x):
    return mp.fsum(x**k * mp.rgamma(k + 1) * mp.rgamma(a * k + b) for k in range(60))


def besselpoly(a, p, v):
    s = (p + v + 1) / 2
    return a**v * mp.rgamma(v + 1) / (2 * s) * mp.hyp1f2(s, v + 1, s + 1, -a * a)


def ellipj(u, m):
    sn, cn, dn = (mp.ellipfun(kind, u, m).real for kind in ("sn", "cn", "dn"))
    turns = mp.nint((mp.pi * u / (2 * mp.ellipk(m)) - mp.atan2(sn, cn)) / (2 * mp.pi))
    return sn, cn, dn, mp.atan2(sn, cn) + 2 * mp.pi * turns


def with_slope(f):
    return lambda v, x: (f(v, x), mp.diff(lambda t: f(v, t), x))


def sh_jacobi(n, p, q, x):
    return mp.jacobi(n, p - q, q - 1, 2 * x - 1) / mp.binomial(2 * n + p - 1, n)


def voigt(x, sigma, gamma):
    return wofz((x + 1j * gamma) / sigma / mp.sqrt(2)).real / sigma / mp.sqrt(2 * mp.pi)


def owens_t(h, a):
    return mp.quad(lambda t: mp.exp(-h * h * (1 + t * t) / 2) / (1 + t * t), [0, a]) / (2 * mp.pi)


def huber(delta, r):
    return r * r / 2 if abs(r) <= delta else delta * (abs(r) - delta / 2)


CASES = {
    "airy": case(airy, WIDE),
    "airye": case(airye, FAR),
    "itairy": case(
        lambda x: [s * f(s * x, -1) for s in (1, -1) for f in (mp.airyai, mp.airybi)], POSITIVE
    ),
    "jv": case(J, ORDER, FAR),
    "yv": case(Y, ORDER, FAR),
    "iv": case(I, ORDER, FAR),
    "kv": case(K, ORDER, FAR),
    "jve": case(lambda v, z: J(v, z) * mp.exp(-abs(z.imag)), ORDER, FAR),
    "yve": case(lambda v, z: Y(v, z) * mp.exp(-abs(z.imag)), ORDER, FAR),
    "ive": case(lambda v, z: I(v, z) * mp.exp(-abs(z.real)), ORDER, FAR),
    "kve": case(lambda v, z: K(v, z) * mp.exp(z), ORDER, FAR),
    "hankel1": case(mp.hankel1, ORDER, FAR),
    "hankel2": case(mp.hankel2, ORDER, FAR),
    "hankel1e": case(lambda v, z: mp.hankel1(v, z) * mp.exp(-1j * z), ORDER, FAR),
    "hankel2e": case(lambda v, z: mp.hankel2(v, z) * mp.exp(1j * z), ORDER, FAR),
    "yn": case(Y, COUNT, FAR),
    "kn": case(K, COUNT, FAR),
    **{f"j{n}": case(lambda x, n=n: J(n, x), WIDE) for n in (0, 1)},
    **{f"y{n}": case(lambda x, n=n: Y(n, x), FAR) for n in (0, 1)},
    **{f"i{n}": case(lambda x, n=n: I(n, x), WIDE) for n in (0, 1)},
    **{f"k{n}": case(lambda x, n=n: K(n, x), FAR) for n in (0, 1)},
    **{f"i{n}e": case(lambda x, n=n: I(n, x) * mp.exp(-abs(x)), (-40.0, 40.0)) for n in (0, 1)},
    **{f"k{n}e": case(lambda x, n=n: K(n, x) * mp.exp(x), FAR) for n in (0, 1)},
    **{f"spherical_{c}n": case(spherical(f), COUNT, FAR) for c, f in zip("jyik", (J, Y, I, K))},
    "itj0y0": case(integral(mp.j0, lambda t: Y(0, t)), FAR),
    "iti0k0": case(integral(lambda t: I(0, t), lambda t: K(0, t)), POSITIVE),
    "it2j0y0": case(integral(lambda t: (1 - mp.j0(t)) / t, lambda t: -Y(0, t) / t), POSITIVE),
    "it2i0k0": case(integral(lambda t: (I(0, t) - 1) / t, lambda t: -K(0, t) / t), POSITIVE),
    "besselpoly": case(besselpoly, (0.1, 3.0), POSITIVE, POSITIVE),
    "kelvin": case(kelvin, POSITIVE),
    **{
        name: case(lambda x, i=i: (kelvin(x)[i // 2] * (-1j) ** (i % 2)).real, POSITIVE)
        for i, name in enumerate(["ber", "bei", "ker", "kei", "berp", "beip", "kerp", "keip"])
    },
    "struve": case(mp.struveh, (-1.0, 6.0), FAR),
    "modstruve": case(mp.struvel, (-1.0, 6.0), FAR),
    "itstruve0": case(integral(lambda t: mp.struveh(0, t)), WIDE),
    "itmodstruve0": case(integral(lambda t: mp.struvel(0, t)), WIDE),
    "it2struve0": case(integral(lambda t: -mp.struveh(0, t) / t), ANY),
    "cbrt": case(lambda x: mp.sign(x) * mp.cbrt(abs(x)), WIDE),
    "exp10": case(lambda x: 10**x, WIDE),
    "exp2": case(lambda x: 2**x, WIDE),
    "expm1": case(mp.expm1, WIDE),
    "exprel": case(lambda x: mp.expm1(x) / x, (-1.0, 2.0)),
    "log1p": case(mp.log1p, (-0.9, 5.0)),
    "powm1": case(mp.powm1, POSITIVE, ANY),
    "cosm1": case(lambda x: mp.cos(x) - 1, WIDE),
    **{
        f"{f}dg": case(lambda x, f=f: getattr(mp, f)(mp.radians(x)), (-400.0, 400.0))
        for f in ("sin", "cos", "tan", "cot")
    },
    "radian": case(lambda d, m, s: mp.radians(d + m / 60 + s / 3600), WIDE, FAR, FAR),
    "round": case(mp.nint, WIDE),
    "expit": case(mp.sigmoid, WIDE),
    "log_expit": case(lambda x: mp.log(mp.sigmoid(x)), WIDE),
    "logit": case(lambda p: mp.log(p / (1 - p)), UNIT),
    "xlogy": case(lambda x, y: x * mp.log(y), ANY, POSITIVE),
    "xlog1py": case(lambda x, y: x * mp.log1p(y), ANY, POSITIVE),
    "entr": case(lambda x: -x * mp.log(x), POSITIVE),
    "rel_entr": case(lambda x, y: x * mp.log(x / y), POSITIVE, POSITIVE),
    "kl_div": case(lambda x, y: x * mp.log(x / y) - x + y, POSITIVE, POSITIVE),
    "huber": case(huber, (0.5, 2.0), ANY),
    "pseudo_huber": case(lambda d, r: d * d * (mp.hypot(1, r / d) - 1), POSITIVE, WIDE),
    "boxcox": case(boxcox, POSITIVE, ANY),
    "boxcox1p": case(lambda x, p: boxcox(1 + x, p), POSITIVE, ANY),
    "inv_boxcox": case(lambda y, p: (1 + p * y) ** (1 / p), INSIDE, INSIDE),
    "inv_boxcox1p": case(lambda y, p: (1 + p * y) ** (1 / p) - 1, INSIDE, INSIDE),
    "tklmbda": root(lambda u, x, p: boxcox(u, p) - boxcox(1 - u, p) - x, INSIDE, INSIDE),
    "wrightomega": case(lambda z: mp.lambertw(mp.exp(z)), ANY),
    "lambertw": case(mp.lambertw, POSITIVE, [-1, 0, 2]),
    "spence": case(lambda z: mp.polylog(2, 1 - z), (0.1, 1.7)),
    "zetac": case(lambda x: mp.zeta(x) - 1, WIDE),
    "gamma": case(mp.gamma, WIDE),
    "rgamma": case(mp.rgamma, WIDE),
    "gammaln": case(lambda x: mp.log(abs(mp.gamma(x))), WIDE),
    "loggamma": case(mp.loggamma, FAR),
    "gammasgn": case(lambda x: mp.sign(mp.gamma(x)), WIDE),
    "psi": case(mp.digamma, WIDE),
    "beta": case(mp.beta, ORDER, SHAPE),
    "betaln": case(lambda a, b: mp.log(mp.beta(a, b)), SHAPE, SHAPE),
    "binom": case(mp.binomial, SHAPE, ORDER),
    "poch": case(mp.rf, ORDER, ORDER),
    "erf": case(mp.erf, ANY),
    "erfc": case(mp.erfc, (-3.0, 12.0)),
    "erfi": case(mp.erfi, ANY),
    "erfcx": case(lambda z: mp.exp(z * z) * mp.erfc(z), WIDE),
    "dawsn": case(lambda z: mp.sqrt(mp.pi) / 2 * mp.exp(-z * z) * mp.erfi(z), WIDE),
    "wofz": case(wofz, WIDE),
    "ndtr": case(ndtr, (-12.0, 3.0)),
    "log_ndtr": case(lambda x: mp.log(ndtr(x)), (-12.0, 4.0)),
    "erfinv": case(mp.erfinv, INSIDE),
    "erfcinv": case(lambda y: mp.erfinv(1 - y), (0.01, 1.99)),
    "ndtri": root(lambda x, p: ndtr(x) - p, UNIT),
    "ndtri_exp": root(lambda x, y: mp.log(ndtr(x)) - y, (-40.0, -0.1)),
    "nrdtrimn": root(lambda mean, p, std, x: ndtr((x - mean) / std) - p, UNIT, POSITIVE, ANY),
    "nrdtrisd": root(
        lambda std, mean, p, x: ndtr((x - mean) / std) - p, ANY, (0.6, 0.98), (4.0, 9.0)
    ),
    "owens_t": case(owens_t, ANY, ANY),
    "voigt_profile": case(voigt, WIDE, (0.1, 3.0), (0.1, 3.0)),
    "fresnel": case(lambda z: (mp.fresnels(z), mp.fresnelc(z)), ANY),
    "modfresnelp": case(modified_fresnel(1j), (-2.0, 2.0)),
    "modfresnelm": case(modified_fresnel(-1j), (-2.0, 2.0)),
    "exp1": case(mp.e1, FAR),
    "expi": case(mp.ei, WIDE),
    "expn": case(mp.expint, COUNT, FAR),
    "sici": case(lambda x: (mp.si(x), mp.ci(x)), POSITIVE),
    "shichi": case(lambda x: (mp.shi(x), mp.chi(x)), POSITIVE),
    "gammainc": case(lower, SHAPE, FAR),
    "gammaincc": case(upper, SHAPE, FAR),
    "betainc": case(beta, SHAPE, SHAPE, UNIT),
    "betaincc": case(lambda a, b, x: beta(b, a, 1 - x), SHAPE, SHAPE, UNIT),
    "chdtr": case(lambda v, x: lower(v / 2, x / 2), SHAPE, FAR),
    "chdtrc": case(lambda v, x: upper(v / 2, x / 2), SHAPE, FAR),
    "fdtr": case(fisher, SHAPE, SHAPE, POSITIVE),
    "fdtrc": case(lambda m, n, x: fisher(n, m, 1 / x), SHAPE, SHAPE, POSITIVE),
    "gdtr": case(lambda a, b, x: lower(b, a * x), (0.1, 3.0), SHAPE, POSITIVE),
    "gdtrc": case(lambda a, b, x: upper(b, a * x), (0.1, 3.0), SHAPE, POSITIVE),
    "bdtr": case(binomial, COUNT, TRIALS, UNIT),
    "bdtrc": case(lambda k, n, p: beta(k + 1, n - k, p), COUNT, TRIALS, UNIT),
    "nbdtr": case(lambda k, n, p: beta(n, k + 1, p), COUNT, TRIALS, UNIT),
    "nbdtrc": case(lambda k, n, p: beta(k + 1, n, 1 - p), COUNT, TRIALS, UNIT),
    "pdtr": case(lambda k, m: upper(k + 1, m), COUNT, SHAPE),
    "pdtrc": case(lambda k, m: lower(k + 1, m), COUNT, SHAPE),
    "stdtr": case(student, SHAPE, WIDE),
    "chndtr": case(chndtr, FAR, SHAPE, POSITIVE),
    "ncfdtr": case(ncfdtr, SHAPE, SHAPE, POSITIVE, POSITIVE),
    "nctdtr": case(nctdtr, SHAPE, (0.1, 2.5), POSITIVE),
    "kolmogorov": case(kolmogorov, (0.4, 3.0)),
    "smirnov": case(smirnov, TRIALS, UNIT),
    "gammaincinv": root(lambda x, a, y: lower(a, x) - y, SHAPE, UNIT),
    "gammainccinv": root(lambda x, a, y: upper(a, x) - y, SHAPE, UNIT),
    "betaincinv": root(lambda x, a, b, y: beta(a, b, x) - y, SHAPE, SHAPE, UNIT),
    "betainccinv": root(lambda x, a, b, y: 1 - beta(a, b, x) - y, SHAPE, SHAPE, UNIT),
    "btdtria": root(lambda a, p, b, x: beta(a, b, x) - p, UNIT, SHAPE, UNIT),
    "btdtrib": root(lambda b, a, p, x: beta(a, b, x) - p, SHAPE, UNIT, UNIT),
    "chdtri": root(lambda x, v, p: upper(v / 2, x / 2) - p, SHAPE, UNIT),
    "chdtriv": root(lambda v, p, x: lower(v / 2, x / 2) - p, UNIT, SHAPE),
    "fdtri": root(lambda x, m, n, p: fisher(m, n, x) - p, SHAPE, SHAPE, UNIT),
    "fdtridfd": root(lambda n, m, p, x: fisher(m, n, x) - p, (3.0, 9.0), (0.5, 0.9), (4.0, 8.0)),
    "gdtria": root(lambda a, p, b, x: lower(b, a * x) - p, UNIT, SHAPE, POSITIVE),
    "gdtrib": root(lambda b, a, p, x: lower(b, a * x) - p, POSITIVE, UNIT, POSITIVE),
    "gdtrix": root(lambda x, a, b, p: lower(b, a * x) - p, POSITIVE, SHAPE, UNIT),
    "bdtri": root(lambda p, k, n, y: binomial(k, n, p) - y, COUNT, TRIALS, UNIT),
    "nbdtri": root(lambda p, k, n, y: beta(n, k + 1, p) - y, COUNT, TRIALS, UNIT),
    "pdtri": root(lambda m, k, y: upper(k + 1, m) - y, COUNT, UNIT),
    "bdtrik": root(lambda k, y, n, p: binomial(k, n, p) - y, UNIT, (20.0, 40.0), (0.3, 0.7)),
    "bdtrin": root(lambda n, k, y, p: binomial(k, n, p) - y, SHAPE, UNIT, (0.1, 0.7)),
    "nbdtrik": root(lambda k, y, n, p: beta(n, k + 1, p) - y, UNIT, (8.0, 20.0), (0.1, 0.5)),
    "nbdtrin": root(lambda n, k, y, p: beta(n, k + 1, p) - y, SHAPE, UNIT, UNIT),
    "pdtrik": root(lambda k, p, m: upper(k + 1, m) - p, UNIT, (5.0, 20.0)),
    "stdtrit": root(lambda t, df, p: student(df, t) - p, SHAPE, UNIT),
    "stdtridf": root(lambda df, p, t: student(df, t) - p, (0.8, 0.95), (2.0, 4.0)),
    "chndtrix": root(lambda x, p, df, nc: chndtr(x, df, nc) - p, UNIT, SHAPE, POSITIVE),
    "chndtridf": root(
        lambda df, x, p, nc: chndtr(x, df, nc) - p, (15.0, 30.0), (0.1, 0.8), (0.1, 4.0)
    ),
    "chndtrinc": root(
        lambda nc, x, df, p: chndtr(x, df, nc) - p, (6.0, 8.0), (1.0, 3.0), (0.4, 0.8)
    ),
    "ncfdtri": root(lambda f, m, n, nc, p: ncfdtr(m, n, nc, f) - p, SHAPE, SHAPE, POSITIVE, UNIT),
    "ncfdtridfn": root(
        lambda m, p, n, nc, f: ncfdtr(m, n, nc, f) - p,
        (0.3, 0.5),
        (8.0, 12.0),
        (4.0, 6.0),
        (2.0, 3.0),
    ),
    "ncfdtridfd": root(
        lambda n, m, p, nc, f: ncfdtr(m, n, nc, f) - p,
        (3.0, 9.0),
        (0.75, 0.9),
        (0.1, 1.5),
        (5.0, 8.0),
    ),
    "ncfdtrinc": root(
        lambda nc, m, n, p, f: ncfdtr(m, n, nc, f) - p,
        (2.0, 4.0),
        (5.0, 9.0),
        (0.4, 0.7),
        (2.5, 3.0),
    ),
    "nctdtrit": root(lambda t, df, nc, p: nctdtr(df, nc, t) - p, SHAPE, (0.5, 2.5), (0.4, 0.98)),
    "nctdtridf": root(
        lambda df, p, nc, t: nctdtr(df, nc, t) - p, (0.7, 0.9), (0.1, 1.0), (3.0, 5.0)
    ),
    "nctdtrinc": root(
        lambda nc, df, p, t: nctdtr(df, nc, t) - p, (3.0, 9.0), (0.3, 0.8), (1.5, 2.0)
    ),
    "kolmogi": root(lambda y, p: kolmogorov(y) - p, UNIT),
    "smirnovi": root(lambda d, n, p: smirnov(n, d) - p, TRIALS, UNIT),
    "ellipk": case(mp.ellipk, (-5.0, 0.99)),
    "ellipe": case(mp.ellipe, (-5.0, 0.99)),
    "ellipkm1": case(lambda p: mp.ellipk(1 - p), (0.01, 3.0)),
    "ellipkinc": case(mp.ellipf, WIDE, (-2.0, 0.98)),
    "ellipeinc": case(mp.ellipe, WIDE, (-2.0, 0.98)),
    "ellipj": case(ellipj, WIDE, UNIT),
    "agm": case(mp.agm, FAR, FAR),
    "elliprc": case(mp.elliprc, POSITIVE, ORDER),
    "elliprj": case(mp.elliprj, *[POSITIVE] * 4),
    **{f"ellipr{c}": case(getattr(mp, f"ellipr{c}"), *[POSITIVE] * 3) for c in "dfg"},
    "hyp0f1": case(mp.hyp0f1, SHAPE, WIDE),
    "hyp1f1": case(mp.hyp1f1, ORDER, SHAPE, WIDE),
    "hyp2f1": case(mp.hyp2f1, ANY, ANY, SHAPE, INSIDE),
    "hyperu": case(mp.hyperu, (0.1, 3.0), (0.1, 3.0), (0.1, 3.0)),
    "wright_bessel": case(wright, (0.1, 3.0), SHAPE, (0.1, 4.0)),
    "log_wright_bessel": case(lambda *args: mp.log(wright(*args)), (0.1, 3.0), SHAPE, (0.1, 4.0)),
    "pbdv": case(with_slope(mp.pcfd), ANY, ANY),
    "pbvv": case(with_slope(lambda v, x: mp.pcfv(-v - 0.5, x)), ANY, ANY),
    "pbwa": case(with_slope(mp.pcfw), ANY, ANY),
    "lpmv": case(lambda m, v, x: mp.legenp(v, m, x), [-1, 0, 1, 2], (2.1, 7.0), INSIDE),
    "eval_legendre": case(mp.legendre, DEGREE, INSIDE),
    "eval_chebyt": case(mp.chebyt, DEGREE, INSIDE),
    "eval_chebyu": case(mp.chebyu, DEGREE, INSIDE),
    "eval_chebyc": case(lambda n, x: 2 * mp.chebyt(n, x / 2), DEGREE, INSIDE),
    "eval_chebys": case(lambda n, x: mp.chebyu(n, x / 2), DEGREE, INSIDE),
    "eval_sh_legendre": case(lambda n, x: mp.legendre(n, 2 * x - 1), DEGREE, UNIT),
    "eval_sh_chebyt": case(lambda n, x: mp.chebyt(n, 2 * x - 1), DEGREE, UNIT),
    "eval_sh_chebyu": case(lambda n, x: mp.chebyu(n, 2 * x - 1), DEGREE, UNIT),
    "eval_gegenbauer": case(mp.gegenbauer, DEGREE, (0.1, 3.0), INSIDE),
    "eval_jacobi": case(mp.jacobi, DEGREE, (0.1, 3.0), (0.1, 3.0), INSIDE),
    "eval_sh_jacobi": case(sh_jacobi, DEGREE, (2.0, 4.0), (0.1, 2.0), UNIT),
    "eval_laguerre": case(lambda n, x: mp.laguerre(n, 0, x), DEGREE, WIDE),
    "eval_genlaguerre": case(mp.laguerre, DEGREE, POSITIVE, WIDE),
    "eval_hermite": case(mp.hermite, COUNT, ANY),
    "eval_hermitenorm": case(
        lambda n, x: mp.hermite(n, x / mp.sqrt(2)) / mp.sqrt(2) ** n, COUNT, ANY
    ),
    **{f"mathieu_{c}": case(None, [1, 2, 5], POSITIVE) for c in "ab"},
    **{f"mathieu_{c}em": case(None, [1, 2, 5], POSITIVE, (10.0, 170.0)) for c in "cs"},
    **{
        f"mathieu_mod{c}em{k}": case(None, [1, 2, 3], (0.5, 5.0), (0.2, 1.2))
        for c in "cs"
        for k in "12"
    },
    **{f"{shape}_cv": case(None, [0, 1], [1, 2, 4], (0.5, 5.0)) for shape in ("pro", "obl")},
    **{
        f"{shape}_{kind}{suffix}": case(None, [0, 1], [1, 2], (0.5, 3.0), *cv, x)
        for shape in ("pro", "obl")
        for kind, x in [("ang1", (0.1, 0.8)), ("rad1", (1.5, 3.0)), ("rad2", (3.0, 5.0))]
        for suffix, cv in [("", []), ("_cv", [(3.0, 5.0)])]
    },
}
