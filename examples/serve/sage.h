// GraphSAGE's forward pass for some nodes, over only the part of the graph that reaches them. A
// layer is W_l mean(x[u]) + b + W_r x[v], over edges u -> v, and a ReLU comes between two layers.
// hopkit finds the neighbourhoods and takes the means; the dense products are the host's.
#ifndef HOPKIT_EXAMPLES_SERVE_SAGE_H
#define HOPKIT_EXAMPLES_SERVE_SAGE_H

#include "examples/serve/model.h"
#include "examples/serve/runtime.h"

namespace serve {

// Lends a vector as rows of `width` values, or as a list if that is 0.
class View {
 public:
  template <typename T>
  explicit View(const std::vector<T> &values, int64_t width = 0)
      : shape_{static_cast<int64_t>(values.size()) / (width ? width : 1), width},
        tensor_(hk_cpu_tensor(const_cast<T *>(values.data()),
                              std::is_integral_v<T> ? kDLInt : kDLFloat, 8 * sizeof(T),
                              width ? 2 : 1, shape_)) {}
  View(const View &) = delete;

  const DLTensor *get() const { return &tensor_; }

 private:
  int64_t shape_[2];
  DLTensor tensor_;
};

struct Projection {
  const Layer &layer;
  bool relu;
  const float *mean, *x;
  float *out;
};

inline void ProjectRow(void *data, int64_t row) {
  const auto &[layer, relu, mean, x, out] = *static_cast<const Projection *>(data);
  for (int64_t i = 0; i < layer.out_width; i++) {
    float sum = layer.bias[i];
    for (int64_t j = 0, width = layer.in_width; j < width; j++) {
      sum += layer.neighbor_weight[i * width + j] * mean[row * width + j] +
             layer.root_weight[i * width + j] * x[row * width + j];
    }
    out[row * layer.out_width + i] = relu && sum < 0 ? 0 : sum;
  }
}

// A row of logits for each of `nodes`, which must not be negative: to the plugin, -1 is padding.
inline std::vector<float> Logits(Runtime &runtime, const Model &model,
                                 const std::vector<int64_t> &nodes) {
  enum { kNodes, kIndptr, kIndices };  // of sample.block's results
  const View indptr(model.indptr), indices(model.indices), asked(nodes);

  // From the last layer back: a block's nodes start with its targets, and are the next targets.
  std::vector<Results> blocks(model.layers.size());
  const DLTensor *needed = asked.get();
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block) {
    *block = runtime.Call("sample.block",
                          {hk_tensor("indptr", indptr.get()), hk_tensor("indices", indices.get()),
                           hk_tensor("targets", needed), hk_int("fanout", -1), hk_int("key", 0)});
    needed = &(*block)[kNodes];
  }

  const int64_t width = model.layers[0].in_width;
  std::vector<float> x(needed->shape[0] * width);
  for (int64_t i = 0; i < needed->shape[0]; i++) {
    const int64_t node = static_cast<const int64_t *>(needed->data)[i];
    std::copy_n(&model.features[node * width], width, &x[i * width]);
  }

  for (size_t i = 0; i < blocks.size(); i++) {
    const Layer &layer = model.layers[i];
    const View sources(x, layer.in_width);
    const Results mean =
        runtime.Call("spmm.csr", {hk_tensor("indptr", &blocks[i][kIndptr]),
                                  hk_tensor("indices", &blocks[i][kIndices]),
                                  hk_tensor("x", sources.get()), hk_string("reduce", "mean")});
    const int64_t num_rows = mean[0].shape[0];
    std::vector<float> out(num_rows * layer.out_width);
    Projection job = {layer, i + 1 < blocks.size(), static_cast<const float *>(mean[0].data),
                      x.data(), out.data()};
    runtime.pool().Run(num_rows, ProjectRow, &job);
    x = std::move(out);
  }
  return x;
}

}  // namespace serve

#endif
