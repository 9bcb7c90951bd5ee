/* Complex arithmetic in terms of real functions, for which Enzyme has rules. Each branch is exact,
 * so its derivative is too. This file includes itself, once for each precision. */
#ifndef T
#include <math.h>

#define T float
#define NAMED(name) jaxbind_##name##f
#define HELPER(in_single, in_double) jaxbind_##in_single
#include "complex.c"
#define T double
#define NAMED(name) jaxbind_##name
#define HELPER(in_single, in_double) jaxbind_##in_double
#include "complex.c"
#else

#define Z T _Complex
#define OF(re, im) __builtin_complex((T)(re), (T)(im))
#define PARTS(z) const double a = __real__(z), b = __imag__(z)
#define TIMES HELPER(__mulsc3, __muldc3)
#define OVER HELPER(__divsc3, __divdc3)

Z TIMES(T a, T b, T c, T d) { return OF(a * c - b * d, a * d + b * c); }

/* Dividing by the larger part first keeps the squares from overflowing. */
Z OVER(T a, T b, T c, T d) {
  if (fabs(c) >= fabs(d)) {
    const T ratio = d / c, scale = c + d * ratio;
    return OF((a + b * ratio) / scale, (b - a * ratio) / scale);
  }
  const T ratio = c / d, scale = c * ratio + d;
  return OF((a * ratio + b) / scale, (b * ratio - a) / scale);
}

T NAMED(cabs)(Z z) { PARTS(z); return a == 0 && b == 0 ? 0 : (T)hypot(a, b); }
T NAMED(carg)(Z z) { PARTS(z); return (T)atan2(b, a); }
Z NAMED(cexp)(Z z) { PARTS(z); return OF(exp(a) * cos(b), exp(a) * sin(b)); }
Z NAMED(clog)(Z z) { PARTS(z); return OF(log(hypot(a, b)), atan2(b, a)); }
Z NAMED(csin)(Z z) { PARTS(z); return OF(sin(a) * cosh(b), cos(a) * sinh(b)); }
Z NAMED(ccos)(Z z) { PARTS(z); return OF(cos(a) * cosh(b), -sin(a) * sinh(b)); }
Z NAMED(csinh)(Z z) { PARTS(z); return OF(sinh(a) * cos(b), cosh(a) * sin(b)); }
Z NAMED(ccosh)(Z z) { PARTS(z); return OF(cosh(a) * cos(b), sinh(a) * sin(b)); }

Z NAMED(ctanh)(Z z) {
  PARTS(z);
  const double t = tanh(a);
  return OVER(t * cos(b), sin(b), cos(b), t * sin(b));
}

Z NAMED(ctan)(Z z) {
  const Z turned = NAMED(ctanh)(OF(-__imag__(z), __real__(z)));
  return OF(__imag__(turned), -__real__(turned));
}

Z NAMED(csqrt)(Z z) {
  PARTS(z);
  if (a == 0 && b == 0) return OF(0, 0);
  if (a >= 0) {
    const double root = sqrt((hypot(a, b) + a) / 2);
    return OF(root, b / (2 * root));
  }
  const double root = (__builtin_signbit(b) ? -1 : 1) * sqrt((hypot(a, b) - a) / 2);
  return OF(b / (2 * root), root);
}

/* flang's name for a power whose exponent is an integer */
Z HELPER(_FortranAcpowi, _FortranAzpowi)(Z z, int n) {
  Z power = OF(1, 0);
  for (unsigned left = n < 0 ? -(unsigned)n : n; left; left /= 2) {
    if (left % 2) power = TIMES(__real__(power), __imag__(power), __real__(z), __imag__(z));
    if (left > 1) z = TIMES(__real__(z), __imag__(z), __real__(z), __imag__(z));
  }
  return n < 0 ? OVER(1, 0, __real__(power), __imag__(power)) : power;
}

Z NAMED(cpow)(Z z, Z exponent) {
  PARTS(exponent);
  /* Zero has no logarithm. Its whole powers have slopes all the same. */
  if (z == 0) return HELPER(_FortranAcpowi, _FortranAzpowi)(z, b == 0 && a == (int)a ? (int)a : 3);
  const Z logarithm = NAMED(clog)(z);
  return NAMED(cexp)(TIMES(a, b, __real__(logarithm), __imag__(logarithm)));
}

#undef T
#undef NAMED
#undef HELPER
#endif
