// The rules for one id, which both devices follow. All of them stay in bounds and end, whatever
// the ranges hold.
#ifndef HOPKIT_KERNELS_PARTITION_MATH_H
#define HOPKIT_KERNELS_PARTITION_MATH_H

#include "kernels/partition/partition.h"

HK_SHARED bool hk_by_ranges(const hk_partition *partition) { return partition->ranges.count > 0; }

// The largest id that has a part and fits the type of `ids`; -1 if there is none.
HK_SHARED int64_t hk_last_id(const hk_partition *partition, const hk_ids *ids) {
  const int64_t last = hk_by_ranges(partition)
                           ? hk_max(hk_id(&partition->ranges, partition->num_parts), 0) - 1
                           : partition->last_id;
  return ids->wide ? last : hk_min(last, INT32_MAX);
}

// Negative unless 0 <= id <= last. Many ids are tested at once by the OR of these.
HK_SHARED int64_t hk_outside(int64_t id, int64_t last) {
  return id | (int64_t)((uint64_t)last - (uint64_t)id);
}

HK_SHARED int32_t hk_narrow_outside(int32_t id, int32_t last) {
  return id | (int32_t)((uint32_t)last - (uint32_t)id);
}

// Whether the global id at position i of `ids` has a part. Reports it if not.
HK_SHARED bool hk_check_global_id(const hk_faults *faults, const hk_partition *partition,
                                  const hk_ids *ids, int64_t i, int64_t id, int64_t last_id) {
  if (hk_outside(id, last_id) >= 0) return true;
  const hk_rule rule = hk_by_ranges(partition) ? HK_RULE_IN_RANGES : HK_RULE_ID_RANGE;
  hk_report(faults, rule, ids->parameter, i);
  return false;
}

// ---- By remainder

HK_SHARED uint64_t hk_quotient(const hk_reciprocal *reciprocal, uint64_t id) {
#ifdef __CUDA_ARCH__
  return __umul64hi(reciprocal->factor, 2 * id) >> reciprocal->shift;
#else
  return (uint64_t)((unsigned __int128)reciprocal->factor * (2 * id) >> 64) >> reciprocal->shift;
#endif
}

HK_SHARED uint32_t hk_narrow_quotient(const hk_reciprocal *reciprocal, uint32_t id) {
  return (uint32_t)((uint64_t)reciprocal->narrow_factor * (2 * id) >> 32) >> reciprocal->shift;
}

// The remainder needs only the low halves. Even a negative id gets a part.
HK_SHARED uint32_t hk_remainder(const hk_partition *partition, uint32_t id, uint32_t quotient) {
  const uint32_t remainder = id - quotient * partition->num_parts, last = partition->num_parts - 1;
  return remainder < last ? remainder : last;
}

// ---- By ranges

// Whether entry i of the ranges is in order. Reports it if not.
HK_SHARED bool hk_check_range(const hk_faults *faults, const hk_ids *ranges, int64_t i) {
  const int64_t start = hk_id(ranges, i);
  if (i == 0 ? start == 0 : start >= hk_id(ranges, i - 1)) return true;
  hk_report(faults, i == 0 ? HK_RULE_RANGES_START : HK_RULE_RANGES_RISE, ranges->parameter, i);
  return false;
}

// The last of the parts [first, last] to start at or before `id`, which skips the empty ones.
HK_SHARED uint32_t hk_search_ranges(const hk_ids *ranges, int64_t id, uint32_t first,
                                    uint32_t last) {
  while (first < last) {
    const uint32_t middle = (first + last + 1) / 2;
    const bool starts_later = hk_id(ranges, middle) > id;
    first = starts_later ? first : middle;
    last = starts_later ? middle - 1 : last;
  }
  return first;
}

// A guide shortens that search (Chen and Asau, 1974). It cuts the ids into equal buckets, and lists
// the part of each bucket's first id. Bucket id >> shift is below `most_buckets`, which is
// positive.
HK_SHARED int hk_guide_shift(int64_t last_id, int64_t most_buckets) {
  int shift = 0;
  for (int step = 32; step > 0; step /= 2) {
    if (last_id >> (shift + step - 1) >= most_buckets) shift += step;
  }
  return shift;
}

// For any bucket up to the one after last_id's.
HK_SHARED uint32_t hk_guide_entry(const hk_partition *partition, int shift, uint32_t bucket) {
  const uint64_t id = (uint64_t)bucket << shift;
  const uint32_t last = partition->num_parts - 1;
  return id > INT64_MAX ? last : hk_search_ranges(&partition->ranges, (int64_t)id, 0, last);
}

// ---- Local ids

// Local id l of a part is the global id first + l * stride.
typedef struct hk_numbering {
  uint64_t first, stride;
  int64_t last_owned;    // the part's last local id; -1 if it is empty
  int64_t last_fitting;  // the last of those whose global id the result's type can hold, or -1
} hk_numbering;

// The last local id whose global id is at most `last_id`, or -1.
HK_SHARED int64_t hk_last_local_id(const hk_partition *partition, int64_t first, int64_t last_id) {
  if (last_id < first) return -1;
  if (hk_by_ranges(partition)) return last_id - first;
  return (int64_t)hk_quotient(&partition->reciprocal, (uint64_t)(last_id - first));
}

HK_SHARED hk_numbering hk_numbering_of(const hk_id_map_job *job) {
  const hk_partition *partition = &job->partition;
  const bool by_ranges = hk_by_ranges(partition);
  const int64_t first = by_ranges ? hk_max(hk_id(&partition->ranges, job->part), 0) : job->part;
  const int64_t last =
      by_ranges ? hk_max(hk_id(&partition->ranges, job->part + 1), 0) - 1 : partition->last_id;
  const int64_t largest = job->out.wide ? INT64_MAX : INT32_MAX;
  // Without num_ids, a part has no end, and only the type limits its ids.
  const hk_numbering numbering = {
      (uint64_t)first, by_ranges ? 1 : partition->num_parts,
      last == INT64_MAX ? INT64_MAX : hk_last_local_id(partition, first, last),
      hk_last_local_id(partition, first, hk_min(last, largest))};
  return numbering;
}

// Whether the local id at position i of `ids` has a global id that fits. Reports it if not.
HK_SHARED bool hk_check_local_id(const hk_faults *faults, const hk_numbering *numbering,
                                 const hk_ids *ids, int64_t i, int64_t id) {
  if (hk_outside(id, numbering->last_fitting) >= 0) return true;
  const bool owned = hk_outside(id, numbering->last_owned) >= 0;
  hk_report(faults, owned ? HK_RULE_GLOBAL_WIDTH : HK_RULE_IN_PART, ids->parameter, i);
  return false;
}

#endif
