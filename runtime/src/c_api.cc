// The functions of jaxbind/runtime.h. No exception leaves them.
#include <cstdio>
#include <string>
#include <vector>

#include "failure.h"
#include "jaxbind/runtime.h"
#include "program.h"

using namespace jaxbind::runtime;

namespace {

// Of fixed size, so that it can also tell of a lack of memory.
thread_local char last_error[4096];

template <typename Action>
jaxbind_status guarded(Action action) noexcept {
  try {
    action();
    return JAXBIND_OK;
  } catch (const Failure& failure) {
    std::snprintf(last_error, sizeof last_error, "%s", failure.what());
    return failure.status;
  } catch (const std::exception& failure) {
    std::snprintf(last_error, sizeof last_error, "The runtime failed: %s", failure.what());
    return JAXBIND_INTERNAL;
  }
}

void require(const void* pointer, const char* parameter) {
  if (!pointer)
    throw Failure(JAXBIND_BAD_ARGUMENT, std::string(parameter) + " is NULL. Pass a pointer.");
}

std::vector<jaxbind_spec> c_specs(const std::vector<ArraySpec>& specs) {
  std::vector<jaxbind_spec> result;
  for (const ArraySpec& spec : specs)
    result.push_back(
        {spec.name.c_str(), spec.dtype->name, spec.shape.data(), spec.shape.size(), spec.bytes});
  return result;
}

}  // namespace

struct jaxbind_program {
  jaxbind_program(const char* plugin, const Bundle& bundle) : program(Plugin::get(plugin), bundle) {}

  const Program program;
  const std::vector<jaxbind_spec> inputs = c_specs(program.inputs);
  const std::vector<jaxbind_spec> outputs = c_specs(program.outputs);
};

template <typename Source, typename... Size>
static jaxbind_status load(const char* plugin, jaxbind_program** program, const Source* bundle,
                           Size... size) {
  return guarded([&] {
    require(program, "program");
    *program = nullptr;
    require(plugin, "plugin");
    require(bundle, "bundle");
    *program = new jaxbind_program(plugin, read_bundle(Archive(bundle, size...)));
  });
}

int jaxbind_runtime_version(void) { return JAXBIND_RUNTIME_VERSION; }

jaxbind_status jaxbind_load(const char* plugin, const char* bundle, jaxbind_program** program) {
  return load(plugin, program, bundle);
}

jaxbind_status jaxbind_load_bytes(const char* plugin, const void* bundle, size_t size,
                                  jaxbind_program** program) {
  return load(plugin, program, bundle, size);
}

size_t jaxbind_input_count(const jaxbind_program* program) {
  return program ? program->inputs.size() : 0;
}

size_t jaxbind_output_count(const jaxbind_program* program) {
  return program ? program->outputs.size() : 0;
}

const jaxbind_spec* jaxbind_input(const jaxbind_program* program, size_t index) {
  return index < jaxbind_input_count(program) ? &program->inputs[index] : nullptr;
}

const jaxbind_spec* jaxbind_output(const jaxbind_program* program, size_t index) {
  return index < jaxbind_output_count(program) ? &program->outputs[index] : nullptr;
}

jaxbind_status jaxbind_run(const jaxbind_program* program, const jaxbind_buffer* inputs,
                           size_t n_inputs, const jaxbind_buffer* outputs, size_t n_outputs) {
  return guarded([&] {
    require(program, "program");
    program->program.run(inputs, n_inputs, outputs, n_outputs);
  });
}

const char* jaxbind_last_error(void) { return last_error; }

void jaxbind_free(jaxbind_program* program) { delete program; }
