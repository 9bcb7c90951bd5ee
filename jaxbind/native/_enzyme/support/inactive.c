/* The functions behind substitutes.c, which Enzyme takes for constants. */
#define _GNU_SOURCE
#include <math.h>
#include <stddef.h>

double jaxbind_inactive_copy(double x) { return x; }
size_t jaxbind_inactive_length(size_t bytes) { return bytes; }
double jaxbind_inactive_tgamma(double x) { return tgamma(x); }

double jaxbind_inactive_lgamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

/* Both reflect a negative x, step up to where the asymptotic series is exact, and sum that. */
static const double kBernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
enum { kTerms = sizeof kBernoulli / sizeof *kBernoulli, kAsymptotic = 12 };

double jaxbind_inactive_digamma(double x) {
  if (x < 0) return jaxbind_inactive_digamma(1 - x) - M_PI / tan(M_PI * (x - round(x)));
  double steps = 0, series = 0;
  for (; x < kAsymptotic; ++x) steps += 1 / x;
  for (int k = kTerms; k > 0; --k) series = (series + kBernoulli[k - 1] / (2 * k)) / (x * x);
  return log(x) - 0.5 / x - series - steps;
}

double jaxbind_inactive_trigamma(double x) {
  if (x < 0) return pow(M_PI / sin(M_PI * (x - round(x))), 2) - jaxbind_inactive_trigamma(1 - x);
  double steps = 0, series = 0;
  for (; x < kAsymptotic; ++x) steps += 1 / (x * x);
  for (int k = kTerms; k > 0; --k) series = (series + kBernoulli[k - 1]) / (x * x);
  return (1 + 0.5 / x + series) / x + steps;
}
