#include "backends/vulkan/compiler/float_rules.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <map>
#include <set>

namespace dmlx::vulkan {
namespace {

using Words = std::vector<uint32_t>;

// Numbers from the SPIR-V specification.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpName = 5;
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kOpEntryPoint = 15;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;
constexpr uint32_t kOpTypeFloat = 22;
constexpr uint32_t kOpFunction = 54;
constexpr uint32_t kOpFunctionCall = 57;
constexpr uint32_t kOpDecorate = 71;
constexpr uint32_t kOpMatrixMultiplyAdd = 4459;
constexpr std::array<uint32_t, 5> kArithmetic = {129, 131, 133, 136, 142};  // + - * /, and vector *
constexpr uint32_t kFma = 50;
constexpr uint32_t kNoContraction = 42;

struct Rule {
  FloatMode mode;
  uint32_t execution_mode;
  uint32_t capability;
};

constexpr Rule kRules[] = {{FloatMode::KeepDenormals, 4459, 4464},
                           {FloatMode::KeepSpecialValues, 4461, 4466},
                           {FloatMode::RoundToEven, 4462, 4467}};

void append(Words& words, uint32_t opcode, std::initializer_list<uint32_t> operands) {
  words.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
  words.insert(words.end(), operands);
}

struct Function {
  Words arithmetic;  // the ids of its results
  Words callees;
  bool has_multiply_add = false;
};

struct Survey {
  uint32_t entry_point = 0;
  ptrdiff_t modes_at = 0;
  ptrdiff_t decorations_at = 0;
  std::set<uint32_t> widths;
  std::map<uint32_t, std::string_view> names;
  std::map<uint32_t, Function> functions;
};

Survey survey(const Words& words) {
  Survey found;
  uint32_t function = 0;
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
    const uint32_t opcode = words[at] & 0xffff;
    const bool is_multiply_add = opcode == kOpExtInst && words[at + 4] == kFma;
    if (opcode == kOpEntryPoint) {
      found.entry_point = words[at + 2];
      found.modes_at = static_cast<ptrdiff_t>(at + (words[at] >> 16));
    } else if (opcode == kOpName) {
      found.names[words[at + 1]] = reinterpret_cast<const char*>(&words[at + 2]);
    } else if (opcode == kOpDecorate) {
      found.decorations_at = static_cast<ptrdiff_t>(at);
    } else if (opcode == kOpTypeFloat) {
      found.widths.insert(words[at + 2]);
    } else if (opcode == kOpFunction) {
      function = words[at + 2];
      found.functions.try_emplace(function);
    } else if (opcode == kOpFunctionCall) {
      found.functions[function].callees.push_back(words[at + 3]);
    } else if (opcode == kOpMatrixMultiplyAdd) {
      found.functions[function].has_multiply_add = true;
    } else if (is_multiply_add || std::ranges::count(kArithmetic, opcode) != 0) {
      found.functions[function].arithmetic.push_back(words[at + 2]);
      found.functions[function].has_multiply_add |= is_multiply_add;
    }
  }
  return found;
}

// A function without a name might be an operator.
std::set<uint32_t> exact_functions(const Survey& found) {
  Words pending;
  for (const auto& [id, function] : found.functions) {
    const auto name = found.names.find(id);
    if (name == found.names.end() || name->second.starts_with("op_")) pending.push_back(id);
  }
  std::set<uint32_t> exact;
  while (!pending.empty()) {
    const uint32_t id = pending.back();
    pending.pop_back();
    if (exact.insert(id).second) {
      std::ranges::copy(found.functions.at(id).callees, std::back_inserter(pending));
    }
  }
  return exact;
}

}  // namespace

Words with_float_rules(std::string_view spirv, const Adapter& adapter) {
  Words words(spirv.size() / sizeof(uint32_t));
  std::memcpy(words.data(), spirv.data(), spirv.size());
  const Survey found = survey(words);

  const std::set<uint32_t> exact = exact_functions(found);
  Words decorations;
  bool sums_products = false;
  for (const auto& [id, function] : found.functions) {
    if (!exact.contains(id)) {
      sums_products |= function.has_multiply_add;
      continue;
    }
    for (const uint32_t result : function.arithmetic) {
      append(decorations, kOpDecorate, {result, kNoContraction});
    }
  }

  const bool may_flush = sums_products && adapter.v12.denormBehaviorIndependence !=
                                              VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  Words capabilities;
  Words modes;
  for (const Rule& rule : kRules) {
    const size_t before = modes.size();
    for (const uint32_t width : found.widths) {
      if (may_flush && width == 32 && rule.mode == FloatMode::KeepDenormals) continue;
      if (adapter.has_mode(rule.mode, width)) {
        append(modes, kOpExecutionMode, {found.entry_point, rule.execution_mode, width});
      }
    }
    if (modes.size() > before) append(capabilities, kOpCapability, {rule.capability});
  }
  // From the back, so that the positions hold.
  words.insert(words.begin() + found.decorations_at, decorations.begin(), decorations.end());
  words.insert(words.begin() + found.modes_at, modes.begin(), modes.end());
  words.insert(words.begin() + kHeaderWords, capabilities.begin(), capabilities.end());
  return words;
}

}  // namespace dmlx::vulkan
