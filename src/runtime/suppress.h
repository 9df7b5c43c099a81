// Non-maximum suppression, which is serial and so runs on the host.
#pragma once

#include <span>

#include "device.h"

namespace dmlx {

// Op::Suppress.
Tensor suppress(std::span<const Tensor> operands);

}  // namespace dmlx
