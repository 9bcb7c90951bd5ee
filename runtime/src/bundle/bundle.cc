#include "bundle/bundle.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "bundle/cpu.h"
#include "core/rows/dtypes.h"
#include "failure.h"

namespace jaxbind::runtime {
namespace {

using Json = nlohmann::json;

constexpr int64_t kFormat = 2;

// The library's own conversions would round, wrap, or take a lone value for a list.
template <typename T>
T natural(const Json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > uint64_t{std::numeric_limits<T>::max()})
    corrupt("its manifest has something else in place of a size or a count");
  return value.get<T>();
}

const Json::array_t& list(const Json& value) { return value.get_ref<const Json::array_t&>(); }

std::vector<int64_t> naturals(const Json& values) {
  std::vector<int64_t> result;
  for (const Json& value : list(values)) result.push_back(natural<int64_t>(value));
  return result;
}

ArraySpec array_spec(const Json& fields) {
  const std::string dtype = fields.at("dtype");
  ArraySpec spec{fields.at("name"), find_dtype(dtype), naturals(fields.at("shape")), 0};
  if (!spec.dtype) corrupt("'" + spec.name + "' has the unknown dtype '" + dtype + "'");
  int64_t bytes = spec.dtype->code == JAXBIND_STRING ? 1 : item_size(spec.dtype->code);
  for (int64_t size : spec.shape)
    if (__builtin_mul_overflow(bytes, size, &bytes)) corrupt("'" + spec.name + "' is too large");
  spec.bytes = bytes;
  return spec;
}

std::vector<ArraySpec> array_specs(const Json& arrays) {
  std::vector<ArraySpec> specs;
  for (const Json& fields : list(arrays))
    if (specs.emplace_back(array_spec(fields)).dtype->code == JAXBIND_STRING)
      corrupt("'" + specs.back().name + "' is a string, which only a kwarg can be");
  return specs;
}

NativeKwarg kwarg(const Json& fields, const Archive& archive) {
  const ArraySpec spec = array_spec(fields);
  NativeKwarg result{spec.name, spec.dtype->code, spec.shape, archive.read(fields.at("data"))};
  if (result.bytes.size() != spec.bytes)
    corrupt("the kwarg '" + spec.name + "' does not have the size of its shape");
  return result;
}

KernelSpec kernel_spec(const Json& fields, const Archive& archive) {
  KernelSpec spec;
  fields.at("op").get_to(spec.op);
  fields.at("role").get_to(spec.role);
  fields.at("library").get_to(spec.library);
  fields.at("symbol").get_to(spec.symbol);
  if (const Json& safe = fields.at("thread_safe"); !safe.is_null())
    spec.thread_safe = safe.get<bool>();
  for (const Json& needed : list(fields.at("needed"))) spec.needed.push_back(needed.get<bool>());
  NativeSignature& signature = spec.signature;
  signature.n_primals = natural<int32_t>(fields.at("n_primals"));
  signature.n_results = natural<int32_t>(fields.at("n_results"));
  fields.at("elementwise").get_to(signature.elementwise);
  for (const Json& axes : list(fields.at("batch_axes")))
    signature.batch_axes.push_back(naturals(axes));
  for (const Json& each : list(fields.at("kwargs"))) signature.kwargs.push_back(kwarg(each, archive));
  return spec;
}

// Before any other field: a newer format may have changed them all.
void check_format(int64_t format) {
  if (format == 0) corrupt("it has format 0");
  if (format > kFormat)
    throw Failure(JAXBIND_UNSUPPORTED, "The bundle has format " + std::to_string(format) +
                                           ", and this runtime reads formats up to " +
                                           std::to_string(kFormat) + ". Upgrade the runtime.");
}

}  // namespace

Bundle read_bundle(const Archive& archive) try {
  const Json manifest = Json::parse(archive.read("manifest.json"));
  const int64_t format = natural<int64_t>(manifest.at("format"));
  check_format(format);
  if (const Json& target = manifest.at("target"); !target.is_null()) check_target(target);
  if (format >= 2) check_cpu_features(manifest.at("cpu_features").get<std::vector<std::string>>());
  Bundle bundle;
  bundle.inputs = array_specs(manifest.at("inputs"));
  bundle.outputs = array_specs(manifest.at("outputs"));
  bundle.program = archive.read(manifest.at("program"));
  for (const Json& fields : list(manifest.at("kernels"))) {
    const std::string& library = bundle.kernels.emplace_back(kernel_spec(fields, archive)).library;
    if (!bundle.libraries.count(library)) bundle.libraries[library] = archive.read(library);
  }
  return bundle;
} catch (const Json::exception& error) {
  corrupt(std::string("its manifest is not valid (") + error.what() + ")");
}

}  // namespace jaxbind::runtime
