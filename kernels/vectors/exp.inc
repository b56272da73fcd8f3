// The exponential of a vector, to be included once for each type after kernels/common/simd.h and
// <float.h>. It takes:
//   REAL         float or double
//   TYPED(name)  the name with that type's suffix
//   MASK, BITS   vectors of signed and unsigned integers of that size
//   LIMIT(name)  a constant of <float.h>
// It leaves VECTOR, LANES and ALL defined.

typedef REAL TYPED(vector) __attribute__((vector_size(HK_VECTOR_BYTES)));
#define VECTOR TYPED(vector)
#define LANES ((int)(HK_VECTOR_BYTES / sizeof(REAL)))
#define ALL(value) ((REAL)(value) - (VECTOR){0})

HK_ALWAYS_INLINE VECTOR TYPED(select)(MASK mask, VECTOR set, VECTOR clear) {
  return (VECTOR)(((MASK)set & mask) | ((MASK)clear & ~mask));
}

// exp(x) for x <= 0 or NaN, as 2^n exp(x - n log 2). What would be subnormal, and slow, is 0.
HK_ALWAYS_INLINE VECTOR TYPED(exp)(VECTOR x) {
  static const double series[] = {1.0,
                                  1.0,
                                  1.0 / 2,
                                  1.0 / 6,
                                  1.0 / 24,
                                  1.0 / 120,
                                  1.0 / 720,
                                  1.0 / 5040,
                                  1.0 / 40320,
                                  1.0 / 362880,
                                  1.0 / 3628800,
                                  1.0 / 39916800,
                                  1.0 / 479001600,
                                  1.0 / 6227020800};
  // Of log 2, so that n times the first is exact.
  const double head = sizeof(REAL) == 4 ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  const double tail = sizeof(REAL) == 4 ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  const MASK vanishes = (MASK)(x < ALL((LIMIT(MIN_EXP) - 1) * head));
  x = (VECTOR)((MASK)x & ~vanishes);
  // Adding this rounds to an integer, and leaves it, with an exponent's bias, in the last bits.
  const VECTOR rounder = ALL(1.5 / LIMIT(EPSILON) + (LIMIT(MAX_EXP) - 1));
  const VECTOR rounded = TYPED(hk_vfma)(x, ALL(1 / (head + tail)), rounder);
  const VECTOR n = rounded - rounder;
  const VECTOR rest = TYPED(hk_vfma)(n, ALL(-tail), TYPED(hk_vfma)(n, ALL(-head), x));
  enum { DEGREE = sizeof(REAL) == 4 ? 7 : 13 };  // where the series may stop
  VECTOR sum = ALL(series[DEGREE]);
#pragma GCC unroll 16
  for (int i = DEGREE - 1; i >= 0; i--) sum = TYPED(hk_vfma)(sum, rest, ALL(series[i]));
  return sum * (VECTOR)((MASK)((BITS)rounded << (LIMIT(MANT_DIG) - 1)) & ~vanishes);
}
