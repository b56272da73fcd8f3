// Variates other than uniform ones, from 32-bit words. Library logarithms and error functions
// differ between devices, so these use only + - * / and sqrt, which do not.
#ifndef HOPKIT_KERNELS_SAMPLE_VARIATES_H
#define HOPKIT_KERNELS_SAMPLE_VARIATES_H

#include <math.h>

#include "kernels/common/reals.h"

#define HK_LN2 0.6931471805599453

HK_SHARED double hk_polynomial(double x, const double *highest_first, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum = sum * x + highest_first[i];
  return sum;
}

// The middle of the word's interval: in (0, 1).
HK_SHARED double hk_uniform(uint32_t word) { return (word + 0.5) * 0x1p-32; }

// ln x for a normal x > 0, to 1e-10: twice the series of atanh, on the mantissa.
HK_SHARED double hk_log(double x) {
  const double series[] = {2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2};
  const uint64_t bits = hk_bits_of_double(x);
  // Rounds the exponent so that the mantissa is within a factor of about sqrt(2) from 1.
  const int exponent = (int)((bits + (UINT64_C(0x96) << 44)) >> 52) - 1023;
  const double mantissa = hk_double_of_bits(bits - ((uint64_t)exponent << 52));
  const double s = (mantissa - 1) / (mantissa + 1);
  return exponent * HK_LN2 + s * hk_polynomial(s * s, series, HK_COUNT_OF(series));
}

// e^-x for x in [0, 700], to 1e-9.
HK_SHARED double hk_exp_minus(double x) {
  const double series[] = {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, .5, 1, 1};
  const int halvings = (int)(x * (1 / HK_LN2) + 0.5);
  return hk_polynomial(halvings * HK_LN2 - x, series, HK_COUNT_OF(series)) *
         hk_double_of_bits((uint64_t)(1023 - halvings) << 52);
}

// sin(pi a / 2) for a in [0, 1], to 1e-9 and never above 1.
HK_SHARED double hk_quarter_sine(double a) {
  const double series[] = {-1. / 1307674368000, 1. / 6227020800, -1. / 39916800, 1. / 362880,
                           -1. / 5040,          1. / 120,        -1. / 6,        1};
  const double x = a * 1.5707963267948966;
  return x * hk_polynomial(x * x, series, HK_COUNT_OF(series));
}

HK_SHARED double hk_exponential(uint32_t word) { return -hk_log(hk_uniform(word)); }

// The standard normal quantile of the word, to 2e-7. With t = sqrt(-2 ln tail), the polynomial
// interpolates quantile / t at the Chebyshev points of 1 / t.
HK_SHARED double hk_normal(uint32_t word) {
  const double fit[] = {3.0556646342, -18.717173289, 51.705423203,   -85.288828515,
                        93.861441683, -73.129081689, 42.052115858,   -18.737102651,
                        7.1808919842, -3.1780959559, -0.07671368391, 1.0012776362};
  const double t = sqrt(2 * hk_exponential(word >> 31 ? ~word : word));
  const double z = t * hk_polynomial(1 / t, fit, HK_COUNT_OF(fit));
  return word >> 31 ? z : -z;
}

// The way back, for |z| < 9.1, with the tail to 1e-8 of itself. The polynomial interpolates
// tail * e^(z^2 / 2) at the Chebyshev points of 1 / (1 + |z| / 4).
HK_SHARED uint32_t hk_word_of_normal(double z) {
  const double fit[] = {0.040142089809, -0.23079025829,   0.4792091331,  -0.45044679283,
                        0.40665757653,  -0.078529869912,  0.14311874933, 0.089805418656,
                        0.10089382339,  -5.9869418621e-05};
  const double tail =
      hk_exp_minus(z * z / 2) * hk_polynomial(1 / (1 + fabs(z) / 4), fit, HK_COUNT_OF(fit));
  const uint32_t word = (uint32_t)(tail * 0x1p32);
  return z > 0 ? ~word : word;
}

#endif
