// What the two kernels of PinSAGE's selection hand on, and their rules for one segment.
#ifndef HOPKIT_KERNELS_WALK_PICKS_H
#define HOPKIT_KERNELS_WALK_PICKS_H

#include "kernels/walk/math.h"

// The notes: each segment's selection, before it is packed into the results.
typedef struct hk_picks {
  hk_ids ids, counts;         // [segment][k]
  int64_t *owners, *lengths;  // [segment]
  int64_t *offsets;           // for the device's own prefix sum of the lengths
  int64_t bytes;              // of all these
} hk_picks;

// The picks that lie at *job->notes. While that is NULL, it gives only their size.
static inline hk_picks hk_find_picks(const hk_pinsage_job *job, int64_t num_offsets) {
  const bool wide = job->size.count.wide;
  hk_picks picks = {{NULL}};
  const int64_t ids = hk_reserve(&picks.bytes, job->num_segments * job->k * hk_id_bytes(wide));
  const int64_t counts = hk_reserve(&picks.bytes, job->num_segments * job->k * hk_id_bytes(wide));
  const int64_t owners = hk_reserve(&picks.bytes, job->num_segments * 8);
  const int64_t lengths = hk_reserve(&picks.bytes, job->num_segments * 8);
  const int64_t offsets = hk_reserve(&picks.bytes, num_offsets * 8);
  char *notes = *job->notes;
  if (!notes) return picks;
  picks.ids.data = notes + ids;
  picks.counts.data = notes + counts;
  picks.ids.wide = picks.counts.wide = wide;
  picks.owners = (int64_t *)(notes + owners);
  picks.lengths = (int64_t *)(notes + lengths);
  picks.offsets = (int64_t *)(notes + offsets);
  return picks;
}

// Entry i of `src` or `dst`, which have no upper bound; -1 for an offender.
HK_SHARED int64_t hk_checked_visit(const hk_faults *faults, const hk_ids *ids, int64_t i,
                                   int64_t id) {
  if (id >= -1) return id;
  hk_report(faults, HK_RULE_ID_RANGE, ids->parameter, i);
  return -1;
}

HK_SHARED int64_t hk_segment_owner(const hk_faults *faults, const hk_pinsage_job *job,
                                   int64_t segment) {
  if (job->walking) return hk_walk_start(faults, &job->walks, segment);
  const int64_t first = segment * job->segment_length;
  return hk_checked_visit(faults, &job->dst, first, hk_id(&job->dst, first));
}

// Where a segment's walks put its visits.
HK_SHARED hk_traces hk_visit_traces(const hk_walks *walks, void *visits, bool wide) {
  const hk_traces traces = {{visits, 0, 0, 0, wide}, walks->num_steps / walks->num_legs, false};
  return traces;
}

HK_SHARED void hk_set_pick(const hk_pinsage_job *job, const hk_picks *picks, int64_t segment,
                           int64_t rank, int64_t id, int64_t count) {
  hk_set_id(&picks->ids, segment * job->k + rank, id);
  hk_set_id(&picks->counts, segment * job->k + rank, count);
}

// `num_ids` is the number of distinct ids in the segment, or any number from k up if it has more.
HK_SHARED int64_t hk_close_segment(const hk_pinsage_job *job, const hk_picks *picks,
                                   int64_t segment, int64_t owner, int64_t num_ids) {
  picks->owners[segment] = owner;
  return picks->lengths[segment] = owner < 0 ? 0 : hk_min(num_ids, job->k);
}

HK_SHARED void hk_set_result(const hk_pinsage_job *job, int64_t at, int64_t id, int64_t owner,
                             int64_t count) {
  hk_set_id(&job->out_src, at, id);
  hk_set_id(&job->out_dst, at, owner);
  hk_set_id(&job->out_count, at, count);
}

// Moves a pick to its place in the results, if they reach that far.
HK_SHARED void hk_emit_pick(const hk_pinsage_job *job, const hk_picks *picks, int64_t segment,
                            int64_t rank, int64_t at) {
  if (at >= job->size.length) return;
  const int64_t from = segment * job->k + rank;
  hk_set_result(job, at, hk_id(&picks->ids, from), picks->owners[segment],
                hk_id(&picks->counts, from));
}

#endif
