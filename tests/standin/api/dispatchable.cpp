#include "api/dispatchable.h"

#include <algorithm>
#include <cstring>

namespace standin {
namespace {

constexpr uint64_t kScratchAlignment = DML_PERSISTENT_BUFFER_ALIGNMENT;
// Initialization puts this at the start of the persistent buffer, and each run expects it there.
constexpr char kSeal[] = "initialized";

uint64_t padded(uint64_t bytes) {
  return (bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
}

void add_accesses(Work& work, std::span<const Range> ranges, bool writes) {
  for (const Range& range : ranges) {
    if (range) work.accesses.push_back({range, D3D12_RESOURCE_STATE_UNORDERED_ACCESS, writes});
  }
}

void require_apart(const Range& range, std::span<const Range> others, int rule, const char* what) {
  for (const Range& other : others) {
    require(&other == &range || !range.overlaps(other), rule, what);
  }
}

// Rules 48, 49 and 51.
void check_aliasing(const Bindings& bindings) {
  for (const Range& output : bindings.outputs) {
    require_apart(output, bindings.outputs, 48, "two outputs overlap");
    require_apart(output, bindings.inputs, 49, "an output overlaps an input");
  }
  require_apart(bindings.persistent, bindings.outputs, 51,
                "an output overlaps the persistent range");
  for (const std::span<const Range> others :
       {std::span(bindings.inputs), std::span(bindings.outputs), {&bindings.persistent, 1}}) {
    require_apart(bindings.temporary, others, 51, "the temporary range overlaps another");
  }
}

}  // namespace

const DML_BUFFER_BINDING* single_buffer(const DML_BINDING_DESC* desc) {
  if (desc == nullptr || desc->Type == DML_BINDING_TYPE_NONE) return nullptr;
  require(desc->Type == DML_BINDING_TYPE_BUFFER && desc->Desc != nullptr, 38,
          "the binding is not one buffer");
  return static_cast<const DML_BUFFER_BINDING*>(desc->Desc);
}

Range bound_range(const DML_BUFFER_BINDING* desc, const Graph::Port& port, Tracked& user) {
  if (desc == nullptr || desc->Buffer == nullptr) return {};
  Range range(object_at<Resource>(desc->Buffer, user), desc->Offset, desc->SizeInBytes, 40);
  require(!range.resource->fixed_state(), 52, "an UPLOAD or READBACK buffer is bound");
  require(range.resource->allows_unordered_access(), 40, "a bound buffer lacks the UAV flag");
  require(range.bytes >= port.bytes, 40, range.bytes, " bytes are bound for ", port.bytes);
  require(range.offset % port.alignment == 0, 22, "offset ", range.offset, " is not a multiple of ",
          port.alignment);
  range.bytes = port.bytes;
  return range;
}

Range bound_scratch(const DML_BUFFER_BINDING* desc, uint64_t bytes, int rule, Tracked& user) {
  Range range = bound_range(desc, {bytes, kScratchAlignment}, user);
  require(!range || bytes > 0, rule, "a buffer is bound where the size is 0");
  require(!range || range.resource->heap.Type == D3D12_HEAP_TYPE_DEFAULT, 52,
          "a temporary or persistent buffer is not on a DEFAULT heap");
  return range;
}

CompiledOperator::CompiledOperator(Tracked* device, Graph compiled)
    : Object(device), graph(std::move(compiled)) {
  uint64_t end = kScratchAlignment;  // the seal comes first
  for (const Graph::Port& port : graph.inputs) {
    owned_offsets_.push_back(end);
    if (port.owned) end += padded(port.bytes);
  }
  // Some graphs need a persistent buffer though they own nothing (rule 41).
  const bool persists = end > kScratchAlignment || graph.node_count() % 3 == 2;
  properties_ = {static_cast<UINT>(graph.inputs.size() + graph.outputs.size() + graph.node_count()),
                 padded(graph.peak_intermediate_bytes), persists ? end : 0};
}

std::vector<Range> CompiledOperator::read_inputs(BindingDescs descs) {
  require(descs.size() == graph.inputs.size(), 38, descs.size(), " inputs are bound, not ",
          graph.inputs.size());
  std::vector<Range> ranges;
  for (const Graph::Port& port : graph.inputs) {
    const Range range = bound_range(single_buffer(&descs[ranges.size()]), port, *this);
    require(!range || !port.owned, 38, "owned input ", ranges.size(), " is bound");
    require(!range || port.bytes > 0, 30, "input ", ranges.size(), " is bound but has no edge");
    ranges.push_back(range);
  }
  return ranges;
}

std::vector<Range> CompiledOperator::read_outputs(BindingDescs descs) {
  require(descs.size() == graph.outputs.size(), 38, descs.size(), " outputs are bound, not ",
          graph.outputs.size());
  std::vector<Range> ranges;
  ranges.reserve(descs.size());
  for (const Graph::Port& port : graph.outputs) {
    ranges.push_back(bound_range(single_buffer(&descs[ranges.size()]), port, *this));
  }
  return ranges;
}

void CompiledOperator::check(const Bindings& bindings) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const bool bound = i < bindings.inputs.size() && bindings.inputs[i];
    require(bound || graph.inputs[i].owned || graph.inputs[i].bytes == 0, 38, "input ", i,
            " is not bound");
  }
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    require(i < bindings.outputs.size() && bindings.outputs[i], 38, "output ", i, " is not bound");
  }
  require(bindings.persistent || properties_.PersistentResourceSize == 0, 47,
          "the persistent buffer is not bound");
  check_aliasing(bindings);
}

Work CompiledOperator::submit(const Bindings& bindings) {
  require(persistent_.has_value(), 35, "the operator was not initialized");
  require(persistent_->resource == bindings.persistent.resource &&
              persistent_->offset == bindings.persistent.offset,
          47, "the persistent buffer is not the one that was initialized");
  Work work{"a dispatch", {}, {}, [this, bindings] { run(bindings); }};
  add_accesses(work, bindings.inputs, false);
  add_accesses(work, {&bindings.persistent, 1}, false);
  add_accesses(work, bindings.outputs, true);
  return work;
}

void CompiledOperator::run(const Bindings& bindings) const {
  const Range& persistent = bindings.persistent;
  require(!persistent || std::memcmp(persistent.data(), kSeal, sizeof kSeal) == 0, 47,
          "the persistent buffer was overwritten");
  std::vector<std::byte*> inputs(graph.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (graph.inputs[i].bytes == 0) continue;
    inputs[i] =
        graph.inputs[i].owned ? persistent.data() + owned_offsets_[i] : bindings.inputs[i].data();
  }
  std::vector<std::byte*> outputs(graph.outputs.size());
  std::ranges::transform(bindings.outputs, outputs.begin(), &Range::data);
  graph.run(inputs, outputs);
}

std::function<void()> CompiledOperator::initialize(std::vector<Range> inputs,
                                                   const Range& persistent) {
  require(!persistent_, 35, "the operator is initialized a second time");
  persistent_ = persistent;
  return [this, inputs = std::move(inputs), persistent] {
    if (persistent) std::memcpy(persistent.data(), kSeal, sizeof kSeal);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i]) continue;
      std::memcpy(persistent.data() + owned_offsets_[i], inputs[i].data(), inputs[i].bytes);
      state().counters.initialized_bytes += static_cast<int64_t>(inputs[i].bytes);
    }
  };
}

Initializer::Initializer(Tracked* device, std::span<IDMLCompiledOperator* const> operators)
    : Object(device) {
  for (IDMLCompiledOperator* pointer : operators) {
    require(operators_.emplace_back(object_at<CompiledOperator>(pointer))->parent == parent, 44,
            "the operator belongs to another DirectML device");
  }
}

UINT Initializer::owned_count() const {
  UINT count = 0;
  for (const auto& op : operators_) {
    count += static_cast<UINT>(std::ranges::count(op->graph.inputs, true, &Graph::Port::owned));
  }
  return count;
}

DML_BINDING_PROPERTIES Initializer::GetBindingProperties() {
  // Every figure is 0 for some initializers, and the temporary size is so for some that own
  // weights (rule 41).
  const UINT owned = owned_count();
  return {2 * owned, owned % 2 * kScratchAlignment, 0};
}

std::vector<Range> Initializer::read_inputs(BindingDescs descs) {
  if (descs.empty()) return {};
  require(descs.size() == operators_.size(), 36, "there is not one binding for each operator");
  std::vector<Range> ranges;
  for (size_t index = 0; index < descs.size(); ++index) {
    const std::vector<Graph::Port>& ports = operators_[index]->graph.inputs;
    const bool none = descs[index].Type == DML_BINDING_TYPE_NONE;
    const auto* array = static_cast<const DML_BUFFER_ARRAY_BINDING*>(descs[index].Desc);
    require(none || (descs[index].Type == DML_BINDING_TYPE_BUFFER_ARRAY &&
                     array->BindingCount == ports.size()),
            36, "the binding is not an array with an entry for each input");
    for (size_t i = 0; i < ports.size(); ++i) {
      const Range range = bound_range(none ? nullptr : &array->Bindings[i], ports[i], *this);
      require(static_cast<bool>(range) == ports[i].owned, 36, "input ", i,
              " must have a buffer if it is owned, and only then");
      ranges.push_back(range);
    }
  }
  return ranges;
}

std::vector<Range> Initializer::read_outputs(BindingDescs descs) {
  if (descs.empty()) return {};
  require(descs.size() == operators_.size(), 37, "there is not one binding for each operator");
  std::vector<Range> ranges;
  for (const auto& op : operators_) {
    const uint64_t bytes = op->GetBindingProperties().PersistentResourceSize;
    ranges.push_back(bound_scratch(single_buffer(&descs[ranges.size()]), bytes, 37, *this));
  }
  return ranges;
}

void Initializer::check(const Bindings& bindings) {
  require(!bindings.inputs.empty() || owned_count() == 0, 36, "the owned inputs are not bound");
  for (size_t i = 0; i < operators_.size(); ++i) {
    const bool bound = i < bindings.outputs.size() && bindings.outputs[i];
    require(bound || operators_[i]->GetBindingProperties().PersistentResourceSize == 0, 37,
            "a persistent buffer is not bound as an output");
    for (const Range& input : bindings.inputs) {
      require(!bound || input.resource != bindings.outputs[i].resource, 50,
              "an input shares a resource with the persistent buffer");
    }
  }
  check_aliasing(bindings);
}

Work Initializer::submit(const Bindings& bindings) {
  Work work{"an initialization", {}, {operators_.begin(), operators_.end()}, {}};
  add_accesses(work, bindings.inputs, false);
  add_accesses(work, bindings.outputs, true);
  std::vector<std::function<void()>> copies;
  auto next = bindings.inputs.begin();
  for (const auto& op : operators_) {
    const auto first = next;
    if (!bindings.inputs.empty()) next += std::ssize(op->graph.inputs);
    const Range persistent = bindings.outputs.empty() ? Range() : bindings.outputs[copies.size()];
    copies.push_back(op->initialize({first, next}, persistent));
  }
  work.run = [copies] {
    for (const auto& copy : copies) copy();
  };
  return work;
}

}  // namespace standin
