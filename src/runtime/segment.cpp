#include "runtime/segment.h"

#include <algorithm>
#include <chrono>

#include "compiler.h"

namespace dmlx {
namespace {

constexpr size_t kMostVariants = 32;
constexpr size_t kMostEntries = 64;
constexpr size_t kMostReasons = 64;
// Executables that share no workspace may together hold this much, or 4 times the largest.
constexpr int64_t kFreeBytes = int64_t{256} << 20;
// A size is compiled for itself once it has had this many calls, and this share of them all.
constexpr int64_t kHotCalls = 8;
constexpr int64_t kHotOneIn = 12;

void refuse_unsupported(const Graph& graph, const Backend& backend) {
  const std::vector<std::string> nodes = unsupported_nodes(graph, backend);
  if (nodes.empty()) return;
  std::string list;
  for (const std::string& node : nodes) list += "\n  " + node;
  fail(ErrorKind::Unsupported, "{} ({}) cannot run {} node(s):{}", backend.info().id,
       backend.info().name, nodes.size(), list);
}

// With numbers for all its sizes, the graph gives the error that a fixed one would.
Graph specialize_or_explain(const Graph& graph, Pinning pinning) {
  try {
    return specialize(graph, pinning);
  } catch (const Error&) {
    if (pinning != Pinning::All) specialize(graph, Pinning::All);
    throw;
  }
}

const Condition* broken_guard(const std::vector<Condition>& guards, SizeValues& values) {
  for (const Condition& guard : guards) {
    if (!values.holds(guard)) return &guard;
  }
  return nullptr;
}

}  // namespace

Segment::Segment(Graph graph, Target& target)
    : graph_(std::move(graph)), target_(target), symbols_(symbols_of(graph_)) {
  for (const NodeId id : graph_.outputs()) output_types_.push_back(graph_[id].dtype);
  if (!symbols_.empty()) return;
  SizeValues none;
  latest_ = make_entry(none).sized;
  graph_ = {};
}

Segment::Variant Segment::compile(SizeValues& values, Pinning pinning) const {
  Backend& backend = target_.device.backend();
  const Assumptions assumptions(values);
  const Graph prepared = prepare(specialize_or_explain(graph_, pinning), backend, target_.options);
  refuse_unsupported(prepared, backend);
  Variant variant;
  variant.compiled =
      target_.device.own(backend.compile(prepared, target_.options, target_.workspace));
  for (size_t i = 0; i < prepared.outputs().size(); ++i) {
    variant.output_shapes.push_back(prepared[prepared.outputs()[i]].shape);
    variant.in_place_inputs.push_back(in_place_input(prepared, i));
  }
  variant.is_fixed = symbols_of(prepared).empty();
  variant.guards = assumptions.guards();
  return variant;
}

SizedPtr Segment::resize(const Variant& variant, SizeValues& values) const {
  Sized sized{target_.device.own(variant.compiled->resize(values)), {}, variant.in_place_inputs};
  for (const Sizes& shape : variant.output_shapes) sized.output_shapes.push_back(values(shape));
  return std::make_shared<const Sized>(std::move(sized));
}

void Segment::count_compile(std::string reason) {
  Statistics& statistics = target_.statistics;
  ++statistics.compiles;
  if (!reason.empty()) statistics.reasons.push_back(std::move(reason));
  if (statistics.reasons.size() > kMostReasons) statistics.reasons.pop_front();
}

Segment::Entry Segment::make_entry(SizeValues& values) {
  const auto start = std::chrono::steady_clock::now();
  const auto fits = [&](const Variant& x) { return broken_guard(x.guards, values) == nullptr; };
  if (const auto found = std::ranges::find_if(variants_, fits); found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    Entry entry{resize(*found, values), calls_, calls_};
    ++target_.statistics.resizes;
    target_.statistics.resize_seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return entry;
  }

  // Most programs only ever meet one size, so general kernels wait for a second.
  const Resizing resizing = target_.device.backend().resizing();
  const bool pins = symbols_.empty() || resizing == Resizing::Never ||
                    (resizing == Resizing::General && !latest_);
  Variant variant = compile(values, pins ? Pinning::All : Pinning::Small);
  Entry entry{resize(variant, values), calls_, calls_, 0, variant.is_fixed};
  if (!variants_.empty()) {
    count_compile(text("{} no longer holds", *broken_guard(variants_.front().guards, values)));
  } else {
    count_compile(latest_ ? "the earlier compiles were each for one size" : "");
  }
  if (!variant.is_fixed) variants_.push_front(std::move(variant));
  if (variants_.size() > kMostVariants) variants_.pop_back();
  return entry;
}

void Segment::specialize_if_hot(const Shape& key, Entry& entry, const SizeValues& values) {
  if (specializing_ && specializing_->work->done()) {
    const std::shared_ptr<Specializing> done = std::move(specializing_);
    const auto waiting = entries_.find(done->key);
    if (done->result && waiting != entries_.end()) {
      waiting->second.sized = resize(*done->result, done->values);
      count_compile("a size kept coming back, and was compiled for in the background");
    }
  }
  if (specializing_ || entry.is_special || entry.calls < kHotCalls ||
      entry.calls * kHotOneIn < calls_ - entry.first_call) {
    return;
  }
  entry.is_special = true;
  specializing_ = target_.device.own(std::unique_ptr<Specializing>(new Specializing{key, values}));
  specializing_->work.emplace(
      [this, job = specializing_.get()] { job->result = compile(job->values, Pinning::All); });
}

void Segment::forget_old_entries() {
  const auto holds_too_much = [&] {
    if (target_.workspace) return false;
    int64_t total = 0;
    int64_t largest = 0;
    for (const auto& [key, entry] : entries_) {
      const MemoryUse use = entry.sized->executable->memory();
      total += use.arena + use.staging;
      largest = std::max(largest, use.arena + use.staging);
    }
    return total > std::max(kFreeBytes, 4 * largest);
  };
  while (entries_.size() > kMostEntries || holds_too_much()) {
    entries_.erase(
        std::ranges::min_element(entries_, {}, [](auto& one) { return one.second.last_call; }));
  }
}

Tensor Segment::allocate_output(const Sized& sized, size_t position) const {
  return target_.pool.allocate(target_.device, output_types_[position],
                               sized.output_shapes[position]);
}

std::vector<Tensor> Segment::allocate_outputs(const Sized& sized) const {
  std::vector<Tensor> outputs;
  outputs.reserve(output_types_.size());
  for (size_t i = 0; i < output_types_.size(); ++i) {
    outputs.push_back(allocate_output(sized, i));
  }
  return outputs;
}

SizedPtr Segment::at(SizeValues& values) {
  if (symbols_.empty()) return latest_;
  Shape key(symbols_.size());
  std::ranges::transform(symbols_, key.begin(), [&](Symbol symbol) { return values.at(symbol); });
  ++calls_;
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    found = entries_.emplace(key, make_entry(values)).first;
    forget_old_entries();
  }
  Entry& entry = found->second;
  entry.last_call = calls_;
  ++entry.calls;
  if (target_.device.backend().resizing() == Resizing::General) {
    specialize_if_hot(key, entry, values);
  }
  return latest_ = entry.sized;
}

}  // namespace dmlx
