// The hopkit plugin and the device that it computes on. A function that returns false has told the
// user why.
#ifndef PAGERANK_PLUGIN_H
#define PAGERANK_PLUGIN_H

#include <stdbool.h>

#include "examples/pagerank/graph.h"
#include "hopkit/host.h"

typedef struct plugin {
  const hk_plugin *hopkit;
  DLDevice device;
} plugin;

// `device` is "cpu", "cuda", or NULL for the GPU if there is one.
bool plugin_open(const char *device, plugin *out);

bool plugin_call(const plugin *self, const char *op, const hk_arg *args, size_t num_args,
                 hk_outcome *outcome);

// The same on the CPU, whatever the plugin's device.
bool plugin_call_on_cpu(const plugin *self, const char *op, const hk_arg *args, size_t num_args,
                        hk_outcome *outcome);

// Copies a vector to the device, as the outcome's first value.
bool plugin_upload(const plugin *self, void *data, DLDataTypeCode code, int bits, int64_t length,
                   hk_outcome *outcome);

// Builds on the device the CSR in which a node's row lists the sources of its edges.
enum { CSR_INDPTR, CSR_INDICES };
bool plugin_upload_csr(const plugin *self, const graph *input, hk_outcome *csr);

// `data` has room for the whole tensor.
bool plugin_download(const plugin *self, const DLTensor *source, void *data);

static inline const DLTensor *result_of(const hk_outcome *outcome, int which) {
  return hk_tensor_of(&outcome->values[which]);
}

#endif  // PAGERANK_PLUGIN_H
