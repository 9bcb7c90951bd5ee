/* call_cost PLUGIN BUNDLE: for each number that it reads, it makes that many calls on zeros, and
 * prints the seconds for one. */
#include <time.h>

#include "../tests/arrays.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

int main(int argc, char** argv) {
  jaxbind_program* program;
  REQUIRE(argc == 3 && jaxbind_load(argv[1], argv[2], &program) == JAXBIND_OK);
  const Arrays arrays = arrays_for(program);
  for (long calls; scanf("%ld", &calls) == 1; fflush(stdout)) {
    const double start = now();
    for (long call = 0; call < calls; ++call) REQUIRE(run(program, arrays) == JAXBIND_OK);
    printf("%g\n", (now() - start) / calls);
  }
  free_arrays(arrays);
  jaxbind_free(program);
  return 0;
}
