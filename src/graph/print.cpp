// Graphs as text.
#include "graph/graph.h"

namespace dmlx {
namespace {

template <class T>
T value_of(const T& value) {
  return value;
}
template <class T>
T value_of(const std::optional<T>& value) {
  return *value;
}

std::string attribute_text(const Attributes& attributes) {
  std::string result;
  const Attributes defaults;
  for_each_attribute([&](std::string_view name, auto field) {
    const bool repeats_result = name == "shape" || name == "dtype";
    if (repeats_result || attributes.*field == defaults.*field) return;
    result += text(", {}={}", name, value_of(attributes.*field));
  });
  return result;
}

std::string id_list(const std::vector<NodeId>& ids) {
  std::string result;
  for (const NodeId id : ids) result += text(result.empty() ? "%{}" : ", %{}", id);
  return result;
}

// A label stays on its line, and cannot send commands to a terminal.
std::string label_text(const Node& node) {
  if (node.label.empty()) return "";
  std::string label = node.label;
  for (char& letter : label) {
    if (static_cast<unsigned char>(letter) < ' ') letter = ' ';
  }
  return text(" [{}]", label);
}

}  // namespace

std::string describe(const Node& node) {
  if (family(node.op) == Family::Host) return to_text(node.op) + label_text(node);
  return text("{} {}{}{}", node.op, node.dtype, node.shape, label_text(node));
}

std::string indented(std::string_view lines) {
  std::string result;
  for (const char letter : lines) {
    if (result.empty() || result.back() == '\n') result += "  ";
    result += letter;
  }
  return result;
}

std::string to_text(const Graph& graph) {  // NOLINT(misc-no-recursion)
  std::string result;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    std::string arguments = id_list(node.operands) + attribute_text(node.attributes);
    if (node.op == Op::Constant) {
      if (const auto value = uniform_value(graph, id)) arguments = to_text(*value);
    }
    result += text("%{} = {}({}) : {}{}{}\n", id, node.op, arguments, node.dtype, node.shape,
                   label_text(node));
    for (const auto& body : node.bodies) result += indented(to_text(*body));
  }
  if (!graph.outputs().empty()) result += text("return {}\n", id_list(graph.outputs()));
  return result;
}

}  // namespace dmlx
