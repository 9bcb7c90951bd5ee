#include "bundle/array_spec.h"

#include <algorithm>

#include "jaxbind/kernel.h"

namespace jaxbind::runtime {
namespace {

constexpr Dtype kDtypes[] = {
    {"bool", JAXBIND_BOOL, PJRT_Buffer_Type_PRED},
    {"int8", JAXBIND_I8, PJRT_Buffer_Type_S8},
    {"int16", JAXBIND_I16, PJRT_Buffer_Type_S16},
    {"int32", JAXBIND_I32, PJRT_Buffer_Type_S32},
    {"int64", JAXBIND_I64, PJRT_Buffer_Type_S64},
    {"uint8", JAXBIND_U8, PJRT_Buffer_Type_U8},
    {"uint16", JAXBIND_U16, PJRT_Buffer_Type_U16},
    {"uint32", JAXBIND_U32, PJRT_Buffer_Type_U32},
    {"uint64", JAXBIND_U64, PJRT_Buffer_Type_U64},
    {"float16", JAXBIND_F16, PJRT_Buffer_Type_F16},
    {"float32", JAXBIND_F32, PJRT_Buffer_Type_F32},
    {"float64", JAXBIND_F64, PJRT_Buffer_Type_F64},
    {"bfloat16", JAXBIND_BF16, PJRT_Buffer_Type_BF16},
    {"complex64", JAXBIND_C64, PJRT_Buffer_Type_C64},
    {"complex128", JAXBIND_C128, PJRT_Buffer_Type_C128},
    {"float8_e5m2", JAXBIND_F8E5M2, PJRT_Buffer_Type_F8E5M2},
    {"float8_e4m3fn", JAXBIND_F8E4M3FN, PJRT_Buffer_Type_F8E4M3FN},
    {"float8_e4m3b11fnuz", JAXBIND_F8E4M3B11FNUZ, PJRT_Buffer_Type_F8E4M3B11FNUZ},
    {"float8_e5m2fnuz", JAXBIND_F8E5M2FNUZ, PJRT_Buffer_Type_F8E5M2FNUZ},
    {"float8_e4m3fnuz", JAXBIND_F8E4M3FNUZ, PJRT_Buffer_Type_F8E4M3FNUZ},
    {"float8_e4m3", JAXBIND_F8E4M3, PJRT_Buffer_Type_F8E4M3},
    {"float8_e3m4", JAXBIND_F8E3M4, PJRT_Buffer_Type_F8E3M4},
    {"float8_e8m0fnu", JAXBIND_F8E8M0FNU, PJRT_Buffer_Type_F8E8M0FNU},
    {"string", JAXBIND_STRING, PJRT_Buffer_Type_INVALID},
};

constexpr size_t kMaxShownAxes = 64;

}  // namespace

const Dtype* find_dtype(std::string_view name) {
  for (const Dtype& dtype : kDtypes)
    if (name == dtype.name) return &dtype;
  return nullptr;
}

std::string type_text(const char* dtype, const int64_t* shape, size_t ndim) {
  std::string text = std::string(dtype) + "[";
  for (size_t i = 0; i < std::min(ndim, kMaxShownAxes); ++i)
    text += (i ? "," : "") + std::to_string(shape[i]);
  return text + (ndim > kMaxShownAxes ? ",...]" : "]");
}

}  // namespace jaxbind::runtime
