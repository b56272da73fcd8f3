// Vectors as wide as the instruction set that the including file is compiled for: AVX-512, AVX2
// with FMA, or else 16 bytes of whatever the target has. Arithmetic uses the compiler's vector
// operators; intrinsics appear only where those have no way to say it.
#ifndef HOPKIT_KERNELS_COMMON_SIMD_H
#define HOPKIT_KERNELS_COMMON_SIMD_H

#include <math.h>

#include "kernels/common/reals.h"

#if defined(HK_ISA_AVX512_FILE)
#define HK_VECTOR_BYTES 64
#define HK_FOR_ISA(name) name##_avx512
#elif defined(HK_ISA_AVX2_FILE)
#define HK_VECTOR_BYTES 32
#define HK_FOR_ISA(name) name##_avx2
#else
#define HK_VECTOR_BYTES 16
#define HK_FOR_ISA(name) name##_portable
#endif

#if HK_VECTOR_BYTES > 16
#include <immintrin.h>
#endif

// Runs the statements for v = 0 to count - 1, at most 8, with v a constant. Only then does GCC keep
// an array of vectors in registers: it unrolls a loop too late for that, even with a pragma.
// clang-format off
#define HK_UNROLLED(v, count, ...)                                    \
  HK_STEP(v, 0, count, __VA_ARGS__) HK_STEP(v, 1, count, __VA_ARGS__) \
  HK_STEP(v, 2, count, __VA_ARGS__) HK_STEP(v, 3, count, __VA_ARGS__) \
  HK_STEP(v, 4, count, __VA_ARGS__) HK_STEP(v, 5, count, __VA_ARGS__) \
  HK_STEP(v, 6, count, __VA_ARGS__) HK_STEP(v, 7, count, __VA_ARGS__)
// clang-format on
#define HK_STEP(v, index, count, ...) \
  if ((index) < (count)) {            \
    enum { v = (index) };             \
    __VA_ARGS__;                      \
  }

enum { HK_WORDS = HK_VECTOR_BYTES / 4 };

typedef float hk_vf32 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef double hk_vf64 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef int32_t hk_vi32 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef uint32_t hk_vu32 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef int64_t hk_vi64 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef uint64_t hk_vu64 __attribute__((vector_size(HK_VECTOR_BYTES)));
typedef uint16_t hk_vhalf __attribute__((vector_size(HK_VECTOR_BYTES / 2)));

#if HK_VECTOR_BYTES == 32
HK_ALWAYS_INLINE __m256i hk_first_words(int count) {
  return (__m256i)((hk_vi32){0, 1, 2, 3, 4, 5, 6, 7} < count);
}
#endif

// Loads `count` 32-bit words, 1 to HK_WORDS, and touches nothing after them. The rest are zero.
HK_ALWAYS_INLINE hk_vi32 hk_load_words(const void *from, int count) {
  hk_vi32 words = {0};
  if (__builtin_constant_p(count) && count == HK_WORDS) {
    memcpy(&words, from, sizeof words);
    return words;
  }
#if HK_VECTOR_BYTES == 64
  return (hk_vi32)_mm512_maskz_loadu_epi32((__mmask16)((1U << count) - 1), from);
#elif HK_VECTOR_BYTES == 32
  return (hk_vi32)_mm256_maskload_epi32(from, hk_first_words(count));
#else
  int32_t parts[HK_WORDS] = {0};
  for (int i = 0; i < HK_WORDS; i++) {
    if (i < count) memcpy(&parts[i], (const int32_t *)from + i, sizeof parts[i]);
  }
  return (hk_vi32){parts[0], parts[1], parts[2], parts[3]};
#endif
}

HK_ALWAYS_INLINE void hk_store_words(void *to, hk_vi32 words, int count) {
  if (count == HK_WORDS) {
    memcpy(to, &words, sizeof words);
    return;
  }
#if HK_VECTOR_BYTES == 64
  _mm512_mask_storeu_epi32(to, (__mmask16)((1U << count) - 1), (__m512i)words);
#else
  // AVX2 has masked stores, but AMD's take some forty cycles. Constant indices keep the vector in
  // its register.
  HK_UNROLLED(i, HK_WORDS - 1, {
    const int32_t word = words[i % HK_WORDS];
    if (i >= count) return;
    memcpy((int32_t *)to + i, &word, sizeof word);
  })
#endif
}

// The same for halves, one to each lane of a vector of floats.
HK_ALWAYS_INLINE hk_vhalf hk_load_half_bits(const void *from, int count) {
  hk_vhalf bits = {0};
  if (count == HK_WORDS) {
    memcpy(&bits, from, sizeof bits);
    return bits;
  }
#if HK_VECTOR_BYTES == 64
  return (hk_vhalf)_mm256_maskz_loadu_epi16((__mmask16)((1U << count) - 1), from);
#elif HK_VECTOR_BYTES == 32
  // Masks go by words, so an odd last half is blended in.
  const __m128i pairs = _mm_maskload_epi32(from, _mm256_castsi256_si128(hk_first_words(count / 2)));
  const hk_vhalf is_last = (hk_vhalf)((hk_vhalf){1, 2, 3, 4, 5, 6, 7, 8} == (uint16_t)count);
  return (hk_vhalf)pairs | (is_last & ((const uint16_t *)from)[count - 1]);
#else
  for (int i = 0; i < count; i++) bits[i] = ((const uint16_t *)from)[i];
  return bits;
#endif
}

HK_ALWAYS_INLINE hk_vf32 hk_widen_halves(hk_real type, hk_vhalf bits) {
#if HK_VECTOR_BYTES == 64
  if (type == HK_F16) return _mm512_cvtph_ps((__m256i)bits);
  return (hk_vf32)((hk_vu32)_mm512_cvtepu16_epi32((__m256i)bits) << 16);
#elif HK_VECTOR_BYTES == 32
  if (type == HK_F16) return _mm256_cvtph_ps((__m128i)bits);
  return (hk_vf32)((hk_vu32)_mm256_cvtepu16_epi32((__m128i)bits) << 16);
#else
  const hk_vu32 words = __builtin_convertvector(bits, hk_vu32);
  if (type == HK_BF16) return (hk_vf32)(words << 16);
  // As hk_widen_half does it.
  const hk_vu32 shifted = (words & 0x7fff) << 13;
  const hk_vu32 special = (hk_vu32)((hk_vi32)shifted >= 0x7c00 << 13) & 0x7f800000;
  return (hk_vf32)((hk_vu32)((hk_vf32)shifted * 0x1p112F) | special | (words & 0x8000) << 16);
#endif
}

HK_ALWAYS_INLINE hk_vhalf hk_narrow_halves(hk_real type, hk_vf32 values) {
  if (type == HK_BF16) {  // as hk_narrow_half does it
    const hk_vu32 bits = (hk_vu32)values;
    const hk_vu32 is_nan = (hk_vu32)((bits & 0x7fffffff) > 0x7f800000);
    const hk_vu32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return __builtin_convertvector((rounded & ~is_nan) | (is_nan & 0x7fff), hk_vhalf);
  }
#if HK_VECTOR_BYTES == 64
  return (hk_vhalf)_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#elif HK_VECTOR_BYTES == 32
  return (hk_vhalf)_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
#else
  hk_vhalf bits = {0};
  for (int i = 0; i < HK_WORDS; i++) bits[i] = hk_narrow_half(HK_F16, values[i]);
  return bits;
#endif
}

// `count` values of any type but f64.
HK_ALWAYS_INLINE hk_vf32 hk_vload_f32(hk_real type, const void *from, int count) {
  if (type == HK_F32) return (hk_vf32)hk_load_words(from, count);
  return hk_widen_halves(type, hk_load_half_bits(from, count));
}

HK_ALWAYS_INLINE void hk_vstore_f32(hk_real type, void *to, hk_vf32 values, int count) {
  if (type == HK_F32) {
    hk_store_words(to, (hk_vi32)values, count);
    return;
  }
  const hk_vhalf bits = hk_narrow_halves(type, values);
  if (count == HK_WORDS) {
    memcpy(to, &bits, sizeof bits);
  } else {
    memcpy(to, &bits, count * sizeof(uint16_t));
  }
}

HK_ALWAYS_INLINE hk_vf64 hk_vload_f64(hk_real type, const void *from, int count) {
  (void)type;
  return (hk_vf64)hk_load_words(from, 2 * count);
}

HK_ALWAYS_INLINE void hk_vstore_f64(hk_real type, void *to, hk_vf64 values, int count) {
  (void)type;
  hk_store_words(to, (hk_vi32)values, 2 * count);
}

// a * b + c, fused except on the portable path.
#if HK_VECTOR_BYTES == 64
#define hk_vfma_f32 _mm512_fmadd_ps
#define hk_vfma_f64 _mm512_fmadd_pd
#elif HK_VECTOR_BYTES == 32
#define hk_vfma_f32 _mm256_fmadd_ps
#define hk_vfma_f64 _mm256_fmadd_pd
#else
#define hk_vfma_f32(a, b, c) ((a) * (b) + (c))
#define hk_vfma_f64 hk_vfma_f32
#endif

// In each lane where `value` is greater than `best`, or is the first NaN, takes it and its label.
HK_ALWAYS_INLINE void hk_vkeep_f32(hk_vf32 *best, hk_vi32 *labels, hk_vf32 value, hk_vi32 label) {
#if HK_VECTOR_BYTES == 64
  const __mmask16 open = _mm512_cmp_ps_mask(*best, *best, _CMP_ORD_Q);
  const __mmask16 wins = _mm512_mask_cmp_ps_mask(open, value, *best, _CMP_NLE_UQ);
  *best = _mm512_mask_mov_ps(*best, wins, value);
  *labels = (hk_vi32)_mm512_mask_mov_epi32((__m512i)*labels, wins, (__m512i)label);
#elif HK_VECTOR_BYTES == 32
  const __m256 wins = _mm256_and_ps(_mm256_cmp_ps(*best, *best, _CMP_ORD_Q),
                                    _mm256_cmp_ps(value, *best, _CMP_NLE_UQ));
  *best = _mm256_blendv_ps(*best, value, wins);
  *labels = (hk_vi32)_mm256_blendv_ps((__m256)*labels, (__m256)label, wins);
#else
  const hk_vi32 wins = ~(value <= *best) & (*best >= -INFINITY);
  *best = (hk_vf32)(((hk_vi32)value & wins) | ((hk_vi32)*best & ~wins));
  *labels = (label & wins) | (*labels & ~wins);
#endif
}

HK_ALWAYS_INLINE void hk_vkeep_f64(hk_vf64 *best, hk_vi64 *labels, hk_vf64 value, hk_vi64 label) {
  const hk_vi64 wins = (hk_vi64)(~(value <= *best) & (*best >= -INFINITY));
  *best = (hk_vf64)(((hk_vi64)value & wins) | ((hk_vi64)*best & ~wins));
  *labels = (label & wins) | (*labels & ~wins);
}

#endif
