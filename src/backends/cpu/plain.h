// Matrix products and windows in any element type, by the plain loops.
#pragma once

#include "backends/cpu/task.h"

namespace dmlx::cpu {

TaskPtr make_plain_matmul(Builder& builder, const Step& step);
TaskPtr make_plain_convolution(Builder& builder, const Step& step);
TaskPtr make_plain_pooling(Builder& builder, const Step& step);

}  // namespace dmlx::cpu
