/* The hopkit plugin ABI.
 *
 * A host dlopens libhopkit.so, calls its one exported symbol, finds ops by name, and exchanges
 * tensors through DLPack. docs/abi.md gives the rules and their reasons; hopkit/host.h has inline
 * helpers that make a call a few lines.
 *
 * A struct that starts with `size` grows only at its end, and zero in a new field means "as
 * before". The other structs never change. */
#ifndef HOPKIT_HOPKIT_H
#define HOPKIT_HOPKIT_H

#include <dlpack/dlpack.h> /* any 1.x; only the 1.0 layouts appear below */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HK_ABI 1

/* A code that the host does not know is a failure. */
typedef int32_t hk_status;
enum {
  HK_OK = 0,
  HK_ERR_ARGUMENT = 1,    /* a name, shape, value or device breaks the op's rules */
  HK_ERR_INDEX = 2,       /* an id or offset inside a tensor is out of range */
  HK_ERR_CAPACITY = 3,    /* a result does not fit the capacity given */
  HK_ERR_MEMORY = 4,      /* an allocation failed */
  HK_ERR_UNSUPPORTED = 5, /* a layout, device or request that this build does not serve */
  HK_ERR_WOULD_SYNC = 6,  /* the call has to wait for the device, and may not */
  HK_ERR_DEVICE = 7       /* CUDA is unavailable or reported an error */
};

/* Kinds of value. They are bits so that a parameter can admit several. */
enum {
  HK_NONE = 0,
  HK_BOOL = 1,
  HK_INT = 2,
  HK_FLOAT = 4,
  HK_STRING = 8,
  HK_TENSOR = 16,
  HK_MANAGED = 32,
  HK_VERSIONED = 64
};

/* An argument or a result. An argument is borrowed: its deleter is never called. The caller owns a
 * tensor result and frees it through its deleter, on any thread, even after dlclose. A string
 * result lives as long as the process. */
typedef struct hk_value {
  uint32_t kind;
  uint32_t zero; /* must be 0 */
  union {
    int64_t i;                                  /* HK_BOOL, HK_INT */
    double f;                                   /* HK_FLOAT */
    const char *s;                              /* HK_STRING */
    const DLTensor *tensor;                     /* HK_TENSOR */
    DLManagedTensor *managed;                   /* HK_MANAGED */
    struct DLManagedTensorVersioned *versioned; /* HK_VERSIONED */
  } as;
} hk_value;

/* Arguments bind as in Python: those with a NULL name by position, and then the named ones. A
 * tensor passed under a result's name is that result's destination. */
typedef struct hk_arg {
  const char *name;
  hk_value value;
} hk_arg;

enum { HK_SCRATCH = -1 };
enum {
  HK_HOST_RESULTS_ONLY = 1 /* `alloc` is not asked for scratch; the plugin allocates its own */
};

typedef void hk_task_fn(void *data, int64_t task);

/* What a host lends to a call. All of it is optional, and it is used only during the call and only
 * from the calling thread. */
typedef struct hk_host {
  uint32_t size;       /* sizeof(hk_host) */
  int32_t num_threads; /* the most CPU threads to use; 0 lets the plugin decide */
  void *self;          /* passed back to the callbacks */
  /* Returns a compact, writable tensor with the shape, type and device of `like`, or NULL if out
   * of memory. `result_or_scratch` is an index into the op's results, or HK_SCRATCH. Scratch is
   * deleted before the call returns, while kernels may still be running, so CUDA memory must be
   * allocated and freed in the order of `stream`. */
  struct DLManagedTensorVersioned *(*alloc)(void *self, const DLTensor *like,
                                            int32_t result_or_scratch, void *stream);
  /* Runs each task once, in any order, perhaps serially, and returns when all are done. */
  void (*parallel_for)(void *self, int64_t num_tasks, hk_task_fn *fn, void *data);
  uint64_t flags; /* HK_HOST_* */
} hk_host;

enum {
  /* Check the arguments and describe the results, reading no data and touching no device. Inputs
   * may have NULL data. Results have NULL data, and extent -1 where the data decides it. */
  HK_CALL_INFER = 1,
  /* Fail with HK_ERR_WOULD_SYNC rather than wait for the device. Implied under graph capture.
   * Results that the plugin allocates are outside its reach: they come from cudaMalloc. */
  HK_CALL_NO_SYNC = 2,
  /* Tensor results are HK_VERSIONED instead of HK_MANAGED. */
  HK_CALL_VERSIONED = 4
};

/* One call. Zero it, then set `size`; if that is too small, the op fails and touches nothing. */
typedef struct hk_call {
  uint32_t size;       /* sizeof(hk_call) */
  uint32_t flags;      /* HK_CALL_* */
  const hk_host *host; /* may be NULL */
  DLDevice device;     /* zero: the device of the first CUDA argument, else the CPU */
  void *stream;        /* a cudaStream_t; NULL is the legacy default stream */
  const hk_arg *args;  /* inputs, attributes and destinations */
  /* Written, never read. Entry i is the op's result i, or HK_NONE if it went to a destination, was
   * not asked for, or the call failed. */
  hk_value *results;
  uint32_t num_args;
  uint32_t num_results; /* the room in `results` */
  /* Where a CUDA op reports bad data instead of waiting for its kernels; see HK_FAULT_STATUS. It
   * must be device-writable (runtime.fault_word makes one), and it stays set until the host zeroes
   * it. With NULL the op waits and returns the error. CPU ops always return their errors. */
  uint64_t *fault;
  uint32_t tag;          /* stored with a fault, to tell which call it came from */
  uint32_t message_size; /* the room in `message` */
  char *message;         /* NUL-terminated on failure; may be NULL */
} hk_call;

/* The fields of a non-zero fault word. */
#define HK_FAULT_STATUS(word) ((hk_status)((word) & 0xff))
#define HK_FAULT_PARAMETER(word) ((uint32_t)((word) >> 8 & 0xff)) /* an index into op->params */
#define HK_FAULT_RULE(word) ((uint32_t)((word) >> 16 & 0xffff))   /* see hk_plugin.describe_rule */
#define HK_FAULT_TAG(word) ((uint32_t)((word) >> 32))

enum {
  HK_PARAM_OPTIONAL = 1,    /* a parameter that may be left out; a result that is not always made */
  HK_PARAM_ON_HOST = 2,     /* a tensor that the CPU can read, whatever the call's device */
  HK_PARAM_MUTATED = 4,     /* an input that the op writes to */
  HK_PARAM_DATA_SIZED = 8,  /* a result whose extent depends on the data */
  HK_PARAM_ANY_DEVICE = 16, /* an input that need not be on the call's device */
  HK_PARAM_BITS = 32 /* an integer that is 64 raw bits, so that it may also be given unsigned */
};

/* A parameter or a result of an op. */
typedef struct hk_param {
  const char *name;
  const char *doc;
  const char *allowed; /* "int32|int64" for a tensor, "sum|max" for a string, or NULL for any */
  uint32_t kinds;      /* HK_TENSOR admits both managed kinds too */
  uint32_t flags;      /* HK_PARAM_* */
  hk_value fallback;   /* used when the argument is absent or HK_NONE */
} hk_param;

enum {
  HK_OP_CPU = 1,
  HK_OP_CUDA = 2, /* this build has CUDA code for the op */
  /* Runs without waiting for the device given `fault` and, if it has HK_PARAM_DATA_SIZED results,
   * their capacities; and under graph capture given destinations or `host->alloc` as well. Other
   * ops wait for the device even when `fault` is set. */
  HK_OP_CAPTURABLE = 4
};

/* An op. It is immutable and lives as long as the process. */
typedef struct hk_op {
  uint32_t size;
  uint32_t flags; /* HK_OP_* */
  const char *name;
  const char *doc;
  const hk_param *params;
  const hk_param *results;
  uint32_t num_params;
  uint32_t num_results;
  /* Re-entrant, from any thread. On CUDA, inputs must be ready in the order of `call->stream`, and
   * results are ready in that order. */
  hk_status (*call)(const struct hk_op *op, const hk_call *call);
} hk_op;

typedef struct hk_plugin {
  uint32_t size;
  uint32_t num_ops;
  const char *name;
  const char *version;
  const hk_op *const *ops;                /* sorted by name */
  const hk_op *(*find)(const char *name); /* NULL if absent */
  /* The rule that a fault word's HK_FAULT_RULE stands for, as a sentence; never NULL. */
  const char *(*describe_rule)(uint32_t rule);
} hk_plugin;

/* Returns NULL if the plugin does not serve `abi`. Pass HK_ABI. */
typedef const hk_plugin *hk_entry_fn(uint32_t abi);

/* The one exported symbol. */
hk_entry_fn hopkit_plugin;

#ifdef __cplusplus
}
#endif
#endif /* HOPKIT_HOPKIT_H */
