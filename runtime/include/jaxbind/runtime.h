/* Runs a bundle that jaxbind.export wrote, with no Python. Link with -ljaxbind_runtime.
 *
 * A bundle holds native code, which runs with this process's rights: load only trusted ones.
 * Any thread may call any function, and many may run one program at once. */
#ifndef JAXBIND_RUNTIME_H_
#define JAXBIND_RUNTIME_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases only add functions and statuses, and raise this number when they do. */
#define JAXBIND_RUNTIME_VERSION 1

/* An input whose address is a multiple of this is read in place. Any other is copied first. */
#define JAXBIND_ALIGNMENT 64

typedef enum jaxbind_status {
  JAXBIND_OK = 0,
  JAXBIND_BAD_ARGUMENT = 1, /* a null pointer, or a wrong count, dtype or shape */
  JAXBIND_BAD_PLUGIN = 2,   /* missing, or not a CPU plugin that can call kernels */
  JAXBIND_BAD_BUNDLE = 3,   /* missing, truncated or corrupt */
  JAXBIND_UNSUPPORTED = 4,  /* a sound bundle that cannot run here: newer, or for another CPU */
  JAXBIND_RUN_FAILED = 5,   /* a kernel or XLA failed; the program can be run again */
  JAXBIND_INTERNAL = 6      /* the runtime itself failed, as when it has no memory */
} jaxbind_status;

typedef struct jaxbind_program jaxbind_program;

/* An input or output of a program, which owns it. */
typedef struct jaxbind_spec {
  const char* name;  /* UTF-8 */
  const char* dtype; /* NumPy's name: "float32", "int64", "bool", "complex128" */
  const int64_t* shape;
  size_t ndim;
  size_t bytes;
} jaxbind_spec;

/* An array of the caller's: dense, in C order. */
typedef struct jaxbind_buffer {
  void* data;
  const char* dtype;
  const int64_t* shape;
  size_t ndim;
} jaxbind_buffer;

/* The JAXBIND_RUNTIME_VERSION of the library. */
int jaxbind_runtime_version(void);

/* Loads and compiles a bundle. `plugin` is the path of XLA's PJRT plugin for the CPU.
 * On failure, *program is NULL. */
jaxbind_status jaxbind_load(const char* plugin, const char* bundle, jaxbind_program** program);

/* The same for a bundle in memory, which is not needed after the call. */
jaxbind_status jaxbind_load_bytes(const char* plugin, const void* bundle, size_t size,
                                  jaxbind_program** program);

size_t jaxbind_input_count(const jaxbind_program* program);
size_t jaxbind_output_count(const jaxbind_program* program);

/* NULL if there is none at that index. */
const jaxbind_spec* jaxbind_input(const jaxbind_program* program, size_t index);
const jaxbind_spec* jaxbind_output(const jaxbind_program* program, size_t index);

/* Reads the inputs and fills the outputs, which may share memory with inputs. It keeps no pointer,
 * and on failure it leaves the outputs as they were. */
jaxbind_status jaxbind_run(const jaxbind_program* program, const jaxbind_buffer* inputs,
                           size_t n_inputs, const jaxbind_buffer* outputs, size_t n_outputs);

/* The message of this thread's latest failure, valid until its next one. Never NULL. */
const char* jaxbind_last_error(void);

/* No run of the program may be under way. NULL is allowed. */
void jaxbind_free(jaxbind_program* program);

#ifdef __cplusplus
}
#endif

#endif /* JAXBIND_RUNTIME_H_ */
