// How a kernel reports bad data without stopping: it names the rule, the parameter and the
// position, skips the offender, and goes on. The registry turns the report into an error.
#ifndef HOPKIT_KERNELS_COMMON_FAULTS_H
#define HOPKIT_KERNELS_COMMON_FAULTS_H

#include "kernels/common/base.h"

// What the position in a report means. Causes come before their effects, since the error that a
// call returns is its first by subject and then by position.
typedef enum hk_subject {
  HK_ABOUT_OFFSET,    // an entry of indptr, or of a partition's ranges
  HK_ABOUT_ARGUMENT,  // nothing: the argument as a whole is wrong
  HK_ABOUT_ENTRY,     // an entry of a tensor of ids, or a row of one of reals
  HK_ABOUT_ROW,       // a row of the graph
  HK_ABOUT_SIZE,      // the size that a result needs
} hk_subject;

// Name, status, subject and text. Hosts see a rule's number in fault words, so new ones go last.
// clang-format off
#define HK_RULES(RULE)                                                                           \
  RULE(NONE, HK_OK, ARGUMENT, "no rule is broken")                                               \
  RULE(OFFSETS_START, HK_ERR_INDEX, OFFSET, "offsets must start at 0")                           \
  RULE(OFFSETS_RISE, HK_ERR_INDEX, OFFSET, "offsets must never fall")                            \
  RULE(OFFSETS_END, HK_ERR_INDEX, OFFSET, "offsets must not pass the number of slots")           \
  RULE(PLAN, HK_ERR_ARGUMENT, ARGUMENT, "a plan must be unchanged, and made for this graph")     \
  RULE(ID_RANGE, HK_ERR_INDEX, ENTRY, "ids must be in range for what they index")                \
  RULE(SORTED, HK_ERR_ARGUMENT, ENTRY, "each row must be sorted")                                \
  RULE(NOT_NAN, HK_ERR_ARGUMENT, ENTRY, "weights must not be NaN")                               \
  RULE(SYMMETRIC, HK_ERR_ARGUMENT, ROW, "a symmetric graph's rows must equal its columns")       \
  RULE(CAPACITY, HK_ERR_CAPACITY, SIZE, "the result must fit the capacity")                      \
  RULE(COUNT_WIDTH, HK_ERR_ARGUMENT, ARGUMENT, "a result of 2^31 entries needs int64 ids")       \
  RULE(WEIGHT, HK_ERR_ARGUMENT, ENTRY, "weights must be finite and not negative")                \
  RULE(FRACTION, HK_ERR_ARGUMENT, ENTRY, "a fraction must be in [0, 1)")                         \
  RULE(ROUNDS_SIZE, HK_ERR_ARGUMENT, ARGUMENT, "with 2^32 columns, rounds take under 2^30 candidates") \
  RULE(RANGES_START, HK_ERR_INDEX, OFFSET, "ranges must start at 0")                             \
  RULE(RANGES_RISE, HK_ERR_INDEX, OFFSET, "ranges must never fall")                              \
  RULE(IN_RANGES, HK_ERR_INDEX, ENTRY, "ids must be in [0, the last of ranges)")                 \
  RULE(IN_PART, HK_ERR_INDEX, ENTRY, "local ids must be in [0, the size of their part)")         \
  RULE(GLOBAL_WIDTH, HK_ERR_INDEX, ENTRY, "the global id must fit the type of ids")

#define HK_RULE_NAME(name, status, subject, text) HK_RULE_##name,
#define HK_RULE_STATUS(name, status, subject, text) rule == HK_RULE_##name ? (status) :
#define HK_RULE_SUBJECT(name, status, subject, text) rule == HK_RULE_##name ? HK_ABOUT_##subject :
typedef enum hk_rule { HK_RULES(HK_RULE_NAME) HK_NUM_RULES } hk_rule;
// NOLINTBEGIN(bugprone-branch-clone)
HK_SHARED hk_status hk_rule_status(hk_rule rule) { return HK_RULES(HK_RULE_STATUS) HK_OK; }
HK_SHARED hk_subject hk_rule_subject(hk_rule rule) { return HK_RULES(HK_RULE_SUBJECT) HK_ABOUT_SIZE; }
// NOLINTEND(bugprone-branch-clone)
// clang-format on

typedef struct hk_faults {
  // The host's fault word, or the call's own word, which starts as HK_NO_FAULT.
  uint64_t *word;
  uint32_t tag;
  bool is_hosts;
} hk_faults;

#define HK_NO_FAULT UINT64_MAX
#define HK_NO_POSITION ((INT64_C(1) << 45) - 1)

// The call's own word keeps the smallest key, so that the error does not depend on timing.
HK_SHARED uint64_t hk_fault_key(hk_rule rule, uint32_t parameter, int64_t position) {
  return (uint64_t)hk_rule_subject(rule) << 61 | (uint64_t)hk_min(position, HK_NO_POSITION) << 16 |
         parameter << 8 | rule;
}

HK_SHARED hk_rule hk_key_rule(uint64_t key) { return (hk_rule)(key & 0xff); }
HK_SHARED uint32_t hk_key_parameter(uint64_t key) { return (uint32_t)(key >> 8 & 0xff); }
HK_SHARED int64_t hk_key_position(uint64_t key) { return (int64_t)(key >> 16) & HK_NO_POSITION; }

HK_SHARED void hk_report(const hk_faults *faults, hk_rule rule, uint32_t parameter,
                         int64_t position) {
  const uint64_t key = hk_fault_key(rule, parameter, position);
#ifdef __CUDA_ARCH__
  if (faults->is_hosts) {
    // Plain accesses: the word is usually pinned memory, where atomics may not be available.
    volatile uint64_t *word = faults->word;
    if (*word == 0) {
      *word = (uint64_t)faults->tag << 32 | (uint64_t)rule << 16 | parameter << 8 |
              (uint64_t)hk_rule_status(rule);
    }
  } else {
    atomicMin((unsigned long long *)faults->word, key);
  }
#else
  uint64_t seen = __atomic_load_n(faults->word, __ATOMIC_RELAXED);
  while (key < seen && !__atomic_compare_exchange_n(faults->word, &seen, key, true,
                                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

#endif
