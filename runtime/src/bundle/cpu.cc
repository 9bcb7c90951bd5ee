#include "bundle/cpu.h"

#include <sys/utsname.h>

#include <map>

#include "failure.h"

namespace jaxbind::runtime {
namespace {

// The names of jaxbind/native/_building/cpu_features.py. The builtin also checks that the operating system
// has enabled an extension. It takes only a literal, and only a name that the compiler knows.
std::map<std::string, bool> cpu_features() {
#define FEATURE(name) {name, __builtin_cpu_supports(name) != 0}
  __builtin_cpu_init();
  return {
      FEATURE("sse3"), FEATURE("ssse3"), FEATURE("sse4.1"), FEATURE("sse4.2"), FEATURE("sse4a"),
      FEATURE("popcnt"), FEATURE("lzcnt"), FEATURE("movbe"), FEATURE("bmi"), FEATURE("bmi2"),
      FEATURE("tbm"), FEATURE("adx"), FEATURE("aes"), FEATURE("pclmul"), FEATURE("sha"),
      FEATURE("gfni"), FEATURE("avx"), FEATURE("avx2"), FEATURE("f16c"), FEATURE("fma"),
      FEATURE("fma4"), FEATURE("xop"), FEATURE("vaes"), FEATURE("vpclmulqdq"), FEATURE("avxvnni"),
      FEATURE("avx512f"), FEATURE("avx512cd"), FEATURE("avx512bw"), FEATURE("avx512dq"),
      FEATURE("avx512vl"), FEATURE("avx512ifma"), FEATURE("avx512vbmi"), FEATURE("avx512vbmi2"),
      FEATURE("avx512vnni"), FEATURE("avx512bitalg"), FEATURE("avx512vpopcntdq"),
      FEATURE("avx512bf16"), FEATURE("avx512fp16"),
#if __GNUC__ >= 13
      FEATURE("avxifma"),
#endif
#if __GNUC__ >= 14
      FEATURE("apxf"),
#endif
#if __GNUC__ >= 15
      FEATURE("avx10.2"),
#endif
  };
#undef FEATURE
}

}  // namespace

void check_target(const std::string& target) {
  utsname system;
  uname(&system);
  if (const std::string here = "linux-" + std::string(system.machine); target != here)
    throw Failure(JAXBIND_UNSUPPORTED, "The bundle's kernels are built for " + target +
                                           ", and this is " + here +
                                           ". Export it on a machine like this one.");
}

void check_cpu_features(const std::vector<std::string>& needed) {
  const std::map<std::string, bool> features = cpu_features();
  std::string missing;
  for (const std::string& name : needed) {
    const auto found = features.find(name);
    if (found == features.end())
      throw Failure(JAXBIND_UNSUPPORTED,
                    "The bundle's kernels need the CPU feature '" + name +
                        "', which this runtime cannot detect. Build the newest runtime with a "
                        "newer GCC, or build the kernels for an older CPU.");
    if (!found->second) missing += (missing.empty() ? "" : ", ") + name;
  }
  if (!missing.empty())
    throw Failure(JAXBIND_UNSUPPORTED,
                  "The bundle's kernels are built for a CPU with " + missing +
                      ", which this one lacks. Build them without -march=native, or with a -march "
                      "that this CPU has, and export again.");
}

}  // namespace jaxbind::runtime
