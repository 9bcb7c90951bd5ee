/* Functions that Enzyme has no rule for. Each is its own Taylor polynomial around a copy of x that
 * Enzyme takes for a constant: the value is exact, and so are the first two derivatives. */
#define INACTIVE(name) double jaxbind_inactive_##name(double) __attribute__((const, nothrow))

INACTIVE(copy); /* these are in support.c */
INACTIVE(lgamma);
INACTIVE(tgamma);
INACTIVE(digamma);
INACTIVE(trigamma);

static double taylor(double value, double slope, double curvature, double step) {
  return __builtin_isfinite(value) ? value + step * (slope + step * (curvature / 2)) : value;
}

double jaxbind_lgamma(double x) {
  const double at = jaxbind_inactive_copy(x);
  return taylor(jaxbind_inactive_lgamma(at), jaxbind_inactive_digamma(at),
                jaxbind_inactive_trigamma(at), x - at);
}

double jaxbind_tgamma(double x) {
  const double at = jaxbind_inactive_copy(x), psi = jaxbind_inactive_digamma(at);
  return jaxbind_inactive_tgamma(at) *
         taylor(1, psi, psi * psi + jaxbind_inactive_trigamma(at), x - at);
}

float jaxbind_lgammaf(float x) { return (float)jaxbind_lgamma(x); }
float jaxbind_tgammaf(float x) { return (float)jaxbind_tgamma(x); }
