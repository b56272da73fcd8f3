// A plugin for test_plugins.py, whose ops show what the binding lends them and how it takes their
// mistakes. FLAW is a statement that spoils it.
#include <hopkit/hopkit.h>

#ifndef PREFIX
#define PREFIX "probe"
#endif
#ifndef FLAW
#define FLAW
#endif

static hk_status borrowed(const hk_op *op, const hk_call *call) {
  static const DLTensor tensor;
  call->results[0] = (hk_value){HK_TENSOR, 0, {.tensor = &tensor}};
  return HK_OK;
}

static hk_status silent(const hk_op *op, const hk_call *call) { return 99; }

static hk_status threads(const hk_op *op, const hk_call *call) {
  call->results[0] = (hk_value){HK_INT, 0, {call->host->num_threads}};
  return HK_OK;
}

static hk_param params[] = {{"x", NULL, NULL, HK_TENSOR, HK_PARAM_OPTIONAL}};
static hk_param results[] = {{"out", NULL, NULL, HK_INT | HK_TENSOR}};

#define OP(name) {sizeof(hk_op), HK_OP_CPU, PREFIX "." #name, NULL, params, results, 1, 1, name}
static hk_op ops[] = {OP(borrowed), OP(silent), OP(threads)};
static const hk_op *list[] = {&ops[0], &ops[1], &ops[2]};

static const hk_op *find(const char *name) {
  for (int i = 0; i < 3; i++) {
    if (__builtin_strcmp(ops[i].name, name) == 0) return &ops[i];
  }
  return NULL;
}

static const char *describe_rule(uint32_t rule) { return "a rule"; }

const hk_plugin *hopkit_plugin(uint32_t abi) {
  static hk_plugin plugin = {sizeof plugin, 3, PREFIX, "1", list, find, describe_rule};
  FLAW;
  return abi == HK_ABI ? &plugin : NULL;
}
