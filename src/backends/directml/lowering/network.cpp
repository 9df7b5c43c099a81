#include "backends/directml/lowering/network.h"

#include <algorithm>

#include "base/bytes.h"

namespace dmlx::directml {

Value Network::input(size_t position, DType dtype, const Shape& shape) {
  return add_source(Source::Kind::Input, position, dtype, shape);
}

Value Network::weight(const ConstantPtr& constant, DType dtype, const Shape& shape) {
  if (const auto known = weights_.find(constant->fingerprint()); known != weights_.end()) {
    return {this, known->second, dtype, shape, packed_strides(shape)};
  }
  Value value = add_source(Source::Kind::Weight, 0, dtype, shape);
  sources_.back().weight = constant;
  weights_.emplace(constant->fingerprint(), value.source);
  return value;
}

Value Network::add(Operator op, const std::vector<ResultDesc>& results) {
  for (const std::optional<Value>& input : op.inputs) {
    if (input) check_view(*input);
  }
  op.outputs.clear();
  for (const auto& [dtype, shape] : results) {
    op.outputs.push_back(add_source(Source::Kind::Result, operators_.size(), dtype, shape));
    check_view(op.outputs.back());
  }
  op.nodes.push_back(node_);
  return operators_.emplace_back(std::move(op)).outputs.back();
}

Value Network::add(Operation operation, std::vector<std::optional<Value>> inputs, DType dtype,
                   Shape shape) {
  return add({std::move(operation), std::move(inputs)}, {{dtype, std::move(shape)}});
}

void Network::add_output(std::optional<SourceId> source) {
  outputs_.push_back(source);
  if (source) uses_[*source].output = true;
}

void Network::remove_dead_operators() {
  std::vector<bool> read(sources_.size());
  const auto needed = [&](const Value& x) { return read[x.source] || is_output(x.source); };
  std::deque<Operator> live;
  for (; !operators_.empty(); operators_.pop_back()) {
    if (std::ranges::none_of(operators_.back().outputs, needed)) continue;
    for (const auto& input : live.emplace_front(std::move(operators_.back())).inputs) {
      if (input) read[input->source] = true;
    }
  }
  operators_ = std::move(live);

  for (size_t i = 0; i < operators_.size(); ++i) {
    for (const Value& output : operators_[i].outputs) sources_[output.source].index = i;
    for (const auto& input : operators_[i].inputs) {
      if (input) uses_[input->source].last_reader = i;
    }
  }
}

const Operator* Network::producer(const Value& x) const {
  const Source& source = sources_[x.source];
  if (source.kind != Source::Kind::Result || !is_packed(x.shape, x.strides)) return nullptr;
  const Operator& op = operators_[source.index];
  const Value& result = op.outputs.back();
  const bool whole = result.source == x.source && item_size(result.dtype) == item_size(x.dtype) &&
                     element_count(result.shape) == element_count(x.shape);
  return whole ? &op : nullptr;
}

Value Network::add_source(Source::Kind kind, size_t index, DType dtype, const Shape& shape) {
  const int64_t bytes = round_up(element_count(shape) * item_size(dtype), 4);  // rule 20
  require(bytes <= capabilities_.max_buffer_bytes, ErrorKind::Unsupported,
          "it needs a tensor of {} bytes, and one buffer holds at most {}", bytes,
          capabilities_.max_buffer_bytes);
  sources_.push_back({kind, bytes, index});
  uses_.emplace_back();
  return {this, static_cast<SourceId>(sources_.size() - 1), dtype, shape, packed_strides(shape)};
}

void Network::check_view(const Value& x) const {
  require(capabilities_.supports(x.dtype), ErrorKind::Unsupported,
          "it needs {} tensors, which this adapter lacks", x.dtype);
  require(element_count(x.shape) <= UINT32_MAX, ErrorKind::Unsupported,
          "it spans {} elements, and an operator takes at most {}", element_count(x.shape),
          UINT32_MAX);  // rule 21
}

}  // namespace dmlx::directml
