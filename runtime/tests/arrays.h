/* Buffers that fit any program, for the tests and the benchmark. */
#include <jaxbind/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                            \
  do {                                                                                \
    if (condition) break;                                                             \
    fprintf(stderr, "%s:%d: not %s\nlast error: %s\n", __FILE__, __LINE__, #condition, \
            jaxbind_last_error());                                                    \
    exit(1);                                                                          \
  } while (0)

typedef struct {
  size_t n_inputs, n_outputs;
  jaxbind_buffer *inputs, *outputs;
} Arrays;

/* All zero. Each has exactly its size, so that AddressSanitizer sees any access beyond it. */
static inline Arrays arrays_for(const jaxbind_program* program) {
  const size_t n_inputs = jaxbind_input_count(program), n_outputs = jaxbind_output_count(program);
  jaxbind_buffer* buffers = calloc(n_inputs + n_outputs, sizeof *buffers);
  REQUIRE(buffers);
  for (size_t i = 0; i < n_inputs + n_outputs; ++i) {
    const jaxbind_spec* spec =
        i < n_inputs ? jaxbind_input(program, i) : jaxbind_output(program, i - n_inputs);
    buffers[i] = (jaxbind_buffer){NULL, spec->dtype, spec->shape, spec->ndim};
    REQUIRE(posix_memalign(&buffers[i].data, JAXBIND_ALIGNMENT, spec->bytes) == 0);
    memset(buffers[i].data, 0, spec->bytes);
  }
  return (Arrays){n_inputs, n_outputs, buffers, buffers + n_inputs};
}

static inline jaxbind_status run(const jaxbind_program* program, Arrays arrays) {
  return jaxbind_run(program, arrays.inputs, arrays.n_inputs, arrays.outputs, arrays.n_outputs);
}

static inline void free_arrays(Arrays arrays) {
  for (size_t i = 0; i < arrays.n_inputs + arrays.n_outputs; ++i) free(arrays.inputs[i].data);
  free(arrays.inputs);
}
