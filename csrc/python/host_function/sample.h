// A few words of an array's memory, kept in order to notice later that the array has changed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace jaxbind {

// It covers all of an array of up to 128 bytes. Of a larger one it covers the first word, the last
// word and some between them, so it sees a routine that overwrites its input, but can miss a write
// to a few elements.
class Sample {
 public:
  explicit Sample(size_t bytes) : bytes_(bytes) {
    if (bytes < kWordBytes) return;
    // A row of a small array can take as little as 400 ns, so it gets fewer words.
    const size_t n_words = (bytes + kWordBytes - 1) / kWordBytes;
    count_ = std::min(n_words, bytes <= kSmallBytes ? kMostWords / 2 : kMostWords);
    // One word comes from each of `count_` equal parts. Its place in the part is irregular, because
    // evenly spaced words could all lie in one column of a matrix, or on its diagonal.
    for (size_t k = 0; k < count_; ++k) {
      const size_t begin = n_words * k / count_, end = n_words * (k + 1) / count_;
      const uint64_t irregular = k * k * uint64_t{0x9E3779B97F4A7C15} >> 24;
      offsets_[k] = (begin + irregular % (end - begin)) * kWordBytes;
    }
    offsets_[count_ - 1] = bytes - kWordBytes;
  }

  void take(const void* data) {
    const size_t count = count_;
    if (count == 0) words_[0] = short_word(data);
    for (size_t k = 0; k < count; ++k) words_[k] = word(data, k);
  }

  bool matches(const void* data) const {
    uint64_t difference = count_ == 0 ? words_[0] ^ short_word(data) : 0;
    for (size_t k = 0; k < count_; ++k) difference |= words_[k] ^ word(data, k);
    return difference == 0;
  }

 private:
  static constexpr size_t kMostWords = 32, kWordBytes = sizeof(uint64_t), kSmallBytes = 16 << 10;

  uint64_t word(const void* data, size_t k) const {
    uint64_t value;
    std::memcpy(&value, static_cast<const char*>(data) + offsets_[k], kWordBytes);
    return value;
  }

  // All of an array that is shorter than a word.
  uint64_t short_word(const void* data) const {
    uint64_t value = 0;
    for (size_t i = 0; i < bytes_; ++i) value = value << 8 | static_cast<const uint8_t*>(data)[i];
    return value;
  }

  size_t bytes_, count_ = 0;
  std::array<uint64_t, kMostWords> words_{};
  std::array<size_t, kMostWords> offsets_{};
};

}  // namespace jaxbind
