/* Runs the example's loss from 4 threads at once: stress PLUGIN BUNDLE CALLS
 * Each thread has its own input, and checks every result against that of a lone call. Some calls
 * fail in the kernel. Prints by how many bytes the heap grew. */
#include <malloc.h>
#include <math.h>
#include <pthread.h>

#include "arrays.h"

enum { THREADS = 4, WARM_UP_CALLS = 2000, CALLS_PER_FAILURE = 100 };

static jaxbind_program* program;

typedef struct {
  pthread_t thread;
  Arrays arrays;
  long calls;
  double x, value;
} Worker;

static jaxbind_status loss(Worker* worker, double x, double* value) {
  *(double*)worker->arrays.inputs[0].data = x;
  const jaxbind_status status = run(program, worker->arrays);
  *value = *(double*)worker->arrays.outputs[0].data;
  *(double*)worker->arrays.outputs[0].data = NAN;
  return status;
}

static void* work(void* data) {
  Worker* worker = data;
  for (long call = 0; call < worker->calls; ++call) {
    double value;
    REQUIRE(loss(worker, worker->x, &value) == JAXBIND_OK && value == worker->value);
    if (call % CALLS_PER_FAILURE == 0) REQUIRE(loss(worker, NAN, &value) == JAXBIND_RUN_FAILED);
  }
  return NULL;
}

static long heap_after(Worker* workers, long calls) {
  for (Worker* worker = workers; worker < workers + THREADS; ++worker) {
    worker->calls = calls / THREADS;
    REQUIRE(pthread_create(&worker->thread, NULL, work, worker) == 0);
  }
  for (int i = 0; i < THREADS; ++i) pthread_join(workers[i].thread, NULL);
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int main(int argc, char** argv) {
  REQUIRE(argc == 4 && jaxbind_load(argv[1], argv[2], &program) == JAXBIND_OK);
  Worker workers[THREADS];
  for (int i = 0; i < THREADS; ++i) {
    workers[i] = (Worker){.arrays = arrays_for(program), .x = i};
    REQUIRE(loss(&workers[i], i, &workers[i].value) == JAXBIND_OK);
  }
  const long before = heap_after(workers, WARM_UP_CALLS);
  printf("%ld\n", heap_after(workers, atol(argv[3])) - before);
  for (int i = 0; i < THREADS; ++i) free_arrays(workers[i].arrays);
  jaxbind_free(program);
  return 0;
}
