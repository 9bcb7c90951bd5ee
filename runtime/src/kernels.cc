#include "kernels.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <map>
#include <mutex>
#include <system_error>

#include "core/embedder.h"
#include "failure.h"

namespace jaxbind {
namespace runtime {
namespace {

struct Library {
  void* handle;
  std::shared_ptr<Lock> lock;
};

// What all the programs of a process share. Bundles with the same library share its global state,
// and so its lock. Libraries are never unloaded: they may have started threads.
struct Shared {
  std::mutex mutex;
  std::map<std::string, Library> libraries;  // by content
  std::map<std::string, std::weak_ptr<Lock>> op_locks;
};

// The file stays open: the dynamic linker knows a library by its path, and would hand this one
// back for the next that got the same descriptor.
void* open_library(const std::string& content, const KernelSpec& user) {
  const int file = memfd_create("jaxbind kernels", MFD_CLOEXEC);
  if (file < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
  for (size_t done = 0; done < content.size();) {
    const ssize_t written = write(file, content.data() + done, content.size() - done);
    if (written < 0) {
      const std::system_error error(errno, std::generic_category(), "writing a library");
      close(file);
      throw error;
    }
    done += written;
  }
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  const std::string reason = dlerror();
  close(file);
  throw Failure(JAXBIND_UNSUPPORTED, "Cannot load the library of jaxbind op '" + user.op +
                                         "': " + reason +
                                         ". Install what it links to, or link that statically.");
}

const Library& library_of(const KernelSpec& spec, const Bundle& bundle, Shared& shared) {
  const std::string& content = bundle.libraries.at(spec.library);
  if (const auto found = shared.libraries.find(content); found != shared.libraries.end())
    return found->second;
  const Library library{open_library(content, spec), std::make_shared<Lock>()};
  return shared.libraries.emplace(content, library).first->second;
}

// By name, since one op may be in several bundles.
std::shared_ptr<Lock> op_lock(const std::string& op, Shared& shared) {
  std::shared_ptr<Lock> lock = shared.op_locks[op].lock();
  if (!lock) shared.op_locks[op] = lock = std::make_shared<Lock>();
  return lock;
}

std::shared_ptr<Kernel> make_kernel(const KernelSpec& spec, const Bundle& bundle, Shared& shared) {
  const Library& library = library_of(spec, bundle, shared);
  void* function = dlsym(library.handle, spec.symbol.c_str());
  if (!function) corrupt("its library lacks the kernel '" + spec.symbol + "'");
  KernelTraits traits;
  traits.label = "jaxbind op '" + spec.op + "'" + (spec.role == "f" ? "" : " (" + spec.role + ")");
  traits.parallel_rows = spec.thread_safe == true;
  if (spec.thread_safe == false) traits.locks.push_back(op_lock(spec.op, shared));
  if (!traits.parallel_rows) traits.locks.push_back(library.lock);
  traits.needed = spec.needed;
  if (spec.role == "jvp" || spec.role == "vjp" || spec.role.rfind("transpose", 0) == 0)
    traits.seed_starts.push_back(spec.signature.n_primals + spec.signature.n_results);
  traits.unwritten_remedy = "A kernel must fill every element of call->out[{}].data.";
  return std::make_shared<NativeKernel>(traits, reinterpret_cast<NativeKernel::Function>(function),
                                        spec.signature, nullptr);
}

class RuntimeEmbedder final : public Embedder {
 public:
  // Only the engine's stateful handler asks. Keys here mean something only within a program.
  std::shared_ptr<Kernel> find_kernel(std::string_view) override {
    throw std::logic_error("the runtime finds kernels through the program that is running");
  }
  void warn(const std::string& message) override { std::fprintf(stderr, "%s\n", message.c_str()); }
};

}  // namespace

std::vector<std::shared_ptr<Kernel>> load_kernels(const Bundle& bundle) {
  static Shared& shared = *new Shared;  // other threads may run on while the process exits
  const std::lock_guard<std::mutex> guard(shared.mutex);
  std::vector<std::shared_ptr<Kernel>> kernels;
  for (const KernelSpec& spec : bundle.kernels) kernels.push_back(make_kernel(spec, bundle, shared));
  return kernels;
}

}  // namespace runtime

Embedder& embedder() {
  static Embedder* const instance = new runtime::RuntimeEmbedder;
  return *instance;
}

}  // namespace jaxbind
