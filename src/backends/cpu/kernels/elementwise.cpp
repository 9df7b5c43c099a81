#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

template <class Half>
void widen(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    Shorts value = {};
    __builtin_memcpy(&value, static_cast<const uint16_t*>(a) + i, 2 * lanes);
    store_first(static_cast<float*>(out) + i, Half::widen(value), lanes);
  });
}

template <class Half>
void narrow(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const Shorts value = Half::narrow(load_first(static_cast<const float*>(a) + i, lanes));
    __builtin_memcpy(static_cast<uint16_t*>(out) + i, &value, 2 * lanes);
  });
}

Loop cast_loop(DType from, DType to) {
  if (to == DType::Float32 && from == DType::Float16) return widen<Float16>;
  if (to == DType::Float32 && from == DType::BFloat16) return widen<BFloat16>;
  if (from == DType::Float32 && to == DType::Float16) return narrow<Float16>;
  if (from == DType::Float32 && to == DType::BFloat16) return narrow<BFloat16>;
  return nullptr;
}

}  // namespace

void add_elementwise(Kernels& table) {
  table.cast_loop = cast_loop;
  table.float_loop = [](Op, Uniform) -> Loop { return nullptr; };
}

}  // namespace dmlx::cpu::DMLX_ISA
