#include "examples/pagerank/plugin.h"

#include <stdlib.h>
#include <string.h>

#include "examples/pagerank/support.h"

static const DLDevice cpu = {kDLCPU, 0};

static bool call_on(const plugin *self, DLDevice device, const char *op, const hk_arg *args,
                    size_t num_args, hk_outcome *outcome) {
  const hk_call options = {.device = device};
  if (hk_invoke(self->hopkit, op, args, num_args, &options, outcome) == HK_OK) return true;
  const bool is_on_gpu = self->device.device_type == kDLCUDA;
  return FAIL("%s%s", outcome->message, is_on_gpu ? " (--device cpu avoids the GPU)" : "");
}

bool plugin_call(const plugin *self, const char *op, const hk_arg *args, size_t num_args,
                 hk_outcome *outcome) {
  return call_on(self, self->device, op, args, num_args, outcome);
}

bool plugin_call_on_cpu(const plugin *self, const char *op, const hk_arg *args, size_t num_args,
                        hk_outcome *outcome) {
  return call_on(self, cpu, op, args, num_args, outcome);
}

bool plugin_open(const char *device, plugin *out) {
  const char *path = getenv("HOPKIT_LIBRARY");
  const char *why = NULL;
  *out = (plugin){hk_load(path && *path ? path : "libhopkit.so", &why), cpu};
  if (!out->hopkit) return FAIL("cannot load the plugin: %s; set HOPKIT_LIBRARY to its path", why);
  if (device && strcmp(device, "cpu") == 0) return true;
  hk_outcome count;
  if (!plugin_call(out, "runtime.cuda_devices", NULL, 0, &count)) return false;
  if (count.values[0].as.i > 0) {
    out->device.device_type = kDLCUDA;
  } else if (device) {
    return FAIL("--device cuda: there is no GPU, no driver, or no CUDA in this build of hopkit");
  }
  return true;
}

bool plugin_upload(const plugin *self, void *data, DLDataTypeCode code, int bits, int64_t length,
                   hk_outcome *outcome) {
  const DLTensor source = hk_cpu_tensor(data, code, bits, 1, &length);
  const hk_arg arg = hk_tensor("source", &source);
  return plugin_call(self, "runtime.copy", &arg, 1, outcome);
}

bool plugin_upload_csr(const plugin *self, const graph *input, hk_outcome *csr) {
  hk_outcome rows = {0};
  hk_outcome cols = {0};
  bool ok = plugin_upload(self, input->targets, kDLInt, 64, input->num_edges, &rows) &&
            plugin_upload(self, input->sources, kDLInt, 64, input->num_edges, &cols);
  const hk_arg args[] = {hk_tensor("rows", result_of(&rows, 0)),
                         hk_tensor("cols", result_of(&cols, 0)),
                         hk_int("num_rows", input->num_nodes)};
  ok = ok && plugin_call(self, "graph.coo_to_csr", args, COUNT_OF(args), csr);
  hk_release(&rows);
  hk_release(&cols);
  return ok;
}

bool plugin_download(const plugin *self, const DLTensor *source, void *data) {
  const DLTensor out = {data, cpu, source->ndim, source->dtype, source->shape, NULL, 0};
  const hk_arg args[] = {hk_tensor("source", source), hk_tensor("out", &out)};
  hk_outcome nothing;
  return plugin_call_on_cpu(self, "runtime.copy", args, COUNT_OF(args), &nothing);
}
