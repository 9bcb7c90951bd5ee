/* Kernels that show which threads run them. They sleep to be heavy without using the CPU. */
#include <jaxbind/kernel.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static double number(const jaxbind_call* call, int i) { return *(const double*)call->args[i].data; }

static int give(jaxbind_call* call, int i, double value) {
  *(double*)call->out[i].data = value;
  return 0;
}

/* Sleeps for each element's microseconds, and gives the thread that did. */
JAXBIND_KERNEL(thread_of) {
  const double* pause = call->args[0].data;
  double* thread = call->out[0].data;
  for (int64_t i = 0; i < jaxbind_size(&call->args[0]); ++i) {
    if (pause[i] > 0) usleep(pause[i]);
    thread[i] = (double)(uintptr_t)pthread_self();
  }
  return 0;
}

JAXBIND_KERNEL(slow_product) {
  usleep(100);
  if (number(call, 0) == 13) return jaxbind_fail(call, "unlucky");
  if (number(call, 0) == 17) return 0;
  return give(call, 0, number(call, 0) * number(call, 1));
}

JAXBIND_KERNEL(slow_product_vjp) {
  usleep(100);
  give(call, 0, number(call, 3) * number(call, 1));
  return give(call, 1, number(call, 3) * number(call, 0));
}

static volatile double scratch;

static int through_scratch(jaxbind_call* call, double factor) {
  scratch = number(call, 0);
  usleep(200);
  return give(call, 0, factor * scratch);
}

JAXBIND_KERNEL(legacy_double) { return through_scratch(call, 2); }
JAXBIND_KERNEL(legacy_triple) { return through_scratch(call, 3); }

/* A stretch of a program, from `enter` to `leave`, that `hold` waits for with the GIL. */
enum { OUTSIDE, AT_THE_GATE, OPEN };
static atomic_int stage = OUTSIDE;

JAXBIND_KERNEL(enter) {
  for (stage = AT_THE_GATE; stage != OPEN;) usleep(100);
  return give(call, 0, number(call, 0));
}

JAXBIND_KERNEL(leave) {
  stage = OUTSIDE;
  return give(call, 0, number(call, 0));
}

void await_gate(void) {
  while (stage != AT_THE_GATE) usleep(100);
}

int hold(int milliseconds) {
  for (stage = OPEN; stage == OPEN && milliseconds > 0; --milliseconds) usleep(1000);
  return stage == OUTSIDE;
}
