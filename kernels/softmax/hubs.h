// How both devices share out long rows.
//
// The merge path (kernels/message/plan.h) is cut into equal *stretches*. A row with more slots than
// a stretch has items is a *hub*, and each stretch that it crosses takes a *piece* of it. A first
// pass leaves a summary of each piece. A second merges all of a hub's summaries, afresh for each
// piece but always in one order, and writes the piece. Any other row is one worker's.
#ifndef HOPKIT_KERNELS_SOFTMAX_HUBS_H
#define HOPKIT_KERNELS_SOFTMAX_HUBS_H

#include "kernels/softmax/softmax.h"

typedef struct hk_piece {
  hk_range slots;
  hk_range stretches;  // those of the whole hub
} hk_piece;

// Only the rows at a stretch's two cuts can be hubs. This gives the piece of the one at `end`, 0 or
// 1, and false if there is none. It is safe for any offsets, given cuts in [0, num_rows].
HK_SHARED bool hk_find_piece(const hk_csr *graph, int64_t stretch_items, int64_t stretch,
                             hk_range cuts, int end, hk_piece *piece) {
  const int64_t row = end ? cuts.end : cuts.begin;
  if (row == graph->num_rows || (end && cuts.begin == cuts.end)) return false;
  const hk_range slots = hk_row_slots(graph, row);
  if (slots.begin < 0 || slots.end < slots.begin || slots.end > graph->num_slots) return false;
  if (slots.end - slots.begin <= stretch_items) return false;
  const int64_t first_slot = stretch * stretch_items - row;
  piece->slots.begin = hk_max(slots.begin, first_slot);
  piece->slots.end = hk_min(slots.end, first_slot + stretch_items);
  piece->stretches.begin = (slots.begin + row) / stretch_items;
  piece->stretches.end = hk_ceil_div(slots.end + row, stretch_items);
  return piece->slots.begin < piece->slots.end;
}

// Which summary is that of the hub's piece in `stretch`. A stretch has two: for a hub that began
// earlier, and for one that begins in it.
HK_SHARED int64_t hk_summary_index(const hk_piece *piece, int64_t stretch) {
  return 2 * stretch + (stretch == piece->stretches.begin);
}

// The rows of `out` that a stretch must clear. The range may be reversed, and is then empty.
HK_SHARED hk_range hk_padding_in(const hk_csr *graph, int64_t stretch_items, int64_t stretch) {
  const int64_t first_slot = stretch * stretch_items - graph->num_rows;
  const int64_t end = hk_min(first_slot + stretch_items, graph->num_slots);
  const hk_range padding = {hk_max(first_slot, hk_num_edges(graph)),
                            graph->edge_ids.data ? 0 : end};
  return padding;
}

#endif
