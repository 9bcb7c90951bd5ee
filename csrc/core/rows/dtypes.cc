#include "core/rows/dtypes.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>

#include "jaxbind/kernel.h"

namespace jaxbind {
namespace {

// Which bit patterns of a narrow float are not finite numbers.
enum class Specials { kIeee, kAllOnesIsNan, kNegativeZeroIsNan };

struct NarrowFloat {
  int exponent_bits, mantissa_bits, bias;
  Specials specials;

  double decode(unsigned bits) const {
    const unsigned sign_bit = 1u << (exponent_bits + mantissa_bits);
    const unsigned magnitude = bits & (sign_bit - 1);
    const int exponent = static_cast<int>(magnitude >> mantissa_bits);
    const unsigned mantissa = magnitude & ((1u << mantissa_bits) - 1);
    const double sign = bits & sign_bit ? -1 : 1;
    if (specials == Specials::kNegativeZeroIsNan && bits == sign_bit) return NAN;
    if (specials == Specials::kAllOnesIsNan && magnitude == sign_bit - 1) return NAN;
    if (specials == Specials::kIeee && exponent == (1 << exponent_bits) - 1)
      return mantissa ? NAN : sign * INFINITY;
    if (exponent == 0 && mantissa_bits > 0)
      return sign * std::ldexp(mantissa, 1 - bias - mantissa_bits);
    return sign * std::ldexp(mantissa + (1u << mantissa_bits), exponent - bias - mantissa_bits);
  }
};

// For a type that is no narrow float, the result has no exponent bits.
NarrowFloat narrow_float(int32_t dtype) {
  switch (dtype) {
    case JAXBIND_F16: return {5, 10, 15, Specials::kIeee};
    case JAXBIND_BF16: return {8, 7, 127, Specials::kIeee};
    case JAXBIND_F8E5M2: return {5, 2, 15, Specials::kIeee};
    case JAXBIND_F8E4M3: return {4, 3, 7, Specials::kIeee};
    case JAXBIND_F8E3M4: return {3, 4, 3, Specials::kIeee};
    case JAXBIND_F8E4M3FN: return {4, 3, 7, Specials::kAllOnesIsNan};
    case JAXBIND_F8E8M0FNU: return {8, 0, 127, Specials::kAllOnesIsNan};
    case JAXBIND_F8E4M3B11FNUZ: return {4, 3, 11, Specials::kNegativeZeroIsNan};
    case JAXBIND_F8E4M3FNUZ: return {4, 3, 8, Specials::kNegativeZeroIsNan};
    case JAXBIND_F8E5M2FNUZ: return {5, 2, 16, Specials::kNegativeZeroIsNan};
    default: return {0, 0, 0, Specials::kIeee};
  }
}

bool is_narrow_float(int32_t dtype) { return narrow_float(dtype).exponent_bits > 0; }
bool is_double(int32_t dtype) { return dtype == JAXBIND_F64 || dtype == JAXBIND_C128; }

template <typename T, typename Decode>
void add(const void* values, double* sums, size_t count, Decode decode) {
  for (size_t i = 0; i < count; ++i) sums[i] += decode(static_cast<const T*>(values)[i]);
}

}  // namespace

size_t item_size(int32_t dtype) {
  switch (dtype) {
    case JAXBIND_BOOL: case JAXBIND_I8: case JAXBIND_U8: return 1;
    case JAXBIND_I16: case JAXBIND_U16: case JAXBIND_F16: case JAXBIND_BF16: return 2;
    case JAXBIND_I32: case JAXBIND_U32: case JAXBIND_F32: return 4;
    case JAXBIND_I64: case JAXBIND_U64: case JAXBIND_F64: case JAXBIND_C64: return 8;
    case JAXBIND_C128: return 16;
    default:
      if (is_narrow_float(dtype)) return 1;
      throw std::invalid_argument("unsupported element type " + std::to_string(dtype));
  }
}

size_t real_components(int32_t dtype) {
  if (dtype == JAXBIND_C64 || dtype == JAXBIND_C128) return 2;
  return dtype == JAXBIND_F32 || dtype == JAXBIND_F64 || is_narrow_float(dtype);
}

int32_t sum_dtype(int32_t dtype) { return is_narrow_float(dtype) ? JAXBIND_F32 : dtype; }

void accumulate(int32_t dtype, const void* values, double* sums, size_t count) {
  const auto widen = [](double value) { return value; };
  if (is_double(dtype)) return add<double>(values, sums, count, widen);
  if (!is_narrow_float(dtype)) return add<float>(values, sums, count, widen);
  const auto decode = [format = narrow_float(dtype)](unsigned bits) { return format.decode(bits); };
  if (item_size(dtype) == 2) return add<uint16_t>(values, sums, count, decode);
  add<uint8_t>(values, sums, count, decode);
}

void store_sums(int32_t dtype, const double* sums, void* values, size_t count) {
  if (is_double(dtype)) {
    std::copy_n(sums, count, static_cast<double*>(values));
  } else {
    std::transform(sums, sums + count, static_cast<float*>(values),
                   [](double sum) { return static_cast<float>(sum); });
  }
}

}  // namespace jaxbind
