// Loads and stores of one value of any real type. Halves round to nearest, ties to even.
#ifndef HOPKIT_KERNELS_COMMON_REALS_H
#define HOPKIT_KERNELS_COMMON_REALS_H

#include <string.h>

#include "kernels/common/arrays.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

HK_SHARED float hk_float_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

HK_SHARED uint32_t hk_bits_of_float(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

HK_SHARED double hk_double_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

HK_SHARED uint64_t hk_bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

HK_SHARED float hk_widen_half(hk_real type, uint16_t half) {
  if (type == HK_BF16) return hk_float_of_bits((uint32_t)half << 16);
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(half));
#else
  const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
  const uint32_t shifted = (uint32_t)(half & 0x7fff) << 13;
  if (shifted >= 0x7c00U << 13) return hk_float_of_bits(sign | 0x7f800000 | shifted);
  // Scaling rebiases the exponent, and normalises a subnormal.
  return hk_float_of_bits(sign | shifted) * 0x1p112F;
#endif
}

HK_SHARED uint16_t hk_narrow_half(hk_real type, float value) {
#ifdef __CUDA_ARCH__
  return type == HK_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                         : __half_as_ushort(__float2half_rn(value));
#else
  const uint32_t bits = hk_bits_of_float(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return 0x7fff;  // a NaN in both formats
  if (type == HK_BF16) return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  const uint32_t sign = bits >> 16 & 0x8000;
  if (magnitude >= 0x477ff000) return (uint16_t)(sign | 0x7c00);
  if (magnitude < 0x38800000) {
    // Beside 0.5, a float's last place is the subnormal half's, so the addition does the rounding.
    return (uint16_t)(sign | (hk_bits_of_float(hk_float_of_bits(magnitude) + 0.5F) - 0x3f000000));
  }
  return (uint16_t)(sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13);
#endif
}

// For any type but f64.
HK_SHARED float hk_load_float(hk_real type, const char *row, int64_t column) {
  if (type == HK_F32) return ((const float *)row)[column];
  return hk_widen_half(type, ((const uint16_t *)row)[column]);
}

// For any type but f64.
HK_SHARED void hk_store_float(hk_real type, char *row, int64_t column, float value) {
  if (type == HK_F32) {
    ((float *)row)[column] = value;
  } else {
    ((uint16_t *)row)[column] = hk_narrow_half(type, value);
  }
}

HK_SHARED double hk_load_real(hk_real type, const char *row, int64_t column) {
  return type == HK_F64 ? ((const double *)row)[column] : hk_load_float(type, row, column);
}

#endif
