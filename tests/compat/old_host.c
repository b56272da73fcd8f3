// Uses each struct of the first ABI, and one op of each family with its arguments by position.
#include <hopkit/host.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition) require(condition, __LINE__)
#define IDS(...) vector(kDLInt, (int32_t[]){__VA_ARGS__}, (int64_t[]){COUNT_OF(__VA_ARGS__)})
#define FLOATS(...) vector(kDLFloat, (float[]){__VA_ARGS__}, (int64_t[]){COUNT_OF(__VA_ARGS__)})
#define COUNT_OF(...) COUNT(((float[]){__VA_ARGS__}))
#define ARGS(...) (hk_arg[]){__VA_ARGS__}, COUNT(((hk_arg[]){__VA_ARGS__}))

static const hk_plugin *plugin;
static hk_outcome outcome;

static void require(int holds, int line) {
  if (holds) return;
  (void)fprintf(stderr, "%s:%d: failed; the last message is: %s\n", __FILE__, line,
                outcome.message);
  exit(1);
}

static DLTensor vector(DLDataTypeCode code, void *data, int64_t *length) {
  return hk_cpu_tensor(data, code, 32, 1, length);
}

static hk_arg next(const DLTensor *tensor) { return hk_tensor(NULL, tensor); }
static hk_arg number(int64_t value) { return hk_int(NULL, value); }

static hk_status run(const char *op, const hk_call *options, const hk_arg *args, size_t num_args) {
  hk_release(&outcome);
  return hk_invoke(plugin, op, args, num_args, options, &outcome);
}

static int64_t num_elements(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++) count *= tensor->shape[axis];
  return count;
}

static int gave(int result, DLTensor expected) {
  const DLTensor *found = hk_tensor_of(&outcome.values[result]);
  return found && memcmp(&found->dtype, &expected.dtype, sizeof found->dtype) == 0 &&
         num_elements(found) == *expected.shape &&
         memcmp((char *)found->data + found->byte_offset, expected.data, *expected.shape * 4) == 0;
}

typedef struct loan {
  struct DLManagedTensorVersioned tensor;
  int64_t shape[8];
} loan;

static void take_back(struct DLManagedTensorVersioned *tensor) {
  --*(int *)tensor->manager_ctx;
  free(tensor->dl_tensor.data);
  free(tensor);
}

static struct DLManagedTensorVersioned *lend(void *num_loans, const DLTensor *like, int32_t result,
                                             void *stream) {
  loan *made = calloc(1, sizeof *made);
  REQUIRE(made && like->ndim <= 8 && result >= HK_SCRATCH && !stream);
  made->tensor = (struct DLManagedTensorVersioned){{1, 0}, num_loans, take_back, 0, *like};
  made->tensor.dl_tensor.shape = memcpy(made->shape, like->shape, like->ndim * sizeof(int64_t));
  made->tensor.dl_tensor.data = malloc(num_elements(like) * like->dtype.bits / 8 + 1);
  ++*(int *)num_loans;
  return &made->tensor;
}

static void run_backwards(void *self, int64_t num_tasks, hk_task_fn *fn, void *data) {
  REQUIRE(self != NULL);
  while (num_tasks > 0) fn(data, --num_tasks);
}

// The graph has two pairs of neighbours, 0 with 2 and 1 with 3, so no result depends on the key.
static void call_each_family(const hk_call *options) {
  const DLTensor indptr = IDS(0, 1, 2, 3, 4), indices = IDS(2, 3, 0, 1), seeds = IDS(3, 0);
  const DLTensor x = FLOATS(1, 2, 4, 8);
  const hk_arg rows = next(&indptr), cols = next(&indices), key = number(7);

  REQUIRE(run("spmm.csr", options, ARGS(rows, cols, next(&x), next(&x))) == HK_OK);
  REQUIRE(gave(0, FLOATS(4, 16, 4, 16)));
  REQUIRE(run("sample.labor", options, ARGS(rows, cols, next(&seeds), number(5), key)) == HK_OK);
  REQUIRE(gave(0, IDS(3, 0)) && gave(1, IDS(1, 2)));
  REQUIRE(run("pinsage.neighbors", options,
              ARGS(rows, cols, next(&seeds), key, number(9), number(1), hk_float(NULL, 0),
                   number(2))) == HK_OK);
  REQUIRE(gave(0, IDS(1, 2)) && gave(1, IDS(3, 0)) && gave(2, IDS(9, 9)));
  REQUIRE(run("coarsen.match", options, ARGS(rows, cols, key, hk_bool("relabel", 1))) == HK_OK);
  REQUIRE(gave(0, IDS(0, 1, 0, 1)));
  REQUIRE(run("partition.permutation", options, ARGS(cols, number(2))) == HK_OK);
  REQUIRE(gave(0, IDS(0, 2, 1, 3)));
}

static void read_a_schema(void) {
  const hk_op *op = plugin->find("spmm.csr");
  REQUIRE(op && op->size >= sizeof *op && op->flags & HK_OP_CPU && op->num_params > 5);
  REQUIRE(strcmp(op->params[5].name, "reduce") == 0 && op->params[5].kinds == HK_STRING);
  REQUIRE(strcmp(op->params[5].fallback.as.s, "sum") == 0);
  REQUIRE(op->num_results >= 3 && op->results[2].flags & HK_PARAM_OPTIONAL);
  int num_listings = 0;
  for (uint32_t i = 0; i < plugin->num_ops; i++) num_listings += plugin->ops[i] == op;
  REQUIRE(num_listings == 1 && *plugin->describe_rule(1));
}

static void fail_and_infer(void) {
  const DLTensor indptr = IDS(0, 1), indices = IDS(9), x = FLOATS(1);
  const hk_arg args[] = {next(&indptr), next(&indices), next(&x), hk_string("reduce", "max")};
  REQUIRE(run("spmm.csr", NULL, args, COUNT(args)) == HK_ERR_INDEX);
  REQUIRE(strstr(outcome.message, "indices") != NULL);
  REQUIRE(run("spmm.csr", &(hk_call){.flags = HK_CALL_INFER}, args, COUNT(args)) == HK_OK);
  REQUIRE(outcome.values[0].kind == HK_MANAGED && !outcome.values[0].as.managed->dl_tensor.data);
}

int main(void) {
  plugin = hk_load(getenv("HOPKIT_LIBRARY"), NULL);
  REQUIRE(plugin && plugin->size >= sizeof *plugin && strcmp(plugin->name, "hopkit") == 0);
  read_a_schema();
  call_each_family(NULL);

  int num_loans = 0;
  const hk_host host = {sizeof host, 2, &num_loans, lend, run_backwards, HK_HOST_RESULTS_ONLY};
  call_each_family(&(hk_call){.flags = HK_CALL_VERSIONED, .host = &host});
  REQUIRE(outcome.values[0].kind == HK_VERSIONED && num_loans == 2);

  fail_and_infer();
  hk_release(&outcome);
  REQUIRE(num_loans == 0);
  return 0;
}
