/* What generated code calls: the functions behind maths.c, and memory for its tapes. */
#define _GNU_SOURCE
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

double jaxbind_inactive_copy(double x) { return x; }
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

/* malloc gives a large block back to the system, and the next gradient would pay for each of its
 * pages again. So freed blocks wait here, by size. They are malloc's own, and `free` takes them. */
enum { kSmallest = 4096, kSizesPerDoubling = 4, kSizes = 64 * kSizesPerDoubling };
static const size_t kMostKept = (size_t)512 << 20;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void* waiting[kSizes]; /* lists, linked through the first word of each block */
static size_t kept;

static int size_below(size_t bytes) {
  const int doublings = 63 - __builtin_clzl(bytes);
  return doublings * kSizesPerDoubling + (int)(bytes >> (doublings - 2) & 3);
}

static size_t bytes_of(int size) {
  return (size_t)(4 + size % kSizesPerDoubling) << (size / kSizesPerDoubling - 2);
}

static void* pop(int size) {
  void* block = waiting[size];
  if (block) waiting[size] = *(void**)block, kept -= bytes_of(size);
  return block;
}

void* jaxbind_tape_malloc(size_t bytes) {
  if (bytes <= kSmallest || bytes > kMostKept) return malloc(bytes);
  const int size = size_below(bytes - 1) + 1;
  pthread_mutex_lock(&mutex);
  void* block = pop(size);
  pthread_mutex_unlock(&mutex);
  return block ? block : malloc(bytes_of(size));
}

void jaxbind_tape_free(void* block) {
  const size_t bytes = malloc_usable_size(block);
  if (bytes <= kSmallest || bytes > kMostKept) return free(block);
  const int size = size_below(bytes);
  pthread_mutex_lock(&mutex);
  for (int other = kSizes - 1; kept + bytes_of(size) > kMostKept; other -= !waiting[other])
    free(pop(other));
  *(void**)block = waiting[size];
  waiting[size] = block, kept += bytes_of(size);
  pthread_mutex_unlock(&mutex);
}

void* jaxbind_tape_realloc(void* block, size_t bytes) {
  const size_t held = malloc_usable_size(block);
  if (block && bytes <= held) return block;
  void* larger = jaxbind_tape_malloc(bytes);
  if (larger && block) memcpy(larger, block, held), jaxbind_tape_free(block);
  return larger;
}
