// What both matchings are made of. Each vertex holds one word, the best offer that it has had, and
// chance comes from keyed permutations of 32-bit numbers. Released matchings depend on every
// constant here.
#ifndef HOPKIT_KERNELS_MATCH_OFFERS_H
#define HOPKIT_KERNELS_MATCH_OFFERS_H

#include "kernels/common/draws.h"
#include "kernels/match/match.h"

// The label of a vertex that has no partner yet.
enum { HK_SINGLE = -1 };

typedef struct hk_shuffle {
  uint32_t mask, offset;
} hk_shuffle;

HK_SHARED hk_shuffle hk_draw_shuffle(const hk_key *key, uint64_t number) {
  const hk_block drawn = hk_draw(hk_stream(hk_load_key(key), HK_DRAW_MATCHING, 0), number, 0);
  const hk_shuffle shuffle = {drawn.words[0], drawn.words[1]};
  return shuffle;
}

// Distinct numbers stay distinct, so an order by this never has ties. The factors are
// MurmurHash3's.
HK_SHARED uint32_t hk_shuffled(hk_shuffle shuffle, uint32_t number) {
  const uint32_t spread = (number ^ shuffle.mask) * 0x85ebca6bU;
  return ((spread ^ spread >> 16) + shuffle.offset) * 0xc2b2ae35U;
}

HK_SHARED uint32_t hk_unshuffled(hk_shuffle shuffle, uint32_t shuffled) {
  const uint32_t folded = shuffled * 0x7ed1b41dU - shuffle.offset;
  return (folded ^ folded >> 16) * 0xa5cb9243U ^ shuffle.mask;
}

// Reads a word that others may be raising. On CUDA it orders only loads that depend on the result.
HK_SHARED uint64_t hk_load_word(const uint64_t *word) {
#ifdef __CUDA_ARCH__
  return __ldcg(word);
#else
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

// Stores `value` if the word is less. Returns what the word was.
HK_SHARED uint64_t hk_raise_word(uint64_t *word, uint64_t value) {
#ifdef __CUDA_ARCH__
  return atomicMax((unsigned long long *)word, value);
#else
  uint64_t seen = hk_load_word(word);
  while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
  return seen;
#endif
}

HK_SHARED void hk_pair_up(const hk_match_job *job, uint32_t u, uint32_t v) {
  hk_set_id(&job->labels, u, hk_min(u, v));
  hk_set_id(&job->labels, v, hk_min(u, v));
}

// Gives a vertex that is still single its label. True if its cluster is named after it.
HK_SHARED bool hk_settle_label(const hk_match_job *job, int64_t v) {
  const int64_t label = hk_id(&job->labels, v);
  hk_set_id(&job->labels, v, label == HK_SINGLE ? v : label);
  return (label == HK_SINGLE) | (label == v);
}

#endif
