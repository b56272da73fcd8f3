// Graph structure: building CSR from entries in any order, checking a CSR, and renumbering.
#ifndef HOPKIT_KERNELS_GRAPH_GRAPH_H
#define HOPKIT_KERNELS_GRAPH_GRAPH_H

#include "kernels/common/csr.h"
#include "kernels/common/size.h"
#include "kernels/runtime/context.h"

// A stable sort of entries by row. Entry i goes to row rows[i] with the edge id edge_ids[i], or i.
// Its source is cols[i] or, in a transposition, the row of `transposed` that holds slot i.
// Skipped and offending entries are left out, and the slots that they free hold -1.
typedef struct hk_to_csr_job {
  hk_ids rows, cols, edge_ids;
  bool with_cols, transposing;
  hk_csr transposed;
  hk_csr out;  // `indices` and `edge_ids` may be absent
} hk_to_csr_job;

HK_C_API hk_kernel_fn hk_graph_to_csr_cpu;
HK_C_API hk_kernel_fn hk_graph_to_csr_cuda;

// Reports broken offsets, ids out of range, NaN weights, and what else the flags ask for.
typedef struct hk_check_job {
  hk_csr graph;
  hk_matrix w;  // by slot
  uint32_t w_parameter;
  bool symmetric, sorted;
} hk_check_job;

HK_C_API hk_kernel_fn hk_graph_check_cpu;
HK_C_API hk_kernel_fn hk_graph_check_cuda;

// Numbers the ids of a sample. The nodes are the targets, each in its place and without the -1s
// that end them, and then the other ids as they first appear. An id's local id is its first place
// among the nodes. An id of -1, or an offender, has the local id -1; an offending target becomes
// -1.
typedef struct hk_compact_job {
  hk_ids targets, ids;
  hk_size size;
  hk_notes notes;
  hk_ids nodes;      // [size.length], padded
  hk_ids local_ids;  // may be `ids` itself; -1 where a place would not be below size.length
} hk_compact_job;

HK_C_API hk_kernel_fn hk_graph_compact_count_cpu;
HK_C_API hk_kernel_fn hk_graph_compact_count_cuda;
HK_C_API hk_kernel_fn hk_graph_compact_write_cpu;
HK_C_API hk_kernel_fn hk_graph_compact_write_cuda;

// The entries of `from` whose row is among the targets, in their order, with each row renumbered as
// its first position among the targets. Sorting those costs a batch nothing for the rest of the
// graph. Every entry is checked.
typedef struct hk_slice_job {
  hk_to_csr_job from;
  hk_ids targets;
  hk_size size;  // a capacity must be the number of entries
  hk_notes notes;
  hk_ids rows, cols, edge_ids;  // [size.length]; padding has the row -1
  hk_ids local_targets;         // renumbered too; -1 for -1 or an offender
} hk_slice_job;

HK_C_API hk_kernel_fn hk_graph_slice_count_cpu;
HK_C_API hk_kernel_fn hk_graph_slice_count_cuda;
HK_C_API hk_kernel_fn hk_graph_slice_write_cpu;
HK_C_API hk_kernel_fn hk_graph_slice_write_cuda;

#endif
