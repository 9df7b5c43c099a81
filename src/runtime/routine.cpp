#include "runtime/routine.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "graph/regions.h"
#include "runtime/loop.h"
#include "runtime/suppress.h"

namespace dmlx {

struct Routine::Stage {
  std::vector<Check> checks;         // made before it runs
  std::unique_ptr<Segment> segment;  // or else the host carries out `node`
  Node node = {};
  std::vector<std::unique_ptr<Routine>> bodies;
  std::vector<Node> results;  // the Result nodes, one for each of `writes`
  std::vector<size_t> reads;  // slots, as are the next two
  std::vector<size_t> writes;
  std::vector<size_t> frees;
};

namespace {

void enforce(const std::vector<Check>& checks, SizeValues& sizes) {
  for (const auto& [condition, subject, is_guard] : checks) {
    if (sizes.holds(condition)) continue;
    if (is_guard) fail(ErrorKind::Guard, "{} assumed that {}", subject, condition);
    const Size terms = condition.value - condition.value.constant();
    const Size shown = terms.bounds().high > 0 ? terms : -terms;
    fail(ErrorKind::Shape, "{} needs {}, but {} is {}", subject, condition, shown, sizes(shown));
  }
}

std::vector<Buffer*> buffers_of(std::span<const Tensor> tensors) {
  std::vector<Buffer*> buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(), [](const Tensor& x) { return &x.buffer(); });
  return buffers;
}

// A backend profiles from and to host memory.
void profile(const Ready& ready, std::span<const Tensor> outputs, std::vector<StepProfile>& rows) {
  std::vector<ConstBytes> held;
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> destinations;
  sources.reserve(ready.inputs.size());
  for (const Tensor& x : ready.inputs) sources.push_back(held.emplace_back(x.on_host()).get());
  for (const Tensor& x : outputs) {
    const Bytes copy = allocate_bytes(x.bytes());
    held.push_back(copy);
    destinations.push_back(copy.get());
  }
  ready.sized->executable->run(sources, destinations);
  std::ranges::move(ready.sized->executable->profile(sources, destinations),
                    std::back_inserter(rows));
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i].buffer().write(destinations[i]);
}

}  // namespace

// A node runs as late as it can: in the segment before the first host node that needs it. The bulk
// of a model thus stays in one segment, where it can fuse.
class Routine::Cutter {
 public:
  Cutter(const Graph& graph, Routine& routine)
      : graph_(graph),
        routine_(routine),
        recomputed_(find_recomputed(graph)),
        owners_(graph.size(), kNobody) {}

  void cut() {
    for (const NodeId id : graph_.inputs()) add_slot(id);
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      require(node.op != Op::Parameter, ErrorKind::Value,
              "a value from inside the body of a loop is used outside it");
      if (node.op == Op::Result) {
        drafts_[owners_[id] = owners_[node.operands[0]]].writes.push_back(id);
        add_slot(id);
      } else if (family(node.op) == Family::Host) {
        add_host(id);
      }
    }
    add_segment(graph_.outputs());
    for (size_t i = 0; i < drafts_.size(); ++i) routine_.stages_.push_back(build(i));
    place_checks();
    place_frees();
    routine_.slots_ = slots_.size();
  }

 private:
  static constexpr size_t kNobody = SIZE_MAX;

  struct Draft {
    std::optional<NodeId> host;
    std::vector<NodeId> writes = {};
  };

  bool add_slot(NodeId id) { return slots_.emplace(id, slots_.size()).second; }

  void add_host(NodeId id) {
    std::vector<NodeId> missing;
    for (const NodeId operand : graph_[id].operands) {
      if (owners_[operand] != kNobody) {
        hand_on(operand);
      } else if (add_slot(operand)) {
        missing.push_back(operand);
      }
    }
    if (!missing.empty()) add_segment(missing);
    owners_[id] = drafts_.size();
    drafts_.push_back({id});
  }

  // Makes the segment that computes a node write it, for a later stage.
  void hand_on(NodeId id) {
    if (add_slot(id)) drafts_[owners_[id]].writes.push_back(id);
  }

  void add_segment(const std::vector<NodeId>& writes) {
    const size_t own = drafts_.size();
    drafts_.push_back({std::nullopt, writes});
    std::set<NodeId> seen;
    for (std::vector<NodeId> pending = writes; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (graph_[id].op == Op::Input || !seen.insert(id).second) continue;
      if (owners_[id] != kNobody) {
        hand_on(id);
        continue;
      }
      if (!recomputed_[id]) owners_[id] = own;
      pending.insert(pending.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
  }

  Stage build(size_t index) {  // NOLINT(misc-no-recursion): as deep as the bodies nest
    const Draft& draft = drafts_[index];
    Stage stage;
    std::vector<NodeId> reads;
    if (draft.host) {
      stage.node = graph_[*draft.host];
      reads = stage.node.operands;
      for (const NodeId id : draft.writes) stage.results.push_back(graph_[id]);
      for (const auto& body : std::exchange(stage.node.bodies, {})) {
        stage.bodies.push_back(std::make_unique<Routine>(*body, routine_.target_));
      }
    } else if (drafts_.size() == 1) {
      reads = graph_.inputs();
      stage.segment = std::make_unique<Segment>(graph_, routine_.target_);
    } else {
      const auto inside = [&](NodeId id) { return owners_[id] == index; };
      Region region = cut_region(graph_, inside, recomputed_, draft.writes);
      reads = region.inputs;
      stage.segment = std::make_unique<Segment>(std::move(region.graph), routine_.target_);
    }
    for (const NodeId id : reads) stage.reads.push_back(slots_.at(id));
    if (index + 1 == drafts_.size()) return stage;
    for (const NodeId id : draft.writes) stage.writes.push_back(slots_.at(id));
    return stage;
  }

  // Each as early as its sizes are known, but in order: a check may rest on a guard before it.
  void place_checks() {
    size_t stage = 0;
    for (const Check& check : graph_.checks()) {
      for_each_definer(graph_, check.condition.value, [&](NodeId definer) {
        if (graph_[definer].op != Op::Input) stage = std::max(stage, owners_[definer] + 1);
      });
      routine_.stages_[stage].checks.push_back(check);
    }
  }

  void place_frees() {
    std::map<size_t, Stage*> last_readers;
    for (Stage& stage : routine_.stages_) {
      for (const size_t slot : stage.reads) last_readers[slot] = &stage;
    }
    for (const auto& [slot, stage] : last_readers) stage->frees.push_back(slot);
  }

  const Graph& graph_;
  Routine& routine_;
  std::vector<bool> recomputed_;
  std::vector<size_t> owners_;  // by node: the draft that computes it
  std::vector<Draft> drafts_;
  std::map<NodeId, size_t> slots_;
};

std::shared_ptr<Binding> Ready::bind(const Device& device, std::span<const Tensor> outputs) const {
  return device.own(sized->executable->bind(buffers_of(inputs), buffers_of(outputs)));
}

void Ready::run(Run& run, std::span<const Tensor> outputs) const {
  if (run.profile != nullptr) return profile(*this, outputs, *run.profile);
  const Device& device = outputs[0].device();
  const std::shared_ptr<Binding> binding = bind(device, outputs);
  device.backend().run(std::array{binding.get()}, 1);
}

void match_shape(const Node& node, const Tensor& tensor, SizeValues& sizes) {
  const Shape& shape = tensor.shape();
  for (size_t axis = 0; axis < std::min(shape.size(), node.shape.size()); ++axis) {
    const auto is_axis = [&](const Size& name) { return identical(name, node.shape[axis]); };
    if (std::ranges::any_of(node.attributes.defines, is_axis)) {
      sizes.set(node.shape[axis].symbol().value(), shape[axis]);
    }
  }
  require(tensor.dtype() == node.dtype && shape == sizes(node.shape), ErrorKind::Shape,
          "a loop or branch must give {}{}, not {}{}", node.dtype, sizes(node.shape),
          tensor.dtype(), shape);
}

// NOLINTBEGIN(misc-no-recursion): as deep as the bodies nest
Routine::Routine(const Graph& graph, Target& target) : target_(target) {
  for (const NodeId id : graph.inputs()) inputs_.push_back(graph[id]);
  Cutter(graph, *this).cut();
}

Routine::~Routine() = default;

const Segment& Routine::last() const { return *stages_.back().segment; }

bool Routine::is_staged() const { return stages_.size() > 1; }

bool Routine::is_uniform() const {
  return !is_staged() &&
         std::ranges::all_of(inputs_, [](const Node& x) { return x.attributes.defines.empty(); });
}

SizedPtr Routine::resolve(SizeValues& sizes) {
  enforce(stages_[0].checks, sizes);
  return stages_[0].segment->at(sizes);
}

Ready Routine::begin(Run& run, std::vector<Tensor> inputs) {
  for (size_t i = 0; i < inputs_.size(); ++i) match_shape(inputs_[i], inputs.at(i), run.sizes);
  std::vector<std::optional<Tensor>> slots(slots_);
  std::ranges::move(inputs, slots.begin());
  for (const Stage& stage : stages_) {
    enforce(stage.checks, run.sizes);
    Ready ready;
    for (const size_t slot : stage.reads) ready.inputs.push_back(slots[slot].value());
    for (const size_t slot : stage.frees) slots[slot].reset();
    std::vector<Tensor> results;
    if (stage.segment) {
      ready.sized = stage.segment->at(run.sizes);
      if (&stage == &stages_.back()) return ready;
      results = stage.segment->allocate_outputs(*ready.sized);
      ready.run(run, results);
    } else {
      results = run_host(run, stage, std::move(ready.inputs));
    }
    for (size_t i = 0; i < stage.writes.size(); ++i) slots[stage.writes[i]] = results[i];
  }
  throw std::logic_error("a routine must end in a segment");
}

std::vector<Tensor> Routine::run(Run& run, std::vector<Tensor> inputs) {
  const Ready ready = begin(run, std::move(inputs));
  std::vector<Tensor> outputs = last().allocate_outputs(*ready.sized);
  ready.run(run, outputs);
  return outputs;
}

std::vector<Tensor> Routine::run_host(Run& run, const Stage& stage, std::vector<Tensor> operands) {
  const Node& node = stage.node;
  const auto start = std::chrono::steady_clock::now();
  std::vector<StepProfile>* const rows = std::exchange(run.profile, nullptr);
  std::vector<Tensor> all;
  if (node.op == Op::ReadSizes) {
    const Sizes& names = node.attributes.defines;
    Shape values(names.size());
    require(operands[0].bytes() == 8 * std::ssize(values), ErrorKind::Shape,
            "read_sizes: expected {} int64 values", values.size());
    operands[0].buffer().read(reinterpret_cast<std::byte*>(values.data()));
    for (size_t i = 0; i < names.size(); ++i) {
      const auto value = static_cast<double>(values[i]);
      require(value >= names[i].bounds().low && value <= names[i].bounds().high, ErrorKind::Shape,
              "{} cannot be {}", names[i], values[i]);
      run.sizes.set(names[i].symbol().value(), values[i]);
    }
  } else if (node.op == Op::If) {
    const bool first = is_true(operands[0]);
    const auto middle = operands.begin() + 1 + std::ssize(stage.bodies.at(0)->inputs_);
    all = first ? stage.bodies[0]->run(run, {operands.begin() + 1, middle})
                : stage.bodies.at(1)->run(run, {middle, operands.end()});
  } else if (node.op == Op::Loop) {
    all = run_loop(*stage.bodies.at(0), node.attributes, run, std::move(operands));
  } else if (node.op == Op::Suppress) {
    all = {suppress(operands)};
  } else {
    fail_unknown(node.op, "the host");
  }
  run.profile = rows;
  if (rows != nullptr) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    rows->push_back({text("{} (host)", node.op), {dmlx::describe(node)}, time.count()});
  }
  std::vector<Tensor> results;
  for (const Node& result : stage.results) {
    match_shape(result, results.emplace_back(all.at(result.attributes.position)), run.sizes);
  }
  return results;
}

MemoryUse Routine::memory() const {
  MemoryUse total;
  const auto include = [&](const MemoryUse& use) {
    total.weights += use.weights;
    for (const auto field : {&MemoryUse::arena, &MemoryUse::staging}) {
      total.*field =
          target_.workspace ? std::max(total.*field, use.*field) : total.*field + use.*field;
    }
  };
  for (const Stage& stage : stages_) {
    if (stage.segment && stage.segment->latest())
      include(stage.segment->latest()->executable->memory());
    for (const auto& body : stage.bodies) include(body->memory());
  }
  return total;
}

std::string Routine::describe() const {
  std::string lines;
  for (const Stage& stage : stages_) {
    if (!stage.segment) {
      lines += text("on the host: {}\n", dmlx::describe(stage.node));
    } else if (const SizedPtr& sized = stage.segment->latest()) {
      lines += sized->executable->describe();
    } else {
      lines += "steps that the first call will compile\n";
    }
    for (const auto& body : stage.bodies) {
      lines += (body == stage.bodies[0] ? "" : "else\n") + indented(body->describe());
    }
  }
  return lines;
}
// NOLINTEND(misc-no-recursion)

}  // namespace dmlx
