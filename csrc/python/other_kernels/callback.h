// Runs a kernel for each call that a routine makes of one of its procedure parameters.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "core/kernel.h"
#include "core/rows/plan.h"
#include "jaxbind/kernel.h"
#include "python/interpreter.h"

namespace jaxbind {

// What a routine's generated kernel sees. _routines/generating/callbacks.h has the same struct.
struct CallbackEntry {
  void* function;  // a C function, which the routine's kernel then calls by itself
  // `arrays` has an entry for each of the callback's parameters. Returns 0, or 1 if it has failed.
  int (*run)(CallbackEntry* self, const jaxbind_array* arrays, const jaxbind_array* extras,
             void** failure);
  // Fails `call` with what `run` has left in `failure`. Throws if that is no failure of a row.
  void (*report)(jaxbind_call* call, void* failure);
};

// Which arrays the kernel gets. An index past the callback's parameters means an extra argument.
struct CallbackRoute {
  size_t n_parameters;
  std::vector<size_t> args, out;
  std::vector<size_t> keywords;  // integers, each of whose values needs a kernel of its own
};

class Callback : public CallbackEntry {
 public:
  // `build(types, keywords)` returns the kernel for arrays with these dtype codes and shapes.
  Callback(std::string subject, void* c_function, CallbackRoute route, PyObject* build);

 private:
  struct Built {
    std::vector<int64_t> key;
    Plan plan;
    std::shared_ptr<Kernel> kernel;
  };

  void compute(const jaxbind_array* arrays, const jaxbind_array* extras);
  const Built& built_for(const std::vector<int64_t>& key);

  const std::string subject_;  // starts each message
  const CallbackRoute route_;
  const SharedRef build_;
  std::atomic<const Built*> latest_{nullptr};
  std::mutex mutex_;
  std::map<std::vector<int64_t>, std::unique_ptr<Built>> built_;
};

}  // namespace jaxbind
