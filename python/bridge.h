/* What hopkit._core lends the XLA handler, so that both obey one set of settings and report bad
 * data through one word. The two are built together, so this is no ABI. */
#ifndef HOPKIT_PYTHON_BRIDGE_H
#define HOPKIT_PYTHON_BRIDGE_H

#include "hopkit/hopkit.h"

/* It lives as long as the process. Its functions run on any thread, and never take the GIL. */
typedef struct hk_bridge {
  /* Among the ops of every loaded plugin; NULL if absent. */
  const hk_op *(*find)(const char *name);
  /* For hk_host.num_threads. */
  int32_t (*max_threads)(void);
  /* For a CUDA call: fails with the fault that an earlier call left on the device, if there is one,
   * and else sets call->fault and its tag if this call need not wait. */
  hk_status (*watch_faults)(const hk_op *op, hk_call *call);
} hk_bridge;

#endif /* HOPKIT_PYTHON_BRIDGE_H */
