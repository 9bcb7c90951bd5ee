#include "core/rows/failed_row.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "core/rows/dtypes.h"

namespace jaxbind {
namespace {

constexpr int64_t kShownElements = 8;
constexpr size_t kShownOperands = 8;

std::string listed(const std::vector<int64_t>& numbers) {
  std::string text;
  for (int64_t number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return numbers.size() == 1 ? text : "(" + text + ")";
}

template <typename T>
std::string integer_at(const char* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return std::to_string(value);
}

std::string element_at(int32_t dtype, const char* data) {
  switch (dtype) {
    case JAXBIND_BOOL: return *data ? "True" : "False";
    case JAXBIND_I8: return integer_at<int8_t>(data);
    case JAXBIND_I16: return integer_at<int16_t>(data);
    case JAXBIND_I32: return integer_at<int32_t>(data);
    case JAXBIND_I64: return integer_at<int64_t>(data);
    case JAXBIND_U8: return integer_at<uint8_t>(data);
    case JAXBIND_U16: return integer_at<uint16_t>(data);
    case JAXBIND_U32: return integer_at<uint32_t>(data);
    case JAXBIND_U64: return integer_at<uint64_t>(data);
  }
  const size_t count = real_components(dtype);
  const int digits = item_size(dtype) / count == 8 ? 15 : 7;
  double parts[2] = {0, 0};
  accumulate(dtype, data, parts, count);
  char text[80];
  const int length = std::snprintf(text, 40, "%.*g", digits, parts[0]);
  if (count == 2) std::snprintf(text + length, 40, "%+.*gj", digits, parts[1]);
  return text;
}

std::string shown(const jaxbind_array& array) {
  const int64_t size = jaxbind_size(&array);
  std::string text;
  for (int64_t i = 0; i < std::min(size, kShownElements); ++i) {
    const char* element = static_cast<const char*>(array.data) + i * item_size(array.dtype);
    text += (i ? ", " : "") + element_at(array.dtype, element);
  }
  if (array.ndim == 0) return text;
  text = "[" + text + (size > kShownElements ? ", ...]" : "]");
  if (array.ndim == 1 && size <= kShownElements) return text;
  return text + " of shape " + listed({array.shape, array.shape + array.ndim});
}

uint64_t nan_bits(int32_t dtype) {
  switch (dtype) {
    case JAXBIND_F64: case JAXBIND_C128: return 0x7FF8000000000000;
    case JAXBIND_F32: case JAXBIND_C64: return 0x7FC00000;
    case JAXBIND_F16: return 0x7E00;
    case JAXBIND_BF16: return 0x7FC0;
    case JAXBIND_F8E8M0FNU: return 0xFF;
    case JAXBIND_F8E4M3B11FNUZ: case JAXBIND_F8E4M3FNUZ: case JAXBIND_F8E5M2FNUZ: return 0x80;
    default: return real_components(dtype) ? 0x7F : 0;
  }
}

// The end of an error message: which row it is, and the first elements of its operands.
std::string describe_row(Rows& rows, const std::vector<std::string>& names) {
  const Plan& plan = rows.plan;
  if (rows.in_runs) return plan.outer_row_line;  // any element of the run may be the cause
  std::string text = plan.outer_row_line + row_line(rows.index(), plan.batch_shape);
  if (rows.placement.device >= 0 || plan.n_args == 0) return text;
  text += (text.empty() ? "\n" : " ") + std::string("It was called on: ");
  for (size_t i = 0; i < std::min(plan.n_args, kShownOperands); ++i)
    text += (i ? "; " : "") + (i < names.size() ? names[i] + " = " : "") + shown(rows.arrays()[i]);
  return text + (plan.n_args > kShownOperands ? "; ..." : "");
}

// NaN in every float of the row's outputs, and 0 in the other types.
void fill_with_nan(Rows& rows) {
  for (size_t i = rows.plan.n_args; i < rows.n_arrays; ++i) {
    const jaxbind_array& array = rows.arrays()[i];
    const size_t step = item_size(array.dtype) / std::max<size_t>(1, real_components(array.dtype));
    const uint64_t bits = nan_bits(array.dtype);  // every platform of JAX's is little-endian
    for (size_t at = 0; at < rows.bytes(i); at += step)
      std::memcpy(static_cast<char*>(array.data) + at, &bits, step);
  }
}

}  // namespace

std::string row_line(int64_t row, const std::vector<int64_t>& batch_shape) {
  if (batch_shape.empty()) return "";
  std::vector<int64_t> index(batch_shape.size());
  for (size_t loop = index.size(); loop-- > 0; row /= batch_shape[loop])
    index[loop] = row % batch_shape[loop];
  return "\nThis was row " + listed(index) + " of " + listed(batch_shape) + ".";
}

void handle_failure(const Kernel& kernel, Rows& rows) {
  const std::vector<std::string>& names = kernel.traits.operand_names;
  try {
    throw;
  } catch (const RowFailure& failure) {
    if (kernel.traits.on_failure && rows.width() > 1) {  // only the rows that fail get NaN
      rows.takes_single_rows = true;
      return;
    }
    const std::string message = failure.what() + describe_row(rows, names);
    if (!kernel.traits.on_failure) throw std::runtime_error(message);
    fill_with_nan(rows);
    kernel.traits.on_failure(rows.index(), kernel.traits.label + " " + message);
    if (rows.counters) ++rows.counters->failures;
    rows.advance(rows.width());
  } catch (const WholeMessage& failure) {
    throw WholeMessage(failure.what() + rows.plan.outer_row_line);
  } catch (const std::exception& failure) {
    const std::string where = rows.done() ? rows.plan.outer_row_line : describe_row(rows, names);
    throw std::runtime_error(failure.what() + where);
  }
}

}  // namespace jaxbind
