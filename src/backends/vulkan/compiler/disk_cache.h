// Keeps compiled shaders and tuning results between processes. It only ever saves time: an entry
// that cannot be written is dropped, and one that is damaged is not found.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/fingerprint.h"

namespace dmlx::vulkan {

std::optional<std::string> read_cached(const Fingerprint& key);
void write_cached(const Fingerprint& key, std::string_view bytes);

}  // namespace dmlx::vulkan
