// The host's threads, in the form of hk_host.parallel_for.
#ifndef HOPKIT_EXAMPLES_SERVE_THREAD_POOL_H
#define HOPKIT_EXAMPLES_SERVE_THREAD_POOL_H

#include <hopkit/hopkit.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace serve {

// It serves one caller at a time, whose thread is one of the `num_threads`.
class ThreadPool {
 public:
  explicit ThreadPool(int num_threads) {
    try {
      for (int i = 1; i < num_threads; i++) workers_.emplace_back([this] { Work(); });
    } catch (...) {
      Stop();
      throw;
    }
  }
  ~ThreadPool() { Stop(); }

  // Runs each task once, and returns when all are done.
  void Run(int64_t num_tasks, hk_task_fn *fn, void *data) noexcept {
    std::unique_lock lock(mutex_);
    job_ = {fn, data, num_tasks, num_tasks};
    wake_.notify_all();
    TakeTasks(lock);
    done_.wait(lock, [this] { return job_.num_unfinished == 0; });
  }

 private:
  struct Job {
    hk_task_fn *fn;
    void *data;
    int64_t num_waiting, num_unfinished;
  };

  void TakeTasks(std::unique_lock<std::mutex> &lock) {
    while (job_.num_waiting > 0) {
      const int64_t task = --job_.num_waiting;
      lock.unlock();
      job_.fn(job_.data, task);
      lock.lock();
      if (--job_.num_unfinished == 0) done_.notify_one();
    }
  }

  void Work() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      wake_.wait(lock, [this] { return stopping_ || job_.num_waiting > 0; });
      TakeTasks(lock);
    }
  }

  void Stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    wake_.notify_all();
    for (std::thread &worker : workers_) worker.join();
  }

  std::mutex mutex_;
  std::condition_variable wake_, done_;
  Job job_ = {};
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace serve

#endif
