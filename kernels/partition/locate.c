// By remainder or by a few ranges, a batch is first taken to hold only good ids below 2^31, which
// makes a loop that vectorises. If it turns out not to, it is done again one id at a time.
#include "kernels/partition/locate.h"

#include "kernels/common/simd.h"

enum { FEW_RANGES = 16 };

// What a loop writes for each id.
typedef enum answer { PART, LOCAL_ID } answer;

// A batch of `ids` as a vector of its own, whose type the compiler knows if `wide` is a constant.
HK_ALWAYS_INLINE hk_ids batch_of(const hk_ids *ids, hk_range batch, bool wide) {
  return (hk_ids){.data = (char *)ids->data + batch.begin * hk_id_bytes(wide),
                  .count = batch.end - batch.begin,
                  .wide = wide};
}

// Compares the id with every start. Those beyond it give differences that wrap round to 2^31 or
// more.
HK_ALWAYS_INLINE uint32_t compare_narrow(answer wanted, const uint32_t *starts, uint32_t id) {
  uint32_t part = FEW_RANGES - 1, local_id = id;
  for (int i = 1; i < FEW_RANGES; i++) {
    const uint32_t difference = id - starts[i];
    part -= difference >> 31;
    local_id = difference < local_id ? difference : local_id;
  }
  return wanted == PART ? part : local_id;
}

HK_ALWAYS_INLINE uint32_t divide_narrow(answer wanted, const hk_partition *partition, uint32_t id) {
  const uint32_t quotient = hk_narrow_quotient(&partition->reciprocal, id);
  return wanted == PART ? hk_remainder(partition, id, quotient) : quotient;
}

// False if what it wrote is wrong.
HK_ALWAYS_INLINE bool try_narrow(answer wanted, bool by_ranges, const hk_locator *locator,
                                 hk_ids ids, hk_ids out) {
  if (hk_id(&ids, 0) > INT32_MAX) return false;
  const hk_partition partition = locator->partition;
  uint32_t starts[FEW_RANGES] = {0};
  for (int i = 1; by_ranges && i < FEW_RANGES; i++) {
    starts[i] = hk_min(hk_id(&partition.ranges, hk_min(i, partition.num_parts)), INT64_C(1) << 31);
  }
  const int32_t last_id = (int32_t)hk_min(locator->last_id, INT32_MAX);
  int32_t outside = 0;
  uint64_t high_bits = 0;
  for (int64_t i = 0; i < ids.count; i++) {
    const int64_t id = hk_id(&ids, i);
    hk_set_id(
        &out, i,
        by_ranges ? compare_narrow(wanted, starts, id) : divide_narrow(wanted, &partition, id));
    outside |= hk_narrow_outside((int32_t)id, last_id);
    if (ids.wide) high_bits |= (uint64_t)id;
  }
  return outside >= 0 && high_bits >> 32 == 0;
}

HK_ALWAYS_INLINE void divide(answer wanted, const hk_locator *shared, int64_t first, hk_ids ids,
                             hk_ids out) {
  const hk_locator locator = *shared;
  const hk_partition *partition = &locator.partition;
  for (int64_t i = 0; i < ids.count; i++) {
    const int64_t id = hk_id(&ids, i);
    hk_check_global_id(locator.faults, partition, &locator.ids, first + i, id, locator.last_id);
    const uint64_t quotient = hk_quotient(&partition->reciprocal, id);
    hk_set_id(&out, i, wanted == PART ? hk_remainder(partition, id, quotient) : quotient);
  }
}

// Few buckets hold more than one boundary, so the first is stepped over without a branch.
HK_ALWAYS_INLINE void search(answer wanted, const hk_locator *shared, int64_t first, hk_ids ids,
                             hk_ids out, bool wide_ranges) {
  const hk_locator locator = *shared;
  const hk_ids ranges = {.data = locator.partition.ranges.data, .wide = wide_ranges};
  for (int64_t i = 0; i < ids.count; i++) {
    const int64_t id = hk_id(&ids, i);
    if (!hk_check_global_id(locator.faults, &locator.partition, &locator.ids, first + i, id,
                            locator.last_id)) {
      hk_set_id(&out, i, 0);
      continue;
    }
    const uint32_t *bucket = &locator.guide[id >> locator.guide_shift];
    uint32_t part = bucket[0] + (hk_id(&ranges, bucket[0] + INT64_C(1)) <= id);
    if (__builtin_expect(hk_id(&ranges, part + INT64_C(1)) <= id, false)) {
      part = hk_search_ranges(&ranges, id, part, bucket[1]);
    }
    hk_set_id(&out, i, wanted == PART ? part : id - hk_id(&ranges, part));
  }
}

HK_ALWAYS_INLINE void locate(answer wanted, const hk_locator *locator, hk_range batch, bool wide,
                             hk_ids out) {
  const hk_ids ids = batch_of(&locator->ids, batch, wide);
  if (!hk_by_ranges(&locator->partition)) {
    if (!try_narrow(wanted, false, locator, ids, out))
      divide(wanted, locator, batch.begin, ids, out);
    return;
  }
  const bool few = locator->partition.num_parts <= FEW_RANGES;
  if (few && try_narrow(wanted, true, locator, ids, out)) return;
  if (locator->partition.ranges.wide) {
    search(wanted, locator, batch.begin, ids, out, true);
  } else {
    search(wanted, locator, batch.begin, ids, out, false);
  }
}

static void find_parts(const hk_locator *locator, hk_range batch, uint32_t *parts) {
  if (locator->ids.wide) {
    locate(PART, locator, batch, true, (hk_ids){.data = parts});
  } else {
    locate(PART, locator, batch, false, (hk_ids){.data = parts});
  }
}

static void to_local(const hk_locator *locator, hk_range batch, const hk_ids *out) {
  if (locator->ids.wide) {
    locate(LOCAL_ID, locator, batch, true, batch_of(out, batch, true));
  } else {
    locate(LOCAL_ID, locator, batch, false, batch_of(out, batch, false));
  }
}

// False if there is an offender.
HK_ALWAYS_INLINE bool renumber(hk_numbering numbering, hk_ids ids, hk_ids out) {
  int64_t outside = 0;
  int32_t narrow_outside = 0;
  for (int64_t i = 0; i < ids.count; i++) {
    const int64_t id = hk_id(&ids, i);
    hk_set_id(&out, i, (int64_t)(numbering.first + (uint64_t)id * numbering.stride));
    if (ids.wide) {
      outside |= hk_outside(id, numbering.last_fitting);
    } else {
      narrow_outside |= hk_narrow_outside((int32_t)id, (int32_t)numbering.last_fitting);
    }
  }
  return (outside | narrow_outside) >= 0;
}

static void to_global(const hk_faults *faults, const hk_id_map_job *job, hk_range batch) {
  const hk_numbering numbering = hk_numbering_of(job);
  const hk_ids *ids = &job->ids, *out = &job->out;
  if (ids->wide ? renumber(numbering, batch_of(ids, batch, true), batch_of(out, batch, true))
                : renumber(numbering, batch_of(ids, batch, false), batch_of(out, batch, false))) {
    return;
  }
  for (int64_t i = batch.begin; i < batch.end; i++) {
    hk_check_local_id(faults, &numbering, ids, i, hk_id(ids, i));
  }
}

const hk_batch_loops HK_FOR_ISA(hk_batch_loops) = {find_parts, to_local, to_global};
