// Serves a trained GraphSAGE with no Python; see docs/embedding.md.
#include <charconv>
#include <cinttypes>
#include <iostream>

#include "examples/serve/sage.h"

namespace serve {
namespace {

constexpr char kUsage[] =
    "usage: serve LIBHOPKIT.so MODEL THREADS\n"
    "Each line of the input is a request: node ids, with spaces between them. Each node is\n"
    "answered by a line with its id and its logits. export.py writes MODEL.\n";
constexpr int64_t kMaxThreads = 1024;

int64_t NumberIn(const std::string &word, const char *what, int64_t least, int64_t most) {
  int64_t number = 0;
  const char *end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data(), end, number);
  if (error == std::errc() && stop == end && number >= least && number <= most) return number;
  throw std::runtime_error(std::string(what) + " is '" + word + "'; must be an integer from " +
                           std::to_string(least) + " to " + std::to_string(most));
}

void Answer(Runtime &runtime, const Model &model, const std::string &request) {
  constexpr char kSpaces[] = " \t\r";
  const int64_t last_node = static_cast<int64_t>(model.indptr.size()) - 2;
  std::vector<int64_t> nodes;
  for (size_t begin = request.find_first_not_of(kSpaces); begin != std::string::npos;) {
    const size_t end = request.find_first_of(kSpaces, begin);
    nodes.push_back(NumberIn(request.substr(begin, end - begin), "a node", 0, last_node));
    begin = request.find_first_not_of(kSpaces, end);
  }
  const std::vector<float> logits = Logits(runtime, model, nodes);
  const size_t num_classes = model.layers.back().out_width;
  for (size_t i = 0; i < nodes.size(); i++) {
    std::printf("%" PRId64, nodes[i]);
    for (size_t j = 0; j < num_classes; j++) std::printf(" %.9g", logits[i * num_classes + j]);
    std::printf("\n");
  }
}

// A request that fails is reported, and the next is served. Returns whether none failed.
bool Serve(Runtime &runtime, const Model &model) {
  bool all_answered = true;
  std::string request;
  for (int64_t line = 1; std::getline(std::cin, request); line++) {
    try {
      Answer(runtime, model, request);
    } catch (const std::exception &error) {
      std::fprintf(stderr, "serve: line %" PRId64 ": %s\n", line, error.what());
      all_answered = false;
    }
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the answer");
  }
  const Allocator::Counts tensors = runtime.tensors();
  std::fprintf(stderr,
               "hopkit borrowed %" PRId64 " tensors (%" PRId64 " reused, %" PRId64
               " returned) and ran %" PRId64 " tasks on the host's threads\n",
               tensors.lent, tensors.reused, tensors.returned, runtime.num_tasks());
  return all_answered;
}

}  // namespace
}  // namespace serve

int main(int argc, char **argv) try {
  if (argc != 4) {
    std::fputs(serve::kUsage, stderr);
    return 2;
  }
  serve::Runtime runtime(argv[1], serve::NumberIn(argv[3], "THREADS", 1, serve::kMaxThreads));
  return serve::Serve(runtime, serve::ReadModel(argv[2])) ? 0 : 1;
} catch (const std::exception &error) {
  std::fprintf(stderr, "serve: %s\n", error.what());
  return 1;
}
