// Random words for many candidates at once.
#include "kernels/sample/select.h"

// A table of every vertex's word beats drawing anew while it stays in the L2 cache.
enum { ITEMS_PER_TABLE_ENTRY = 4, MOST_TABLE_ENTRIES = 1 << 18, TABLE_GRAIN = 16 * HK_CHUNK };

// Philox keeps each word in the low half of a 64-bit lane, where the multiplier wants it. The high
// halves hold junk. Several vectors go together, to hide the multiplier's latency.
typedef hk_vu64 lanes;
typedef uint32_t narrow_lanes __attribute__((vector_size(HK_VECTOR_BYTES / 2)));
enum {
  LANES = HK_VECTOR_BYTES / 8,
  VECTORS = HK_VECTOR_BYTES == 64 ? 4 : 2,
  GROUP = LANES * VECTORS
};

typedef struct blocks {
  lanes words[4];
} blocks;

HK_ALWAYS_INLINE lanes times(lanes words, uint64_t factor) {
#if HK_VECTOR_BYTES == 64
  return (lanes)_mm512_mul_epu32((__m512i)words, _mm512_set1_epi64((int64_t)factor));
#elif HK_VECTOR_BYTES == 32
  return (lanes)_mm256_mul_epu32((__m256i)words, _mm256_set1_epi64x((int64_t)factor));
#else
  return (lanes){(uint32_t)words[0] * factor, (uint32_t)words[1] * factor};
#endif
}

HK_ALWAYS_INLINE blocks counters(lanes object, lanes step) {
  return (blocks){{object, object >> 32, step, step >> 32}};
}

// hk_philox, in place.
HK_ALWAYS_INLINE void draw(uint64_t key, blocks group[VECTORS]) {
#pragma GCC unroll 10
  for (uint64_t round = 0; round < HK_PHILOX_ROUNDS; round++) {
    const uint64_t low = key + round * HK_PHILOX_BUMP_0;
    const uint64_t high = (key >> 32) + round * HK_PHILOX_BUMP_1;
    HK_UNROLLED(v, VECTORS, {
      blocks *block = &group[v % VECTORS];
      const lanes first = times(block->words[0], HK_PHILOX_FACTOR_0);
      const lanes second = times(block->words[2], HK_PHILOX_FACTOR_1);
      block->words[0] = second >> 32 ^ (block->words[1] ^ low);
      block->words[1] = second;
      block->words[2] = first >> 32 ^ (block->words[3] ^ high);
      block->words[3] = first;
    })
  }
}

HK_ALWAYS_INLINE lanes choose(lanes mask, lanes set, lanes clear) {
  return (set & mask) | (clear & ~mask);
}

// hk_vertex_word, for `count` rounded up to a whole group.
static void draw_for_vertices(uint64_t stream, const int64_t *vertices, int count,
                              uint32_t *words) {
  for (int first = 0; first < count; first += GROUP) {
    blocks group[VECTORS];
    lanes ids;
    HK_UNROLLED(v, VECTORS, {
      memcpy(&ids, vertices + first + v * LANES, sizeof ids);
      group[v % VECTORS] = counters(ids >> 2, (lanes){0});
    })
    draw(stream, group);
    HK_UNROLLED(v, VECTORS, {
      const lanes *drawn = group[v % VECTORS].words;
      memcpy(&ids, vertices + first + v * LANES, sizeof ids);
      const lanes odd = -(ids & 1);
      const lanes word =
          choose(-(ids >> 1 & 1), choose(odd, drawn[3], drawn[2]), choose(odd, drawn[1], drawn[0]));
      const narrow_lanes narrow = __builtin_convertvector(word, narrow_lanes);
      memcpy(words + first + v * LANES, &narrow, sizeof narrow);
    })
  }
}

static void draw_blended(const hk_dice dice, const int64_t *vertices, int count, uint32_t *words) {
  draw_for_vertices(dice.stream, vertices, count, words);
  if (dice.sine == 0) return;
  uint32_t others[HK_CHUNK];
  draw_for_vertices(dice.stream2, vertices, count, others);
  for (int i = 0; i < count; i++) words[i] = hk_blend_words(&dice, words[i], others[i]);
}

void hk_vertex_words(const hk_items *batch, int64_t *vertices, int count, uint32_t *words) {
  const uint32_t *table = batch->words;
  if (table) {
    for (int i = 0; i < count; i++) words[i] = table[vertices[i]];
    return;
  }
  memset(vertices + count, 0, (hk_round_up(count, GROUP) - count) * sizeof *vertices);
  draw_blended(batch->dice, vertices, count, words);
}

void hk_slot_words(const hk_items *batch, int64_t row, int64_t first, int count, uint32_t *words) {
  lanes steps;
  for (int lane = 0; lane < LANES; lane++) steps[lane] = first / 4 + lane;
  for (int done = 0; done < count; done += 4 * GROUP, steps += GROUP) {
    blocks group[VECTORS];
    HK_UNROLLED(v, VECTORS,
                group[v % VECTORS] = counters((lanes){0} + (uint64_t)row, steps + v * LANES))
    draw(batch->dice.stream, group);
    for (int i = 0; i < GROUP; i++) {
      for (int word = 0; word < 4; word++) {
        words[done + 4 * i + word] = (uint32_t)group[i / LANES].words[word][i % LANES];
      }
    }
  }
}

void hk_load_vertices(const hk_items *batch, int64_t first_slot, int count,
                      int64_t *restrict vertices) {
  const hk_ids *indices = &batch->job->graph.indices;
  const int64_t last = indices->bound - 1;
  int64_t signs = 0;  // negative if some source is out of range
  if (indices->wide) {
    const int64_t *sources = (const int64_t *)indices->data + first_slot;
    for (int i = 0; i < count; i++) {
      vertices[i] = sources[i];
      signs |= vertices[i] | (int64_t)((uint64_t)last - (uint64_t)vertices[i]);
    }
  } else {
    const int32_t *sources = (const int32_t *)indices->data + first_slot;
    for (int i = 0; i < count; i++) {
      vertices[i] = sources[i];
      signs |= vertices[i] | (last - vertices[i]);
    }
  }
  if (signs >= 0 && !batch->job->node_ids.data) return;
  for (int i = 0; i < count; i++) {
    vertices[i] = hk_max(hk_vertex_of(batch->faults, batch->job, first_slot + i, vertices[i]), 0);
  }
}

static void tabulate(void *data, hk_range columns) {
  const hk_items *batch = data;
  for (int64_t first = columns.begin; first < columns.end; first += HK_CHUNK) {
    int64_t vertices[HK_CHUNK];
    for (int i = 0; i < HK_CHUNK; i++) vertices[i] = first + i;
    draw_blended(batch->dice, vertices, HK_CHUNK, batch->words + first);
  }
}

hk_status hk_tabulate_words(hk_context *context, hk_items *batch) {
  const hk_sample_job *job = batch->job;
  const int64_t num_entries = hk_round_up(job->graph.indices.bound + 1, HK_CHUNK);
  const bool pays = batch->dice.sine == 0
                        ? num_entries <= MOST_TABLE_ENTRIES &&
                              num_entries * ITEMS_PER_TABLE_ENTRY <= batch->num_items
                        : num_entries <= batch->num_items;
  if (!pays || job->by_slot || job->node_ids.data) return HK_OK;
  char *memory = NULL;
  HK_TRY(hk_scratch(context, num_entries * sizeof(uint32_t), &memory));
  batch->words = (uint32_t *)memory;
  hk_parallel_ranges(context, num_entries, TABLE_GRAIN, tabulate, batch);
  return HK_OK;
}
