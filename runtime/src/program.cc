#include "program.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "core/rows/small_array.h"
#include "failure.h"
#include "kernels.h"

namespace jaxbind::runtime {
namespace {

constexpr const char* kXlaFailed = "XLA failed: ";

// A CompileOptionsProto that says one replica and one partition. Empty options abort the process.
constexpr std::string_view kCompileOptions = "\x1a\x04\x20\x01\x28\x01";

[[noreturn]] void refuse(const std::string& message) {
  throw Failure(JAXBIND_BAD_ARGUMENT, message);
}

std::string listing(const std::vector<ArraySpec>& specs) {
  std::string text;
  for (const ArraySpec& spec : specs) text += (text.empty() ? "" : ", ") + spec.name;
  return text;
}

// The plugin checks neither dtypes nor shapes.
void check_buffers(const char* kind, const std::vector<ArraySpec>& specs,
                   const jaxbind_buffer* buffers, size_t count) {
  if (count != specs.size())
    refuse("The program has " + std::to_string(specs.size()) + " " + kind + "s (" + listing(specs) +
           "), but got " + std::to_string(count) + ". Pass one array for each.");
  if (count && !buffers) refuse(std::string("The ") + kind + "s are NULL. Pass an array of buffers.");
  for (size_t i = 0; i < count; ++i) {
    const ArraySpec& spec = specs[i];
    const jaxbind_buffer& given = buffers[i];
    const auto subject = [&] {
      return "The " + (kind + (" " + std::to_string(i))) + " ('" + spec.name + "')";
    };
    if (!given.dtype || (given.ndim && !given.shape))
      refuse(subject() + " has a NULL dtype or shape. Set every field of its buffer.");
    if (std::strcmp(given.dtype, spec.dtype->name) != 0 || given.ndim != spec.shape.size() ||
        !std::equal(spec.shape.begin(), spec.shape.end(), given.shape))
      refuse(subject() + " must be " +
             type_text(spec.dtype->name, spec.shape.data(), spec.shape.size()) + ", not " +
             type_text(given.dtype, given.shape, given.ndim) +
             ". Convert it, or export a bundle for that type.");
    if (spec.bytes && !given.data) refuse(subject() + " has NULL data. Point it at the array.");
  }
}

}  // namespace

Program::Program(const Plugin& plugin, const Bundle& bundle)
    : inputs(bundle.inputs), outputs(bundle.outputs), plugin_(plugin),
      kernels_(load_kernels(bundle)) {
  compile(bundle.program);
  check_outputs();
  create_context();
}

void Program::compile(const std::string& code) {
  constexpr std::string_view kFormat = "mlir";
  const PJRT_Program program{PJRT_Program_STRUCT_SIZE, nullptr,        const_cast<char*>(code.data()),
                             code.size(),              kFormat.data(), kFormat.size()};
  PJRT_ARGS(PJRT_Client_Compile, args);
  args.client = plugin_.client;
  args.program = &program;
  args.compile_options = kCompileOptions.data();
  args.compile_options_size = kCompileOptions.size();
  plugin_.check(plugin_.api->PJRT_Client_Compile(&args), JAXBIND_UNSUPPORTED,
                "The plugin cannot compile the bundle's program: ");
  executable_ = plugin_.own(args.executable);
}

// A run copies as many results, and as many bytes of each, as the manifest says.
void Program::check_outputs() const {
  const PJRT_Api& api = *plugin_.api;
  PJRT_ARGS(PJRT_LoadedExecutable_GetExecutable, get);
  get.loaded_executable = executable_.get();
  plugin_.check(api.PJRT_LoadedExecutable_GetExecutable(&get), JAXBIND_INTERNAL, kXlaFailed);
  const auto executable = plugin_.own(get.executable);
  PJRT_ARGS(PJRT_Executable_OutputElementTypes, types);
  PJRT_ARGS(PJRT_Executable_OutputDimensions, shapes);
  types.executable = shapes.executable = executable.get();
  plugin_.check(api.PJRT_Executable_OutputElementTypes(&types), JAXBIND_INTERNAL, kXlaFailed);
  plugin_.check(api.PJRT_Executable_OutputDimensions(&shapes), JAXBIND_INTERNAL, kXlaFailed);

  if (types.num_output_types != outputs.size())
    corrupt("its manifest and its program differ in the number of outputs");
  const int64_t* dims = shapes.dims;
  for (size_t i = 0; i < outputs.size(); dims += shapes.dim_sizes[i++]) {
    const ArraySpec& spec = outputs[i];
    if (types.output_types[i] != spec.dtype->pjrt ||
        !std::equal(spec.shape.begin(), spec.shape.end(), dims, dims + shapes.dim_sizes[i]))
      corrupt("its manifest and its program differ in the type of '" + spec.name + "'");
  }
}

void Program::create_context() {
  PJRT_ARGS(PJRT_ExecuteContext_Create, create);
  plugin_.check(plugin_.api->PJRT_ExecuteContext_Create(&create), JAXBIND_INTERNAL, kXlaFailed);
  context_ = plugin_.own(create.context);
  FfiExtension::AddUserData add;
  add.context = context_.get();
  add.type_id = kKernelTableType;
  add.data = &kernels_;
  plugin_.check(plugin_.ffi->add_user_data(&add), JAXBIND_INTERNAL, kXlaFailed);
}

Plugin::Owned<PJRT_Buffer> Program::to_xla(const ArraySpec& spec, const void* data) const {
  PJRT_ARGS(PJRT_Client_BufferFromHostBuffer, args);
  args.client = plugin_.client;
  args.device = plugin_.device;
  args.data = data;
  args.type = spec.dtype->pjrt;
  args.dims = spec.shape.data();
  args.num_dims = spec.shape.size();
  // Left to itself, XLA would copy unaligned data on another thread, maybe after we have returned.
  args.host_buffer_semantics = reinterpret_cast<uintptr_t>(data) % JAXBIND_ALIGNMENT == 0
                                   ? PJRT_HostBufferSemantics_kImmutableZeroCopy
                                   : PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  plugin_.check(plugin_.api->PJRT_Client_BufferFromHostBuffer(&args), JAXBIND_RUN_FAILED,
                kXlaFailed);
  plugin_.own(args.done_with_host_buffer);
  return plugin_.own(args.buffer);
}

void Program::run(const jaxbind_buffer* given_inputs, size_t n_inputs,
                  const jaxbind_buffer* given_outputs, size_t n_outputs) const {
  check_buffers("input", inputs, given_inputs, n_inputs);
  check_buffers("output", outputs, given_outputs, n_outputs);
  const PJRT_Api& api = *plugin_.api;
  SmallArray<Plugin::Owned<PJRT_Buffer>> owned(n_inputs + n_outputs);
  SmallArray<PJRT_Buffer*> buffers(n_inputs + n_outputs);
  for (size_t i = 0; i < n_inputs; ++i) {
    owned[i] = to_xla(inputs[i], given_inputs[i].data);
    buffers[i] = owned[i].get();
  }

  PJRT_ExecuteOptions options{};
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  options.context = context_.get();
  PJRT_Buffer** const arguments = buffers.data();
  PJRT_Buffer** const results = arguments + n_inputs;
  PJRT_ARGS(PJRT_Event_Await, end);
  PJRT_ARGS(PJRT_LoadedExecutable_Execute, execute);
  execute.executable = executable_.get();
  execute.options = &options;
  execute.argument_lists = &arguments;
  execute.num_devices = 1;
  execute.num_args = n_inputs;
  execute.output_lists = &results;
  execute.device_complete_events = &end.event;
  plugin_.check(api.PJRT_LoadedExecutable_Execute(&execute), JAXBIND_RUN_FAILED, "");
  const auto event = plugin_.own(end.event);
  for (size_t i = 0; i < n_outputs; ++i) owned[n_inputs + i] = plugin_.own(results[i]);
  plugin_.check(api.PJRT_Event_Await(&end), JAXBIND_RUN_FAILED, "");

  for (size_t i = 0; i < n_outputs; ++i) {
    if (outputs[i].bytes == 0) continue;
    PJRT_ARGS(PJRT_Buffer_OpaqueDeviceMemoryDataPointer, memory);
    memory.buffer = results[i];
    plugin_.check(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer(&memory), JAXBIND_INTERNAL,
                  kXlaFailed);
    std::memcpy(given_outputs[i].data, memory.device_memory_ptr, outputs[i].bytes);
  }
}

}  // namespace jaxbind::runtime
