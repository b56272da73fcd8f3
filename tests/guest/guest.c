// A plugin as a third party would write one: it links the registry and exports the same symbol.
#include "registry/registry.h"
#include "tests/guest/thin.h"

static hk_status thin_cpu(hk_context *context, const void *job) {
  thin_serially(&context->faults, job);
  return HK_OK;
}

enum { IDS, KEY, CAPACITY };
static const hk_param params[] = {
    HK_TENSOR_PARAM("ids", HK_ID_TYPES, 0, "[n] Ids; -1 is skipped."),
    HK_KEY_PARAM("key", 0, "Decides which ids are kept."),
    HK_OPTIONAL_INT_PARAM("capacity", "The length of out, which is then padded with -1."),
};

enum { OUT, COUNT };
static const hk_param results[] = {
    HK_TENSOR_PARAM("out", HK_ID_TYPES, HK_PARAM_DATA_SIZED, "The ids kept."),
    HK_TENSOR_PARAM("count", HK_ID_TYPES, 0, "[1] How many they are."),
};

static hk_status thin(hk_frame *frame) {
  thin_job job = {0};
  HK_TRY(hk_input_ids(frame, IDS, &job.ids));
  HK_TRY(hk_input_key(frame, KEY, &job.key));
  HK_TRY(hk_result_size(frame, CAPACITY, COUNT, &job.ids, &job.size));
  HK_TRY(hk_settle_size(frame, HK_KERNELS(thin), &job, &job.size));
  HK_TRY(hk_result_ids(frame, OUT, job.ids.wide, job.size.length, &job.out));
  return hk_run(frame, HK_KERNELS(thin), &job);
}
HK_REGISTER_OP(thin, .name = "guest.thin", .flags = HK_OP_CPU | HK_OP_CUDA | HK_OP_CAPTURABLE,
               .doc = "Keeps each id with a chance of one half.", HK_PARAMS(params),
               HK_RESULTS(results))

const hk_plugin *hopkit_plugin(uint32_t abi) {
  return abi == HK_ABI ? hk_registry_plugin("guest", "1") : NULL;
}
