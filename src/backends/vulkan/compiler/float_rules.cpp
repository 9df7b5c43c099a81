#include "backends/vulkan/compiler/float_rules.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <set>

namespace dmlx::vulkan {
namespace {

using Words = std::vector<uint32_t>;

// Numbers from the SPIR-V specification.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpEntryPoint = 15;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;
constexpr uint32_t kOpTypeFloat = 22;
constexpr uint32_t kOpDecorate = 71;
constexpr std::array<uint32_t, 5> kArithmetic = {129, 131, 133, 136, 142};  // + - * /, and vector *
constexpr uint32_t kOpExtInst = 12;
constexpr uint32_t kFma = 50;
constexpr uint32_t kNoContraction = 42;

struct Rule {
  uint32_t mode;
  uint32_t capability;
  std::array<VkBool32, 3> offered;  // for 16, 32 and 64 bits
  bool is_per_width;

  // Where widths are not independent, a mode may be set only if all of them have it.
  bool applies(uint32_t width) const {
    return is_per_width ? offered[width / 32] != VK_FALSE : offered[0] && offered[1] && offered[2];
  }
};

std::array<Rule, 3> rules_of(const VkPhysicalDeviceVulkan12Properties& has) {
  constexpr auto kAll = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
  return {{
      {4459,
       4464,
       {has.shaderDenormPreserveFloat16, has.shaderDenormPreserveFloat32,
        has.shaderDenormPreserveFloat64},
       has.denormBehaviorIndependence == kAll},
      {4461,
       4466,
       {has.shaderSignedZeroInfNanPreserveFloat16, has.shaderSignedZeroInfNanPreserveFloat32,
        has.shaderSignedZeroInfNanPreserveFloat64},
       true},
      {4462,
       4467,
       {has.shaderRoundingModeRTEFloat16, has.shaderRoundingModeRTEFloat32,
        has.shaderRoundingModeRTEFloat64},
       has.roundingModeIndependence == kAll},
  }};
}

void append(Words& words, uint32_t opcode, std::initializer_list<uint32_t> operands) {
  words.push_back(static_cast<uint32_t>(operands.size() + 1) << 16 | opcode);
  words.insert(words.end(), operands);
}

struct Survey {
  uint32_t entry_point = 0;
  ptrdiff_t modes_at = 0;
  ptrdiff_t decorations_at = 0;
  std::set<uint32_t> widths;
  Words decorations;
};

Survey survey(const Words& words) {
  Survey found;
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
    const uint32_t opcode = words[at] & 0xffff;
    if (opcode == kOpEntryPoint) {
      found.entry_point = words[at + 2];
      found.modes_at = static_cast<ptrdiff_t>(at + (words[at] >> 16));
    } else if (opcode == kOpDecorate) {
      found.decorations_at = static_cast<ptrdiff_t>(at);
    } else if (opcode == kOpTypeFloat) {
      found.widths.insert(words[at + 2]);
    } else if (std::ranges::count(kArithmetic, opcode) != 0 ||
               (opcode == kOpExtInst && words[at + 4] == kFma)) {
      append(found.decorations, kOpDecorate, {words[at + 2], kNoContraction});
    }
  }
  return found;
}

}  // namespace

Words with_float_rules(std::string_view spirv, const Adapter& adapter) {
  Words words(spirv.size() / sizeof(uint32_t));
  std::memcpy(words.data(), spirv.data(), spirv.size());
  const Survey found = survey(words);
  Words capabilities;
  Words modes;
  for (const Rule& rule : rules_of(adapter.float_controls)) {
    const size_t before = modes.size();
    for (const uint32_t width : found.widths) {
      if (rule.applies(width))
        append(modes, kOpExecutionMode, {found.entry_point, rule.mode, width});
    }
    if (modes.size() > before) append(capabilities, kOpCapability, {rule.capability});
  }
  // From the back, so that the positions hold.
  words.insert(words.begin() + found.decorations_at, found.decorations.begin(),
               found.decorations.end());
  words.insert(words.begin() + found.modes_at, modes.begin(), modes.end());
  words.insert(words.begin() + kHeaderWords, capabilities.begin(), capabilities.end());
  return words;
}

}  // namespace dmlx::vulkan
