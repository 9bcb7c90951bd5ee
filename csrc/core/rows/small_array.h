// A fixed-size array that stays on the stack when it is short, so that a call allocates nothing.
#pragma once

#include <cstddef>
#include <memory>

namespace jaxbind {

template <typename T, size_t kInline = 12>
class SmallArray {
 public:
  explicit SmallArray(size_t size)
      : heap_(size > kInline ? new T[size] : nullptr), data_(heap_ ? heap_.get() : inline_) {}
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;

  T* data() { return data_; }
  T& operator[](size_t i) { return data_[i]; }
  const T& operator[](size_t i) const { return data_[i]; }

 private:
  T inline_[kInline];
  std::unique_ptr<T[]> heap_;
  T* data_;
};

}  // namespace jaxbind
