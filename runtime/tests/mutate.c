/* Loads and runs a series of bundles, under the sanitizers: mutate PLUGIN < SERIES
 * Each bundle follows its size, a uint64_t. For each, it prints the status of the first failure. */
#include "arrays.h"

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  for (uint64_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
    char* bundle = malloc(size);
    REQUIRE(bundle && fread(bundle, 1, size, stdin) == size);
    jaxbind_program* program;
    jaxbind_status status = jaxbind_load_bytes(argv[1], bundle, size, &program);
    free(bundle);
    REQUIRE((status == JAXBIND_OK) == (program != NULL));
    if (program) {
      const Arrays arrays = arrays_for(program);
      status = run(program, arrays);
      free_arrays(arrays);
    }
    REQUIRE(status == JAXBIND_OK || *jaxbind_last_error());
    jaxbind_free(program);
    printf("%d\n", status);
  }
  return 0;
}
