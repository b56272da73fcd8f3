// How ops turn a key into draws. Released samples depend on every constant and step here.
#ifndef HOPKIT_KERNELS_COMMON_DRAWS_H
#define HOPKIT_KERNELS_COMMON_DRAWS_H

#include "kernels/common/key.h"
#include "kernels/common/philox.h"

typedef enum hk_purpose {
  HK_DRAW_LABOR = 1,
  HK_DRAW_NEIGHBORS = 2,
  HK_DRAW_WALKS = 3,
  HK_DRAW_MATCHING = 4,
  HK_DRAW_DROPOUT = 5,
} hk_purpose;

// The key of one stream of draws. Hashing keeps (key, layer + 1) apart from (key + 1, layer).
HK_SHARED uint64_t hk_stream(uint64_t key, hk_purpose purpose, uint64_t layer) {
  const hk_block counter = {{(uint32_t)layer, (uint32_t)(layer >> 32), (uint32_t)purpose, 0}};
  const hk_block drawn = hk_philox(key, counter);
  return drawn.words[0] | (uint64_t)drawn.words[1] << 32;
}

// Four words for one step of one object: a vertex, a row or a walk.
HK_SHARED hk_block hk_draw(uint64_t stream, uint64_t object, uint64_t step) {
  const hk_block counter = {
      {(uint32_t)object, (uint32_t)(object >> 32), (uint32_t)step, (uint32_t)(step >> 32)}};
  return hk_philox(stream, counter);
}

// Word i mod 4. Indexing would put the block in a GPU's local memory.
HK_SHARED uint32_t hk_word(hk_block block, uint32_t i) {
  const uint32_t low = i & 1 ? block.words[1] : block.words[0];
  const uint32_t high = i & 1 ? block.words[3] : block.words[2];
  return i & 2 ? high : low;
}

// Words 0 and 1 for an even i, else 2 and 3.
HK_SHARED uint64_t hk_long_word(hk_block block, uint32_t i) {
  return hk_word(block, 2 * i) | (uint64_t)hk_word(block, 2 * i + 1) << 32;
}

// A number below `count`: the high half of the product, whose bias is under count / 2^64.
HK_SHARED uint64_t hk_choose(uint64_t long_word, uint64_t count) {
#ifdef __CUDA_ARCH__
  return __umul64hi(long_word, count);
#else
  return (uint64_t)(__extension__(unsigned __int128) long_word * count >> 64);
#endif
}

#endif
