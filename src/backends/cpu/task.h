// A step of the plan, ready to run, and what it is given while it is built and while it runs.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/weight_sources.h"
#include "backends/cpu/weights.h"
#include "base/thread_pool.h"
#include "plan/plan.h"

namespace dmlx::cpu {

// What the programs of one device share.
struct Engine {
  const Kernels& kernels;
  QuantizedKernel multiply_quantized;  // the best that the processor has, or null
  const IntegerKernels& integer;       // the best too
  const AmxKernels* amx;               // or null
  int64_t cache_bytes;                 // of one core's second level
  ThreadPool pool;
  WeightStore weights = {};
};

// An address that is known only once a run has its arguments.
struct Place {
  StorageId storage = 0;
  int64_t offset = 0;  // bytes
};

// One run's memory and threads.
struct Frame {
  std::byte* const* storages;
  std::byte* scratch;
  int64_t scratch_stride;
  ThreadPool& pool;
  Upcoming upcoming = {};  // the next weights that a later task streams

  template <class T = std::byte>
  T* at(Place place) const {
    return reinterpret_cast<T*>(storages[place.storage] + place.offset);
  }

  // Sets a note in each thread's scratch, which the thread may then keep from one item to the next.
  template <class Note>
  void hand_out(int64_t offset, const Note& note) const {
    for (int thread = 0; thread < pool.threads(); ++thread) {
      new (scratch + thread * scratch_stride + offset) Note(note);
    }
  }

  // Calls `body(item, scratch)` for each item, where `scratch` belongs to the calling thread.
  template <class Body>
  void parallel(int64_t count, const Body& body) const {
    if (count == 1) return body(0, scratch);
    const auto with_scratch = [&](int64_t item, int thread) {
      body(item, scratch + thread * scratch_stride);
    };
    pool.run(
        count,
        [](const void* closure, int64_t item, int thread) {
          (*static_cast<decltype(&with_scratch)>(closure))(item, thread);
        },
        &with_scratch, upcoming);
  }

  // Calls `body(begin, end, scratch)` over ranges that cover [0, count), where one element costs
  // about as much as moving `cost` floats.
  template <class Body>
  void parallel_ranges(int64_t count, int64_t cost, const Body& body) const {
    const int64_t ranges = range_count(count, cost);
    if (ranges == 1) return body(0, count, scratch);
    const int64_t size = ceil_div(count, ranges);
    parallel(ceil_div(count, size), [&](int64_t range, std::byte* own) {
      body(range * size, std::min(count, (range + 1) * size), own);
    });
  }

 private:
  int64_t range_count(int64_t count, int64_t cost) const {
    constexpr int64_t kLeastWork = 1 << 13;  // repays the handing over
    constexpr int64_t kMostWork = 1 << 20;   // bounds the wait for an interrupt
    const int64_t work = count * cost;
    if (work < 2 * kLeastWork) return 1;
    const int64_t threads = pool.threads();
    const int64_t wanted = std::max(std::min(work / kLeastWork, 16 * threads), work / kMostWork);
    return std::min(count, wanted > threads ? round_up(wanted, threads) : wanted);
  }
};

// Collects what the tasks of one plan need, and keeps its weights from one size to the next.
class Builder {
 public:
  Builder(Engine& engine, const Plan& plan, const CompileOptions& options);

  const Engine& engine() const { return engine_; }
  const Kernels& kernels() const { return engine_.kernels; }
  int threads() const { return engine_.pool.threads(); }
  const CompileOptions& options() const { return options_; }

  // Null where there is no AMX. Ask only for a task that would use it.
  const AmxKernels* amx() const;

  // The view's first element.
  Place place(const View& view);
  // Memory that all threads share while the current step runs.
  Place workspace(int64_t bytes);
  // The offset of memory in each thread's scratch, for as long as the current step runs.
  int64_t scratch(int64_t bytes);

  bool is_constant(const View& view) const;
  // Whether the threads' caches hold all the weights from one run to the next, as a loop's body
  // may. Fetching them ahead would then only take bandwidth.
  bool weights_stay_cached() const { return weights_stay_cached_; }
  // Of a constant. The values start at the view's first element.
  Fingerprint fingerprint(const View& view) const { return view_fingerprint(plan_, view); }
  ConstBytes values(const View& view) const;
  const Constant& constant(const View& view) const {
    return *plan_.storages[view.storage].constant;
  }
  // A constant as `pack` rearranges it, given the view's first element. `layout` names the
  // arrangement. The program keeps the result alive and shares it with the device's other programs.
  std::shared_ptr<const Weight> packed(const View& view, const Fingerprint& layout,
                                       const std::function<Weight(const std::byte*)>& pack);
  // The same, for a `make` that reads the constants itself. `key` covers their fingerprints.
  std::shared_ptr<const Weight> keep(const Fingerprint& key, const std::function<Weight()>& make);
  WeightSources& sources() { return sources_; }
  // Runs a loop of the packing on the device's threads.
  Frame packing_frame(std::byte* scratch, int64_t scratch_stride) const {
    return {nullptr, scratch, scratch_stride, engine_.pool};
  }

  struct Needs {
    int64_t workspace_bytes = 0;
    int64_t scratch_bytes = 0;
  };
  // How products are cut into blocks. A model's layers repeat, and the search is most of a resize.
  using Cuts = std::map<std::array<int64_t, 7>, std::pair<int64_t, int64_t>>;
  Cuts& cuts() { return cuts_; }
  void begin_step() { needs_ = {}; }
  void load_constants();
  int64_t weight_bytes() const { return weight_bytes_; }
  // Where a constant's values lie, or null if no task reads them as they are.
  const std::byte* constant_data(StorageId storage) const { return constants_[storage]; }
  StorageId workspace_storage() const { return static_cast<StorageId>(plan_.storages.size()); }
  const Needs& needs() const { return needs_; }  // of the current step

 private:
  Engine& engine_;
  const Plan& plan_;
  CompileOptions options_;
  std::vector<const std::byte*> constants_;  // by storage
  std::vector<StorageId> unloaded_;
  std::map<Fingerprint, std::shared_ptr<const Weight>> weights_;
  int64_t weight_bytes_ = 0;
  WeightSources sources_{plan_};
  bool weights_stay_cached_;
  Cuts cuts_;
  Needs needs_;
};

class Task {
 public:
  virtual ~Task() = default;
  virtual void run(const Frame& frame) const = 0;
  // The algorithm, where the operator has several.
  virtual std::string_view method() const { return {}; }
  // Its weights, if waiting for them is most of its work.
  virtual Upcoming streamed() const { return {}; }
};

using TaskPtr = std::unique_ptr<Task>;

TaskPtr make_elementwise(Builder& builder, const Step& step);
TaskPtr make_quantized_matmul(Builder& builder, const Step& step);
TaskPtr make_integer_product(Builder& builder, const Step& step);
TaskPtr make_integer_depthwise(Builder& builder, const Step& step);  // null unless it suits
TaskPtr make_byte_pooling(Builder& builder, const Step& step);
TaskPtr make_gather(Builder& builder, const Step& step);
TaskPtr make_scatter(Builder& builder, const Step& step);
TaskPtr make_along_axis(Builder& builder, const Step& step);  // reductions too
TaskPtr make_sort(Builder& builder, const Step& step);
TaskPtr make_norm(Builder& builder, const Step& step);
TaskPtr make_matmul(Builder& builder, const Step& step);
TaskPtr make_window(Builder& builder, const Step& step);
TaskPtr make_attention(Builder& builder, const Step& step);

}  // namespace dmlx::cpu
