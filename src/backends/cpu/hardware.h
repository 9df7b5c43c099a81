// What this processor can do, and how much of it this process may use.
#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/device_info.h"

namespace dmlx::cpu {

// For the best instruction set that the processor has and DMLX_CPU_ISA allows.
const Kernels& choose_kernels();
// These two use VNNI or NEON's dot products if the processor has them, and DMLX_CPU_VNNI is not 0.
QuantizedKernel choose_quantized_kernel(const Kernels& kernels);
const IntegerKernels& choose_integer_kernels(const Kernels& kernels);
// Null unless the processor has AMX, and no setting forbids it. They also need `claim_amx`.
const AmxKernels* choose_amx_kernels(const Kernels& kernels);
// Asks the system, once. Every signal stack of the process must then have room for AMX's registers,
// so this waits until a program needs them.
bool claim_amx();
// The physical cores within the process's affinity mask and CPU quota.
int usable_cores();
// The bytes of one core's level-2 cache, or a typical figure where the processor does not say.
int64_t core_cache_bytes();
DeviceInfo describe_processor();

}  // namespace dmlx::cpu
