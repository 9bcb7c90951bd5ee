#include "python/host_function/large_arguments.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <iterator>

namespace jaxbind {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// A run is quick if it takes less than this share of a copy's time. It cannot then have gone
// through the array. A function that is slower spends at most 4 times its own time on the copy.
constexpr double kQuickShare = 0.25;
// A busy machine can make one copy look slow, and real work look quick beside it.
constexpr double kLeastBytesPerSecond = 2e9;
// Each run adds 1 to the credit, less its time in units of the longest quick run. The upper limit
// lets a look-up keep its view when its thread is interrupted. The lower limit lets it have a view
// after four quick runs, however long its first run spent on imports.
constexpr double kLeastCredit = -3, kMostCredit = 32;

// Failures that differ only in their numbers, such as an index, have the same hash.
size_t hash_of_letters(const std::string& failure) {
  std::string letters;
  std::copy_if(failure.begin(), failure.end(), std::back_inserter(letters),
               [](unsigned char c) { return std::isalpha(c); });
  return std::hash<std::string>()(letters);
}

}  // namespace

LargeArguments::Argument::Argument(size_t position, size_t bytes)
    : index(position), pass_seconds(static_cast<double>(bytes) / kLeastBytesPerSecond) {}

bool LargeArguments::Argument::gets_view() const {
  return credit.load(kRelaxed) > 0 && !is_always_copied.load(kRelaxed);
}

bool LargeArguments::Argument::is_quick(Seconds running) const {
  return running.count() < kQuickShare * pass_seconds.load(kRelaxed);
}

void LargeArguments::Argument::record_pass(Seconds taken) {
  if (taken.count() > 0 && taken.count() < pass_seconds) pass_seconds = taken.count();
}

void LargeArguments::Argument::record_run(Seconds running) {
  const double cost = running.count() / (kQuickShare * pass_seconds.load(kRelaxed));
  credit.store(std::clamp(credit.load(kRelaxed) + 1 - cost, kLeastCredit, kMostCredit), kRelaxed);
}

LargeArguments::LargeArguments(const Plan& plan, size_t small_bytes) {
  for (size_t i = 0; i < plan.n_args; ++i)
    if (plan.arrays[i].row_bytes > small_bytes) arguments_.emplace_back(i, plan.arrays[i].row_bytes);
}

void LargeArguments::choose_views(std::vector<bool>& is_view) const {
  for (const Argument& argument : arguments_) is_view[argument.index] = argument.gets_view();
}

bool LargeArguments::agrees_with(const Arrays& arrays) const {
  return std::all_of(arguments_.begin(), arguments_.end(), [&](const Argument& argument) {
    return arrays.is_view(argument.index) == argument.gets_view();
  });
}

bool LargeArguments::has_view_in(const Arrays& arrays) const {
  return std::any_of(arguments_.begin(), arguments_.end(),
                     [&](const Argument& argument) { return arrays.is_view(argument.index); });
}

bool LargeArguments::has_copy_in(const Arrays& arrays) const {
  return std::any_of(arguments_.begin(), arguments_.end(),
                     [&](const Argument& argument) { return !arrays.is_view(argument.index); });
}

void LargeArguments::record_success(const Arrays& arrays, Rows& rows, Seconds copying,
                                    Seconds running) {
  for (Argument& argument : arguments_) {
    const size_t i = argument.index;
    if (!arrays.is_view(i) && !argument.is_always_copied) {
      argument.record_pass(copying);
      if (arrays.is_kept(i) || arrays.sample_of_copy_differs(i, rows)) {
        argument.is_always_copied = true;
      } else if (argument.is_quick(running)) {
        // Only a run that may earn a view is worth a comparison of every byte. That is timed too,
        // since a copy into new memory is slowed by page faults.
        const Clock::time_point start = Clock::now();
        if (arrays.copy_differs(i, rows)) argument.is_always_copied = true;
        argument.record_pass(Clock::now() - start);
      }
    }
    argument.record_run(running);
  }
}

void LargeArguments::record_failure(const Arrays& arrays, Rows& rows) {
  for (Argument& argument : arguments_)
    if (!arrays.is_view(argument.index) && arrays.sample_of_copy_differs(argument.index, rows))
      argument.is_always_copied = true;
}

bool LargeArguments::may_be_refusal(const std::string& failure) const {
  return !failure.empty() && hash_of_letters(failure) != repeated_failure_;
}

void LargeArguments::record_rerun(const std::vector<bool>& was_view, const Arrays& copies,
                                  Rows& rows, const std::string& failure,
                                  const std::string& second_failure) {
  if (hash_of_letters(failure) == hash_of_letters(second_failure)) {
    repeated_failure_ = hash_of_letters(failure);
    return;
  }
  bool found_write = false;
  for (Argument& argument : arguments_)
    if (was_view[argument.index] && copies.copy_differs(argument.index, rows))
      argument.is_always_copied = found_write = true;
  if (found_write) return;
  // The function needs a writable array although it changed none, and we cannot tell which.
  for (Argument& argument : arguments_)
    if (was_view[argument.index]) argument.is_always_copied = true;
}

}  // namespace jaxbind
