// Which of attention's weights are dropped. Both devices and both directions follow this rule.
#ifndef HOPKIT_KERNELS_ATTENTION_DROPOUT_H
#define HOPKIT_KERNELS_ATTENTION_DROPOUT_H

#include "kernels/common/draws.h"

typedef struct hk_dropout {
  hk_key key;
  uint64_t drop_below;  // the probability, times 2^32
  double scale;         // of a weight that is kept
  bool is_on;
} hk_dropout;

HK_SHARED uint64_t hk_dropout_stream(const hk_dropout *dropout) {
  return hk_stream(hk_load_key(&dropout->key), HK_DRAW_DROPOUT, 0);
}

// Bit i says whether the edge keeps head 4 * quad + i.
HK_SHARED uint32_t hk_kept_quad(uint64_t stream, uint64_t drop_below, int64_t edge, int32_t quad) {
  const hk_block drawn = hk_draw(stream, (uint64_t)edge, (uint64_t)quad);
  uint32_t kept = 0;
  for (int i = 0; i < 4; i++) kept |= (uint32_t)(drawn.words[i] >= drop_below) << i;
  return kept;
}

#endif
