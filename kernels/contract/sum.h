// Sums of floats that do not depend on the order or grouping of their terms, and so are the same on
// every device, and the same for (a, b) as for (b, a) in a symmetric graph.
//
// After Demmel and Nguyen, "Parallel Reproducible Summation" (2015), but in integers. The exponents
// are cut at fixed places into bins of 64 bits, and a term into its digits in two adjacent bins. A
// sum keeps the highest bin that any term reached and the one below, and never carries between
// them. So a term loses only what lies under 2^-62 of the largest, wherever it comes in the order.
#ifndef HOPKIT_KERNELS_CONTRACT_SUM_H
#define HOPKIT_KERNELS_CONTRACT_SUM_H

#include <float.h>
#include <math.h>

#include "kernels/common/reals.h"

__extension__ typedef __int128 hk_int128;
__extension__ typedef unsigned __int128 hk_uint128;

enum {
  // Added to a double's biased exponent, this puts 1 in the middle of a bin, and leaves bin 0 free.
  HK_BIN_OFFSET = 97,
  // Out of every finite term's reach. `high` counts the terms that are +inf or NaN, and `low` those
  // that are -inf or NaN.
  HK_INFINITE_BIN = 40,
};

// All zero if it has no terms, and only then is `bin` 0.
typedef struct hk_sum {
  hk_int128 high, low;
  int bin;
} hk_sum;

// Of a word that is not 0.
HK_SHARED int hk_bit_length(uint64_t word) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(word);
#else
  return 64 - __builtin_clzll(word);
#endif
}

HK_SHARED hk_sum hk_sum_of(double term) {
  const uint64_t bits = hk_bits_of_double(term);
  const int exponent = (int)(bits >> 52 & 0x7ff);
  if (exponent == 0x7ff) {
    const hk_sum infinite = {!(term < 0), !(term > 0), HK_INFINITE_BIN};
    return infinite;
  }
  // The leading 1 is at bit 62, and the digits are those of significand << shift.
  const int64_t magnitude = (int64_t)(bits << 12 >> 2 | (uint64_t)(exponent > 0) << 62);
  const int64_t significand = bits >> 63 ? -magnitude : magnitude;
  const unsigned place = exponent + (exponent == 0) + HK_BIN_OFFSET;
  const unsigned shift = place % 64;
  const hk_sum sum = {significand >> 1 >> (63 - shift), (uint64_t)significand << shift,
                      (int)(place / 64)};
  return sum;
}

HK_SHARED void hk_add_sum(hk_sum *sum, hk_sum other) {
  if (other.bin == sum->bin) {
    sum->high += other.high;
    sum->low += other.low;
  } else if (other.bin == sum->bin - 1) {
    sum->low += other.high;
  } else if (other.bin > sum->bin) {
    if (other.bin == sum->bin + 1) other.low += sum->high;
    *sum = other;
  }
}

HK_SHARED double hk_power_of_two(int exponent) {
  return hk_double_of_bits((uint64_t)(exponent + 1023) << 52);
}

// The sum as a double for hk_store_sum. For f64 that is the nearest. For a narrower type it is
// rounded to odd, which keeps the next rounding from being a second one.
HK_SHARED double hk_sum_value(hk_real type, hk_sum sum) {
  if (sum.bin == HK_INFINITE_BIN) {
    const uint64_t top = sum.high && sum.low ? 0x7ff8 : sum.high ? 0x7ff0 : 0xfff0;
    return hk_double_of_bits(top << 48);
  }
  const bool negative = sum.high + (sum.low >> 64) < 0;
  const hk_int128 low = negative ? -sum.low : sum.low;
  const hk_uint128 high = (hk_uint128)((negative ? -sum.high : sum.high) + (low >> 64));
  // The magnitude has three words. Take the two that lead it, and then its leading 64 bits.
  const int skipped = high >> 64 ? 0 : high ? 1 : 2;
  hk_uint128 words = skipped == 0 ? high | ((uint64_t)low != 0)
                                  : (high << 64 | (uint64_t)low) << 64 * (skipped - 1);
  if (words == 0) return 0;
  const int zeros = 64 - hk_bit_length((uint64_t)(words >> 64));
  words <<= zeros;
  uint64_t leading = (uint64_t)(words >> 64) | ((uint64_t)words != 0);
  if (type != HK_F64) leading = (leading | ((leading & 0x7ff) + 0x7ff)) & ~UINT64_C(0x7ff);
  const int exponent = 64 * (sum.bin + 1 - skipped) - zeros - HK_BIN_OFFSET - 1021;
  // In two steps, since the whole power may be out of range where the result is not.
  const double value =
      (double)leading * hk_power_of_two(exponent / 2) * hk_power_of_two(exponent - exponent / 2);
  return negative ? -value : value;
}

// A sum's value as a float that stores as it would: the nearest for f32, and odd for a half.
HK_SHARED float hk_sum_as_float(hk_real type, double value) {
  if (value != value) return hk_float_of_bits(0x7fc00000);  // devices convert NaNs differently
  const float nearest = (float)value;
  if (type == HK_F32 || nearest == value) return nearest;
  const bool grew = value > 0 ? nearest > value : nearest < value;
  return hk_float_of_bits((hk_bits_of_float(nearest) - grew) | 1);
}

HK_SHARED void hk_store_sum(const hk_matrix *vector, int64_t i, double value) {
  if (vector->type == HK_F64) {
    ((double *)vector->data)[i] = value;
  } else {
    hk_store_float(vector->type, vector->data, i, hk_sum_as_float(vector->type, value));
  }
}

// Whether a sum of this term alone has its bits, as it has unless the term may be -0 or a NaN.
HK_SHARED bool hk_is_own_sum(double term) { return fabs(term) > 0; }

// A plain sum of floats in a double. It is far cheaper than an hk_sum, and has the same value
// whenever it is exact, as it is for a few terms of similar size. It starts all zero.
typedef struct hk_quick_sum {
  double value;
  uint32_t largest;   // the bits of the largest magnitude
  uint32_t smallest;  // those of the smallest that is not 0, negated
} hk_quick_sum;

HK_SHARED void hk_add_quickly(hk_quick_sum *sum, float term) {
  const uint32_t magnitude = hk_bits_of_float(term) & 0x7fffffff;
  sum->value += term;
  sum->largest = magnitude > sum->largest ? magnitude : sum->largest;
  sum->smallest = -magnitude > sum->smallest ? -magnitude : sum->smallest;
}

HK_SHARED bool hk_is_exact(const hk_quick_sum *sum, int64_t num_terms) {
  const int spread = (int)(sum->largest >> 23) - (int)(-sum->smallest >> 23);
  return FLT_MANT_DIG + spread + hk_bit_length((uint64_t)num_terms) <= DBL_MANT_DIG;
}

#endif
