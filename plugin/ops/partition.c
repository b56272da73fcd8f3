// partition.*: routing ids to the parts that own them.
#include "kernels/partition/partition.h"

#include "plugin/ops/graph_params.h"

// These follow `ids`, and `part` where there is one.
enum { NUM_PARTS, NUM_IDS, RANGES };
#define PARTITION_PARAMS                                                                       \
  HK_OPTIONAL_INT_PARAM("num_parts", "Divides by remainder: id g is in part g % num_parts."),  \
      HK_OPTIONAL_INT_PARAM("num_ids", "With num_parts, bounds the global ids."),              \
      HK_TENSOR_PARAM("ranges", HK_ID_TYPES, HK_PARAM_OPTIONAL,                                \
                      "[parts + 1] In place of num_parts: part p owns the ids from ranges[p] " \
                      "up to ranges[p + 1].")

enum { IDS };

static hk_status input_ranges(hk_frame *frame, int first, const hk_ids *ids, hk_ids *ranges) {
  for (int param = first; param < first + RANGES; param++) {
    if (!hk_given(frame, param)) continue;
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is given with ranges; must be left out",
                   hk_param_name(frame, param));
  }
  HK_TRY(hk_input_ranges(frame, first + RANGES, ids, ranges));
  if (hk_in_range(ranges->count - 2, INT32_MAX)) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT,
                 "ranges has %" PRId64 " entries; must have 2 to 2^31, one more than the parts",
                 ranges->count);
}

static hk_status input_remainder(hk_frame *frame, int first, hk_ids *ids, hk_partition *partition) {
  if (!hk_given(frame, first + NUM_PARTS)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "num_parts is missing; it or ranges is required");
  }
  const int64_t num_parts = hk_input_int(frame, first + NUM_PARTS);
  if (num_parts < 1 || num_parts > INT32_MAX) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "num_parts is %" PRId64 "; must be in [1, 2^31)",
                   num_parts);
  }
  *partition = (hk_partition){(uint32_t)num_parts, hk_reciprocal_of(num_parts), INT64_MAX};
  if (!hk_given(frame, first + NUM_IDS)) return HK_OK;
  // Nothing has this size, so hashed ids may use more bits than a count may.
  const int64_t num_ids = hk_input_int(frame, first + NUM_IDS);
  if (num_ids < 0) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "num_ids is %" PRId64 "; must not be negative", num_ids);
  }
  hk_bound_ids(frame, ids, num_ids, "num_ids");
  partition->last_id = num_ids - 1;
  return HK_OK;
}

// Reads the ids, and the PARTITION_PARAMS that start at parameter `first`.
static hk_status input_partition(hk_frame *frame, int first, hk_ids *ids, hk_partition *partition) {
  HK_TRY(hk_input_ids(frame, IDS, ids));
  if (!hk_given(frame, first + RANGES)) return input_remainder(frame, first, ids, partition);
  HK_TRY(input_ranges(frame, first, ids, &partition->ranges));
  partition->num_parts = (uint32_t)(partition->ranges.count - 1);
  return HK_OK;
}

static const hk_param global_params[] = {
    HK_TENSOR_PARAM("ids", HK_ID_TYPES, 0, "[n] Global ids, in any order and with any repeats."),
    PARTITION_PARAMS,
};

enum { PERM, COUNTS };
static const hk_param permutation_results[] = {
    HK_TENSOR_PARAM("perm", HK_ID_TYPES, 0,
                    "[n] The positions of part 0's ids in order, then part 1's; of ids' type."),
    HK_TENSOR_PARAM("counts", "int64", 0, "[parts] How many of the ids each part has."),
};

static hk_status permutation(hk_frame *frame) {
  hk_permutation_job job = {0};
  void *counts = NULL;
  HK_TRY(input_partition(frame, IDS + 1, &job.ids, &job.partition));
  HK_TRY(hk_require_room(frame, &job.ids, job.ids.count, "positions"));
  HK_TRY(hk_result_ids(frame, PERM, job.ids.wide, job.ids.count, &job.perm));
  HK_TRY(hk_result_vector(frame, COUNTS, hk_id_type(true), job.partition.num_parts, &counts));
  job.counts = counts;
  return hk_run(frame, HK_KERNELS(hk_partition_permutation), &job);
}
HK_REGISTER_OP(
    permutation, .name = "partition.permutation", .flags = HK_OP_EVERYWHERE,
    .doc = "Groups ids by the part that owns them, keeping their order within each part.",
    HK_PARAMS(global_params), HK_RESULTS(permutation_results))

enum { OUT };
static const hk_param map_results[] = {HK_TENSOR_PARAM("out", HK_ID_TYPES, 0, "[n] Of ids' type.")};

static hk_status to_local(hk_frame *frame) {
  hk_id_map_job job = {0};
  HK_TRY(input_partition(frame, IDS + 1, &job.ids, &job.partition));
  HK_TRY(hk_result_ids(frame, OUT, job.ids.wide, job.ids.count, &job.out));
  return hk_run(frame, HK_KERNELS(hk_partition_to_local), &job);
}
HK_REGISTER_OP(to_local, .name = "partition.to_local", .flags = HK_OP_EVERYWHERE,
               .doc = "Gives each id its local id: its rank among all that its part owns.",
               HK_PARAMS(global_params), HK_RESULTS(map_results))

enum { PART = IDS + 1 };
static const hk_param local_params[] = {
    HK_TENSOR_PARAM("ids", HK_ID_TYPES, 0, "[n] Local ids."),
    HK_INT_PARAM("part", "The part that they belong to."),
    PARTITION_PARAMS,
};

static hk_status to_global(hk_frame *frame) {
  hk_id_map_job job = {0};
  HK_TRY(input_partition(frame, PART + 1, &job.ids, &job.partition));
  const int64_t part = hk_input_int(frame, PART);
  if (!hk_in_range(part, job.partition.num_parts)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "part is %" PRId64 "; must be in [0, %" PRIu32 ")", part,
                   job.partition.num_parts);
  }
  job.part = (uint32_t)part;
  HK_TRY(hk_result_ids(frame, OUT, job.ids.wide, job.ids.count, &job.out));
  return hk_run(frame, HK_KERNELS(hk_partition_to_global), &job);
}
HK_REGISTER_OP(to_global, .name = "partition.to_global", .flags = HK_OP_EVERYWHERE,
               .doc = "Gives the global ids of one part's local ids: the inverse of to_local.",
               HK_PARAMS(local_params), HK_RESULTS(map_results))
