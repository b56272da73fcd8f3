// PageRank as one sparse product per iteration.
//
// Let P[v][u] be 1 / (out-degree of u) for each edge u -> v. Teleports and nodes with no edges out
// add the same amount to every node, so the ranks are the solution of y = d P y + 1, scaled to sum
// to 1. One more node, which always holds 1 and has an edge to
// every node, supplies the constant. An iteration is then spmm.csr alone and never leaves the
// device, and this file needs no CUDA of its own.
#include "examples/pagerank/pagerank.h"

#include <math.h>
#include <stdlib.h>

#include "examples/pagerank/support.h"

static const double damping = 0.85;
static const double tolerance = 1e-10;  // on the relative L1 change between two checks

// The error shrinks by the damping or more each time, and 0.85^200 is below 1e-14.
enum { ITERATIONS_PER_CHECK = 10, MAX_ITERATIONS = 200 };

// The matrix of the iteration, in host memory. Row v lists the nodes that v draws from.
typedef struct matrix {
  int64_t num_rows;
  int64_t num_slots;
  int64_t *indptr;
  int32_t *indices;
  double *weights;
} matrix;

// The tensors that the iteration keeps on its device. It goes back and forth between Y and NEXT_Y.
enum { INDPTR, INDICES, WEIGHTS, PLAN, Y, NEXT_Y, NUM_TENSORS };

typedef struct solver {
  const plugin *host;
  hk_outcome tensors[NUM_TENSORS];
} solver;

static const DLTensor *tensor(const solver *self, int which) {
  return result_of(&self->tensors[which], 0);
}

// Builds the matrix from the graph in CSR form, dropping repeated edges.
static matrix make_matrix(const graph *input, const int64_t *indptr, const int64_t *sources) {
  const int64_t constant = input->num_nodes;
  matrix out = {.num_rows = constant + 1};
  out.indptr = allocate(out.num_rows + 1, sizeof *out.indptr);
  out.indices = allocate(input->num_edges + out.num_rows, sizeof *out.indices);
  struct {
    int32_t out_degree;
    int32_t last_row_plus_one;
  } *nodes = allocate(out.num_rows, sizeof *nodes);

  for (int64_t row = 0; row < out.num_rows; row++) {
    for (int64_t slot = indptr[row]; slot < indptr[row + 1]; slot++) {
      const int64_t source = sources[slot];
      if (nodes[source].last_row_plus_one == row + 1) continue;
      nodes[source].last_row_plus_one = (int32_t)(row + 1);
      nodes[source].out_degree++;
      out.indices[out.num_slots++] = (int32_t)source;
    }
    out.indices[out.num_slots++] = (int32_t)constant;
    out.indptr[row + 1] = out.num_slots;
  }

  out.weights = allocate(out.num_slots, sizeof *out.weights);
  for (int64_t slot = 0; slot < out.num_slots; slot++) {
    const int32_t source = out.indices[slot];
    out.weights[slot] = source == constant ? 1 : damping / nodes[source].out_degree;
  }
  free(nodes);
  return out;
}

// The conversion runs on the CPU, because make_matrix reads its result.
static bool build_matrix(const solver *self, const graph *input, matrix *out) {
  int64_t num_edges = input->num_edges;
  const DLTensor rows = hk_cpu_tensor(input->targets, kDLInt, 64, 1, &num_edges);
  const DLTensor cols = hk_cpu_tensor(input->sources, kDLInt, 64, 1, &num_edges);
  const hk_arg args[] = {hk_tensor("rows", &rows), hk_tensor("cols", &cols),
                         hk_int("num_rows", input->num_nodes + 1)};
  hk_outcome csr;
  if (!plugin_call_on_cpu(self->host, "graph.coo_to_csr", args, COUNT_OF(args), &csr)) return false;
  *out = make_matrix(input, result_of(&csr, 0)->data, result_of(&csr, 1)->data);
  hk_release(&csr);
  return true;
}

static bool upload(solver *self, int which, void *data, DLDataTypeCode code, int bits,
                   int64_t length) {
  return plugin_upload(self->host, data, code, bits, length, &self->tensors[which]);
}

static bool plan(solver *self, int64_t num_cols) {
  const hk_arg args[] = {hk_tensor("indptr", tensor(self, INDPTR)),
                         hk_tensor("indices", tensor(self, INDICES)), hk_int("num_cols", num_cols)};
  return plugin_call(self->host, "spmm.plan", args, COUNT_OF(args), &self->tensors[PLAN]);
}

// Puts the matrix, its plan and the first guess on the device.
static bool prepare(solver *self, const graph *input, ranking *out) {
  matrix m;
  if (!build_matrix(self, input, &m)) return false;
  out->num_repeats = input->num_edges - (m.num_slots - m.num_rows);
  out->ranks = allocate(m.num_rows, sizeof *out->ranks);
  // This guess already has the solution's sum if every node has an edge out.
  for (int64_t node = 0; node < input->num_nodes; node++) out->ranks[node] = 1 / (1 - damping);
  out->ranks[input->num_nodes] = 1;

  const bool ok = upload(self, INDPTR, m.indptr, kDLInt, 64, m.num_rows + 1) &&
                  upload(self, INDICES, m.indices, kDLInt, 32, m.num_slots) &&
                  upload(self, WEIGHTS, m.weights, kDLFloat, 64, m.num_slots) &&
                  upload(self, Y, out->ranks, kDLFloat, 64, m.num_rows) &&
                  upload(self, NEXT_Y, out->ranks, kDLFloat, 64, m.num_rows) &&
                  plan(self, m.num_rows);
  free(m.indptr);
  free(m.indices);
  free(m.weights);
  return ok;
}

// Passing a tensor as "out" makes the op write there, so an iteration allocates no result.
static bool multiply(const solver *self, int from, int to) {
  const hk_arg args[] = {
      hk_tensor("indptr", tensor(self, INDPTR)), hk_tensor("indices", tensor(self, INDICES)),
      hk_tensor("w", tensor(self, WEIGHTS)),     hk_tensor("plan", tensor(self, PLAN)),
      hk_tensor("x", tensor(self, from)),        hk_tensor("out", tensor(self, to))};
  hk_outcome nothing;
  return plugin_call(self->host, "spmm.csr", args, COUNT_OF(args), &nothing);
}

static bool iterate(const solver *self, int64_t num_nodes, ranking *out) {
  double *latest = allocate(num_nodes + 1, sizeof *latest);
  double sum = 0;
  double change = INFINITY;
  bool ok = true;
  while (change > tolerance * sum && out->num_iterations < MAX_ITERATIONS) {
    for (int i = 0; ok && i < ITERATIONS_PER_CHECK; i += 2) {
      ok = multiply(self, Y, NEXT_Y) && multiply(self, NEXT_Y, Y);
    }
    ok = ok && plugin_download(self->host, tensor(self, Y), latest);
    if (!ok) break;
    out->num_iterations += ITERATIONS_PER_CHECK;
    sum = change = 0;
    for (int64_t node = 0; node < num_nodes; node++) {
      sum += latest[node];
      change += fabs(latest[node] - out->ranks[node]);
      out->ranks[node] = latest[node];
    }
  }
  for (int64_t node = 0; ok && node < num_nodes; node++) out->ranks[node] /= sum;
  free(latest);
  return ok;
}

bool pagerank(const plugin *host, const graph *input, ranking *out) {
  if (input->num_nodes > INT32_MAX) return FAIL("the graph has more than %d nodes", INT32_MAX);
  solver self = {.host = host};
  const double start = now();
  bool ok = prepare(&self, input, out);
  const double prepared = now();
  ok = ok && iterate(&self, input->num_nodes, out);
  out->prepare_seconds = prepared - start;
  out->iterate_seconds = now() - prepared;
  for (int i = 0; i < NUM_TENSORS; i++) hk_release(&self.tensors[i]);
  return ok;
}
