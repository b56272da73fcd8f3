/* Asks a library for its plugin, and checks what the binding relies on in structs that a third
 * party may have filled by hand. */
#include "python/core/core.h"

/* The sizes that these structs had in ABI 1. */
#define FIRST_PLUGIN_SIZE (offsetof(hk_plugin, describe_rule) + sizeof(void *))
#define FIRST_OP_SIZE (offsetof(hk_op, call) + sizeof(void *))

/* Each flaw_of_* gives NULL, or the rule that is broken. */

static const char *flaw_of_params(const hk_param *params, uint32_t count) {
  if (count > 0 && !params) return "params and results must be as long as their counts";
  for (uint32_t i = 0; i < count; i++) {
    const hk_value *fallback = &params[i].fallback;
    if (!params[i].name) return "each parameter and result needs a name";
    if (fallback->kind == HK_STRING && !fallback->as.s) return "a fallback string is NULL";
  }
  return NULL;
}

static const char *flaw_of_op(const hk_op *op) {
  if (!op) return "it is NULL";
  if (op->size < FIRST_OP_SIZE) return "size must be sizeof(hk_op)";
  if (!op->name || !op->call) return "name and call must be set";
  _Static_assert(HK_OUTCOME_VALUES == 16, "the message quotes it");
  if (op->num_results > HK_OUTCOME_VALUES) return "Python takes no more than 16 results";
  const char *flaw = flaw_of_params(op->params, op->num_params);
  return flaw ? flaw : flaw_of_params(op->results, op->num_results);
}

static const char *flaw_of_plugin(const hk_plugin *plugin) {
  if (plugin->size < FIRST_PLUGIN_SIZE) return "size must be sizeof(hk_plugin)";
  if (!plugin->name || !plugin->version || !plugin->find || !plugin->describe_rule) {
    return "name, version, find and describe_rule must be set";
  }
  return plugin->ops && plugin->num_ops > 0 ? NULL : "it has no ops";
}

static int check_structs(const hk_plugin *plugin) {
  const char *flaw = flaw_of_plugin(plugin);
  if (flaw) {
    PyErr_Format(PyExc_ImportError, "its hk_plugin is malformed: %s", flaw);
    return -1;
  }
  for (uint32_t i = 0; i < plugin->num_ops; i++) {
    flaw = flaw_of_op(plugin->ops[i]);
    if (!flaw && i > 0 && strcmp(plugin->ops[i - 1]->name, plugin->ops[i]->name) >= 0) {
      flaw = "ops must be sorted by name, with none repeated";
    }
    if (!flaw) continue;
    PyErr_Format(PyExc_ImportError, "its ops[%u] is malformed: %s", i, flaw);
    return -1;
  }
  return 0;
}

const hk_plugin *hk_py_plugin_of(void *library) {
  void *symbol = dlsym(library, "hopkit_plugin");
  if (!symbol) {
    PyErr_SetString(PyExc_ImportError, "it does not export hopkit_plugin, so it is no plugin");
    return NULL;
  }
  hk_entry_fn *entry;
  memcpy((void *)&entry, (const void *)&symbol, sizeof entry);
  const hk_plugin *plugin = entry(HK_ABI);
  if (!plugin) {
    PyErr_Format(PyExc_ImportError, "it does not serve ABI %d, which this hopkit needs", HK_ABI);
    return NULL;
  }
  return check_structs(plugin) < 0 ? NULL : plugin;
}
