/* Checks each reverse pass against a forward pass, since nearly all of Enzyme's known bugs are in
 * reverse mode alone.
 *
 * Reverse mode gives g = J'w. For a random direction v, forward mode gives Jv, and <w, Jv> must
 * equal <g, v>. For a second derivative, J is the Jacobian of the derivative along the tangent.
 * Sums are in long double, whose range and precision keep them from adding errors of their own. */
#include <float.h>
#include <math.h>

#include "passes.h"

/* Only the tests and the benchmarks change these. */
int jaxbind_is_checked = 1;
int jaxbind_most_columns = 64; /* the most forward passes that may replace a reverse pass */

/* A gap of this many roundings passes at once. A larger one passes if it is within this many times
 * the noise that other multiples of the seeds reveal. A few runs can show little noise by chance,
 * so all of the multiples are tried before the modes are said to disagree. */
static const double kRoundings = 100, kNoiseFactor = 30;
static const double kMultiples[] = {0.7, 1.3, 0.9, 1.1, 0.6, 1.7};
/* In the test that decides a failure, an element moves by at most this many times its own size. */
static const double kMostGrowth = 4;

typedef struct {
  long double total, squares;
} Sum;

static void add(Sum* sum, long double term) { sum->total += term, sum->squares += term * term; }

/* The sum of weights * (a * factor - b), where b may be NULL. A weight of zero hides any NaN. */
static Sum weighted(const Request* r, Arrays weights, Arrays a, double factor, Arrays b) {
  Sum sum = {0, 0};
  EACH_OPERAND(k) if (weights[k]) EACH_ELEMENT(i, k) {
    const long double weight = get(r, weights, k, i);
    if (weight) add(&sum, weight * (get(r, a, k, i) * factor - (b ? get(r, b, k, i) : 0)));
  }
  return sum;
}

static Sum dot(const Request* r, Arrays weights, Arrays a) { return weighted(r, weights, a, 1, 0); }

/* The sum of the squares of those products that are finite. */
static long double finite_squares(const Request* r, Arrays weights, Arrays a) {
  long double squares = 0;
  EACH_OPERAND(k) if (weights[k]) EACH_ELEMENT(i, k) {
    const long double term = (long double)get(r, weights, k, i) * get(r, a, k, i);
    if (isfinite(term)) squares += term * term;
  }
  return squares;
}

static double largest(const Request* r, Arrays arrays, int k) {
  double most = 0;
  EACH_ELEMENT(i, k) {
    const double size = fabs(get(r, arrays, k, i));
    if (size > most && size < INFINITY) most = size;
  }
  return most;
}

/* Whether `arrays` are finite, for the operands that `chosen` has. */
static int are_finite(const Request* r, Arrays arrays, Arrays chosen) {
  EACH_OPERAND(k) if (chosen[k]) EACH_ELEMENT(i, k) if (!isfinite(get(r, arrays, k, i))) return 0;
  return 1;
}

/* A number of either sign, whose size is between 1 and 2. This is the generator SplitMix64. */
static double random_factor(uint64_t* state) {
  uint64_t z = *state += 0x9E3779B97F4A7C15u;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
  z = (z ^ z >> 27) * 0x94D049BB133111EBu;
  return (1 + (double)(int64_t)(z >> 11) * 0x1p-53) * (z >> 10 & 1 ? 1 : -1);
}

static Arrays arguments_of(const Request* r) {
  const Arrays x = zero_arguments(r);
  EACH_ARGUMENT(k)
    copy_in(r->state, r->operands[k].var, x[k], &r->state->call->args[r->operands[k].input]);
  return x;
}

/* A direction that moves each element by about its own size. An element that is small or zero
 * would then go untested, so it moves as far as the largest one, but never so far that its term
 * of <g, v> exceeds the other terms and hides their errors. Unless it is zero, it also moves by no
 * more than `growth` times its size. `g` may be NULL. */
static Arrays random_direction(const Request* r, Arrays g, double size_of_values, double growth) {
  const Arrays v = arguments_of(r);
  double largest_term = size_of_values;
  if (g) EACH_ARGUMENT(k) EACH_ELEMENT(i, k) {
    const double term = fabs(get(r, g, k, i) * get(r, v, k, i));
    if (term > largest_term && term < INFINITY) largest_term = term;
  }
  uint64_t state = 0; /* the same call always has the same outcome */
  EACH_ARGUMENT(k) {
    const double most = fmax(largest(r, v, k), 1);
    EACH_ELEMENT(i, k) {
      const double own = fabs(get(r, v, k, i)), slope = g ? fabs(get(r, g, k, i)) : 0;
      const double raised = largest_term && slope * most > largest_term ? largest_term / slope : most;
      const double size = g && raised > own ? (own ? fmin(raised, growth * own) : raised) : own;
      const double move = size * random_factor(&state);
      const int fits_type = fabs(move) < (is_single(r, k) ? FLT_MAX : DBL_MAX) / 2;
      set(r, v, k, i, fits_type && isfinite(slope) ? move : 0);
    }
  }
  return v;
}

/* Two builds may round differently, and a sensitive routine magnifies that. `tangents` are along a
 * random direction, and show by how much. They may be NULL. */
static int values_agree(const Request* r, Arrays a, Arrays b, Arrays tangents) {
  EACH_RESULT(k) {
    if (!memcmp(a[k], b[k], length(r, k) * r->operands[k].var.item_size)) continue;
    const double allowed = sqrt(r->epsilon) * largest(r, a, k) +
                           (tangents ? kRoundings * r->epsilon * largest(r, tangents, k) : 0);
    EACH_ELEMENT(i, k) {
      const double one = get(r, a, k, i), other = get(r, b, k, i);
      if (!(one == other || fabs(one - other) <= allowed || (isnan(one) && isnan(other)))) return 0;
    }
  }
  return 1;
}

int has_values(const Request* r, Seeds seeds, Pass pass, Arrays values) {
  if (values_agree(r, values, pass.copies[0], 0)) return 1;
  const Pass probe = forward_pass(r, seeds, random_direction(r, 0, 0, 1), 1);
  return values_agree(r, values, pass.copies[0], probe.copies[r->order]);
}

/* How far rounding has moved a weighted sum, given a second run with `multiple` times the seed. */
static long double noise(const Request* r, Arrays weights, Arrays first, Pass again,
                         double multiple) {
  const Sum change = weighted(r, weights, derivative_of(r, again), 1 / multiple, first);
  return isfinite(change.squares) ? fmaxl(fabsl(change.total), sqrtl(change.squares)) : 0;
}

/* What the terms would come to if J were of the size of the values. Without it, a derivative that
 * is zero but for rounding would be a disagreement. */
static long double squares_of_values(const Request* r, Seeds seeds, Pass forward, Arrays v) {
  const long double squares = finite_squares(r, seeds.cotangent, forward.copies[0]);
  if (r->order == 1) return squares;
  const long double of_tangent = finite_squares(r, seeds.tangent, seeds.tangent);
  const long double of_v = finite_squares(r, v, v);
  const long double of_slopes = finite_squares(r, seeds.cotangent, forward.copies[1]);
  return of_slopes + (of_v ? squares * sqrtl(of_tangent / of_v) : 0);
}

/* Returns 0 if the modes agree, and otherwise their gap as a fraction of the terms' size. */
static double disagreement(const Request* r, Seeds seeds, Pass reverse, double growth) {
  const Arrays w = seeds.cotangent, g = derivative_of(r, reverse);
  const Arrays values = reverse.copies[r->order == 1 ? 0 : 2];
  const double size_of_values = (double)sqrtl(finite_squares(r, w, values));
  const Arrays v = random_direction(r, g, size_of_values, growth);
  Pass forward = forward_pass(r, seeds, v, 1);
  if (!values_agree(r, forward.copies[0], reverse.copies[0], forward.copies[r->order])) return 1;
  Sum by_forward = dot(r, w, derivative_of(r, forward));
  if (!isfinite(by_forward.total)) {
    /* Where an infinite slope meets a factor of zero, forward mode gives NaN and reverse mode 0.
     * The elements at which that happens most are left out. */
    const Arrays x = arguments_of(r);
    EACH_ARGUMENT(k) EACH_ELEMENT(i, k) if (!get(r, x, k, i) || !get(r, g, k, i)) set(r, v, k, i, 0);
    forward = forward_pass(r, seeds, v, 1);
    by_forward = dot(r, w, derivative_of(r, forward));
    if (!isfinite(by_forward.total)) return are_finite(r, g, v) ? INFINITY : 0;
  }
  const Sum by_reverse = dot(r, v, g);
  const long double gap = fabsl(by_forward.total - by_reverse.total);

  int has_single = 0;
  EACH_OPERAND(k) has_single |= (v[k] || w[k]) && is_single(r, k);
  const long double size =
      sqrtl(by_forward.squares + by_reverse.squares + squares_of_values(r, seeds, forward, v));
  const long double allowed = kRoundings * (has_single ? FLT_EPSILON : DBL_EPSILON) * size;
  if (gap <= allowed) return 0;
  /* Near the smallest float, rounding is no longer relative. */
  const long double weights = sqrtl(sqrtl(finite_squares(r, v, v) + finite_squares(r, w, w)));
  if (gap <= kRoundings * (r->epsilon > 1e-10 ? FLT_MIN : DBL_MIN) * (1 + weights)) return 0;

  long double forward_noise = 0, reverse_noise = 0;
  for (size_t i = 0; i < sizeof kMultiples / sizeof *kMultiples; ++i) {
    void* const mark = memory_mark();
    const double m = kMultiples[i];
    const Pass forward_again = forward_pass(r, seeds, v, m);
    forward_noise = fmaxl(forward_noise, noise(r, w, derivative_of(r, forward), forward_again, m));
    reverse_noise = fmaxl(reverse_noise, noise(r, v, g, reverse_pass(r, seeds, m), m));
    memory_release(mark);
    if (gap > allowed + kNoiseFactor * (forward_noise + reverse_noise)) continue;
    if (gap <= allowed + kNoiseFactor * forward_noise || gap <= sqrt(r->epsilon) * size / 100) return 0;
    /* A reverse pass that reads stale memory also changes from run to run, and that is no excuse.
     * Doubling the seed changes no rounding, so it tells the two apart. */
    if (noise(r, v, g, reverse_pass(r, seeds, 2), 2) <= allowed) return 0;
    break;
  }
  return (double)(gap / size);
}

/* Computes what a reverse pass should have, with a forward pass for each element of g. */
static Pass by_columns(const Request* r, Seeds seeds) {
  const Arrays unit = zero_arguments(r), g = zero_arguments(r);
  EACH_ARGUMENT(k) EACH_ELEMENT(i, k) {
    void* const mark = memory_mark();
    set(r, unit, k, i, 1);
    const Arrays column = derivative_of(r, forward_pass(r, seeds, unit, 1));
    set(r, g, k, i, (double)dot(r, seeds.cotangent, column).total);
    set(r, unit, k, i, 0);
    memory_release(mark);
  }
  Pass pass = forward_pass(r, seeds, unit, 1); /* for the values */
  pass.copies[2 * r->order - 1] = g;
  return pass;
}

Pass checked_reverse_pass(const Request* r, Seeds seeds) {
  const Pass reverse = reverse_pass(r, seeds, 1);
  const Arrays w = seeds.cotangent, u = seeds.tangent;
  if (!jaxbind_is_checked || !are_finite(r, w, w) || (u && !are_finite(r, u, u))) return reverse;
  int64_t columns = 0, is_finite = 1;
  EACH_ARGUMENT(k) EACH_ELEMENT(i, k) {
    ++columns;
    is_finite &= isfinite(get(r, derivative_of(r, reverse), k, i)) != 0;
  }
  const int is_affordable = columns <= jaxbind_most_columns;
  /* An element of g that is not finite cannot be checked, and forward mode may do better. */
  if (is_affordable && !is_finite && isfinite(dot(r, w, reverse.copies[0]).total))
    return by_columns(r, seeds);
  if (!disagreement(r, seeds, reverse, INFINITY)) return reverse;
  if (is_affordable) return by_columns(r, seeds);
  /* Right code can lose the slope of a tiny element among terms of size 1 / x that cancel. So before
   * it fails the call, the test is repeated with the tiny elements moving less far. */
  const double gap = disagreement(r, seeds, reverse, kMostGrowth);
  if (!gap) return reverse;
  char cause[100] = "which gives NaN or infinity", message[500];
  if (isfinite(gap)) snprintf(cause, sizeof cause, "by %.1e of the derivative's size", gap);
  snprintf(message, sizeof message,
           "here Enzyme's reverse mode disagrees with its forward mode, %s. Forward mode would take "
           "%lld passes, and takes over by itself only up to %d. Use jax.jacfwd or jax.jvp, or bind "
           "the routine with a vjp= of your own or with finite_differences=True",
           cause, (long long)columns, jaxbind_most_columns);
  r->state->failed = jaxbind_fail(r->state->call, message);
  leave_failed();
}
