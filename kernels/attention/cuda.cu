#include "kernels/attention/attention.h"

hk_status hk_attention_cuda(hk_context *, const void *) { return HK_ERR_UNSUPPORTED; }
