// The last step of both matchings on the CPU.
#ifndef HOPKIT_KERNELS_MATCH_LABELS_CPU_H
#define HOPKIT_KERNELS_MATCH_LABELS_CPU_H

#include "kernels/match/match.h"

// Labels the singles, counts the clusters and relabels them if asked. `ranks` is scratch, with a
// word for each vertex.
void hk_finish_labels(const hk_context *context, const hk_match_job *job, uint32_t *ranks);

#endif
