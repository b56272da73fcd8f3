// The whole of the embedding: it loads the plugin, lends it the host's allocator and threads, and
// turns its results into objects and its failures into exceptions.
#ifndef HOPKIT_EXAMPLES_SERVE_RUNTIME_H
#define HOPKIT_EXAMPLES_SERVE_RUNTIME_H

#include <hopkit/host.h>

#include <initializer_list>
#include <stdexcept>
#include <string>

#include "examples/serve/allocator.h"
#include "examples/serve/thread_pool.h"

namespace serve {

// A call's results, in the order of the op's schema. They live as long as it does.
class Results {
 public:
  const DLTensor &operator[](int result) const { return *hk_tensor_of(&outcome_->values[result]); }

 private:
  friend class Runtime;
  struct Release {
    void operator()(hk_outcome *outcome) const {
      hk_release(outcome);
      delete outcome;
    }
  };
  std::unique_ptr<hk_outcome, Release> outcome_{new hk_outcome()};
};

class Runtime {
 public:
  Runtime(const char *library, int num_threads) : pool_(num_threads) {
    const char *why = nullptr;
    plugin_ = hk_load(library, &why);
    if (!plugin_) throw std::runtime_error(std::string("cannot load hopkit: ") + why);
    host_ = {sizeof(hk_host), num_threads, this, Allocate, ParallelFor};
  }

  Results Call(const char *op, std::initializer_list<hk_arg> args) {
    hk_call options = {};
    options.flags = HK_CALL_VERSIONED;  // results are then the allocator's own tensors
    options.host = &host_;
    Results results;
    hk_outcome &outcome = *results.outcome_;
    if (hk_invoke(plugin_, op, args.begin(), args.size(), &options, &outcome) != HK_OK) {
      throw std::runtime_error(outcome.message);
    }
    return results;
  }

  ThreadPool &pool() { return pool_; }

  // What the plugin has borrowed.
  Allocator::Counts tensors() { return allocator_.counts(); }
  int64_t num_tasks() const { return num_tasks_; }

 private:
  static DLManagedTensorVersioned *Allocate(void *self, const DLTensor *like, int32_t /*purpose*/,
                                            void * /*stream*/) {
    return static_cast<Runtime *>(self)->allocator_.Allocate(*like);
  }

  static void ParallelFor(void *self, int64_t num_tasks, hk_task_fn *fn, void *data) {
    Runtime &runtime = *static_cast<Runtime *>(self);
    runtime.num_tasks_ += num_tasks;
    runtime.pool_.Run(num_tasks, fn, data);
  }

  Allocator allocator_;
  ThreadPool pool_;
  const hk_plugin *plugin_;
  hk_host host_;
  int64_t num_tasks_ = 0;
};

}  // namespace serve

#endif
