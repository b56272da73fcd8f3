// A trained GraphSAGE with its graph, and the reader of the file whose format export.py gives.
#ifndef HOPKIT_EXAMPLES_SERVE_MODEL_H
#define HOPKIT_EXAMPLES_SERVE_MODEL_H

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace serve {

struct Layer {
  int64_t in_width, out_width;
  std::vector<float> neighbor_weight, bias, root_weight;  // weights are [out_width, in_width]
};

// The ids are as the file had them: the plugin checks each one that it reads.
struct Model {
  std::vector<int64_t> indptr, indices;
  std::vector<float> features;
  std::vector<Layer> layers;  // at least one
};

// Reads arrays in turn. It believes no size that is more than the rest of the file.
class ArrayReader {
 public:
  explicit ArrayReader(const char *path) : path_(path), file_(std::fopen(path, "rb"), std::fclose) {
    struct stat status = {};
    if (!file_ || fstat(fileno(file_.get()), &status) != 0) Refuse(std::strerror(errno));
    if (!S_ISREG(status.st_mode)) Refuse("it is not a regular file");
    bytes_left_ = status.st_size;
    for (uint32_t byte = 0; byte < 256; byte++) {
      uint32_t crc = byte;
      for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
      crc_table_[byte] = crc;
    }
  }

  // `rows` must be positive.
  template <typename T>
  std::vector<T> Read(const char *what, uint64_t columns, uint64_t rows = 1) {
    const bool fits = columns <= bytes_left_ / sizeof(T) / rows;
    std::vector<T> values(fits ? rows * columns : 0);
    if (!fits || !ReadBytes(values.data(), values.size() * sizeof(T))) {
      Refuse(std::string("it is truncated or corrupt: it ends within ") + what);
    }
    return values;
  }

  // Reads the CRC-32 of all that came before, which ends the file.
  void Finish() {
    const uint32_t expected = ~crc_;
    if (Read<uint32_t>("the checksum", 1)[0] != expected || bytes_left_ > 0) {
      Refuse("it is corrupt: it does not end with its checksum");
    }
  }

  [[noreturn]] void Refuse(const std::string &reason) const {
    throw std::runtime_error("cannot read " + path_ + ": " + reason);
  }

 private:
  bool ReadBytes(void *to, uint64_t count) {
    if (count > 0 && std::fread(to, count, 1, file_.get()) != 1) return false;
    const auto *bytes = static_cast<const uint8_t *>(to);
    for (uint64_t i = 0; i < count; i++) crc_ = crc_ >> 8 ^ crc_table_[(crc_ ^ bytes[i]) & 0xff];
    bytes_left_ -= count;
    return true;
  }

  std::string path_;
  std::unique_ptr<FILE, int (*)(FILE *)> file_;
  uint64_t bytes_left_;
  uint32_t crc_table_[256], crc_ = ~uint32_t{0};
};

inline Model ReadModel(const char *path) {
  ArrayReader file(path);
  if (std::memcmp(file.Read<char>("the header", 8).data(), "HKSAGE01", 8) != 0) {
    file.Refuse("it is not a model that export.py wrote");
  }
  const auto counts = file.Read<int64_t>("the header", 3);
  const int64_t num_nodes = counts[0], num_edges = counts[1], num_layers = counts[2];
  if (num_nodes < 1 || num_layers < 1) file.Refuse("it is corrupt: it has no nodes or no layers");
  const auto widths = file.Read<int64_t>("the widths", num_layers + uint64_t{1});
  if (*std::min_element(widths.begin(), widths.end()) < 1) {
    file.Refuse("it is corrupt: a width is not positive");
  }
  Model model;
  model.indptr = file.Read<int64_t>("the graph", num_nodes + uint64_t{1});
  model.indices = file.Read<int64_t>("the graph", num_edges);
  model.features = file.Read<float>("the features", widths[0], num_nodes);
  for (int64_t i = 0; i < num_layers; i++) {
    const int64_t in = widths[i], out = widths[i + 1];
    model.layers.push_back({in, out, file.Read<float>("the weights", in, out),
                            file.Read<float>("the weights", out),
                            file.Read<float>("the weights", in, out)});
  }
  file.Finish();
  return model;
}

}  // namespace serve

#endif
