#include "backends/cpu/hardware.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>
#include <thread>

#include "base/bytes.h"

namespace dmlx::cpu {
namespace {

struct InstructionSet {
  std::string_view name;
  bool present;
  const Kernels& (*kernels)();
};

#ifdef __x86_64__

struct CpuId {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

CpuId cpu_id(unsigned leaf, unsigned subleaf = 0) {
  CpuId id;
  __get_cpuid_count(leaf, subleaf, &id.eax, &id.ebx, &id.ecx, &id.edx);
  return id;
}

bool has_all(unsigned value, unsigned bits) { return (value & bits) == bits; }

// The register files that the operating system saves on a context switch.
unsigned saved_registers() {
  if (!has_all(cpu_id(1).ecx, bit_OSXSAVE)) return 0;
  unsigned low = 0;
  unsigned high = 0;
  __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

std::vector<InstructionSet> instruction_sets() {
  const unsigned saved = saved_registers();
  const unsigned extended = cpu_id(7).ebx;
  const bool avx2 = has_all(saved, 0x06) && has_all(cpu_id(1).ecx, bit_AVX | bit_FMA | bit_F16C) &&
                    has_all(extended, bit_AVX2);
  const bool avx512 = avx2 && has_all(saved, 0xe0) &&
                      has_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  return {{"baseline", true, baseline::kernels},
          {"avx2", avx2, avx2::kernels},
          {"avx512", avx512, avx512::kernels}};
}

bool has_dot_products(const Kernels& kernels) {
  constexpr unsigned kAvxVnni = 1 << 4;
  if (kernels.lanes < 8) return false;
  return kernels.lanes == 16 ? has_all(cpu_id(7).ecx, bit_AVX512VNNI)
                             : has_all(cpu_id(7, 1).eax, kAvxVnni);
}

void read_names(DeviceInfo& info) {
  const CpuId maker = cpu_id(0);
  if (maker.ebx == signature_INTEL_ebx) info.vendor = "Intel";
  if (maker.ebx == signature_AMD_ebx) info.vendor = "AMD";
  const std::array words = {cpu_id(0x80000002), cpu_id(0x80000003), cpu_id(0x80000004)};
  std::array<char, sizeof(words) + 1> letters = {};
  std::memcpy(letters.data(), words.data(), sizeof(words));
  const std::string brand = letters.data();
  const size_t first = brand.find_first_not_of(' ');
  if (first != std::string::npos) {
    info.name = brand.substr(first, brand.find_last_not_of(' ') + 1 - first);
  }
  if (const unsigned mhz = cpu_id(0x16).eax & 0xffff; mhz != 0) info.clock_mhz = mhz;
}

// Intel lists its caches in leaf 4, each as ways, partitions, line bytes and sets, all less one.
// The extended leaf serves AMD; on Intel's processors, some virtual machines fix it at 256 KiB.
int64_t reported_cache_bytes() {
  for (unsigned index = 0; index < 8; ++index) {
    const CpuId cache = cpu_id(4, index);
    if ((cache.eax & 31) == 0 || (cache.eax >> 5 & 7) != 2) continue;
    return int64_t{(cache.ebx >> 22) + 1} * ((cache.ebx >> 12 & 1023) + 1) *
           ((cache.ebx & 4095) + 1) * (cache.ecx + 1);
  }
  return int64_t{cpu_id(0x80000006).ecx >> 16} * 1024;
}

#else

std::vector<InstructionSet> instruction_sets() {
  return {{"baseline", true, baseline::kernels}, {"neon", true, baseline::kernels}};
}

bool has_dot_products(const Kernels& /*kernels*/) {
#ifdef _WIN32
  constexpr DWORD kArmDotProducts = 43;
  return IsProcessorFeaturePresent(kArmDotProducts) != 0;
#else
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

void read_names(DeviceInfo& /*info*/) {}
int64_t reported_cache_bytes() { return 0; }

#endif

#ifdef __linux__

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

// The cores that one control group's quota pays for, or 0 when it has none.
int64_t quota_of(const std::string& group) {
  std::string limit = first_line("/sys/fs/cgroup" + group + "/cpu.max");
  if (limit.empty()) {
    const std::string prefix = "/sys/fs/cgroup/cpu" + group + "/cpu.cfs_";
    limit = first_line(prefix + "quota_us") + " " + first_line(prefix + "period_us");
  }
  char* rest = nullptr;
  const int64_t quota = std::strtoll(limit.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

// A group is bound by its ancestors' quotas too, and a container sees its own group as the root.
int64_t within_quota(int64_t cores) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::") && line.find(":cpu:") == std::string::npos &&
        line.find(":cpu,") == std::string::npos) {
      continue;
    }
    const std::string path = line.substr(std::min(line.find('/'), line.size())) + "/";
    for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
      if (const int64_t quota = quota_of(path.substr(0, end))) cores = std::min(cores, quota);
    }
  }
  return cores;
}

int64_t count_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return within_quota(std::thread::hardware_concurrency());
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string siblings =
        first_line(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? to_text(cpu) : siblings);
  }
  return within_quota(std::ssize(cores));
}

#elif defined(_WIN32)

int64_t count_cores() {
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  DWORD_PTR allowed = 0;
  DWORD_PTR system = 0;
  if (!GetLogicalProcessorInformation(parts.data(), &bytes) ||
      !GetProcessAffinityMask(GetCurrentProcess(), &allowed, &system) || allowed == 0) {
    return std::thread::hardware_concurrency();
  }
  return std::ranges::count_if(parts, [&](const auto& part) {
    return part.Relationship == RelationProcessorCore && (part.ProcessorMask & allowed) != 0;
  });
}

#else

int64_t count_cores() { return std::thread::hardware_concurrency(); }

#endif

bool is_turned_off(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting != nullptr && std::string_view(setting) == "0";
}

bool uses_dot_products(const Kernels& kernels) {
  return !is_turned_off("DMLX_CPU_VNNI") && has_dot_products(kernels);
}

int64_t physical_memory() {
#ifdef _WIN32
  MEMORYSTATUSEX status = {};
  status.dwLength = sizeof(status);
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(status.ullTotalPhys);
#else
  return int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
#endif
}

}  // namespace

const Kernels& choose_kernels() {
  static const std::vector<InstructionSet> sets = instruction_sets();
  const char* variable = std::getenv("DMLX_CPU_ISA");
  const std::string_view cap = variable != nullptr && *variable != 0 ? variable : sets.back().name;
  const InstructionSet* best = sets.data();
  std::string names;
  for (const InstructionSet& set : sets) {
    if (set.present) best = &set;
    if (set.name == cap) return best->kernels();
    names += text(names.empty() ? "{}" : ", {}", set.name);
  }
  fail(ErrorKind::Value, "DMLX_CPU_ISA is '{}', but must be one of {}", cap, names);
}

QuantizedKernel choose_quantized_kernel(const Kernels& kernels) {
  return uses_dot_products(kernels) ? kernels.multiply_quantized_vnni : kernels.multiply_quantized;
}

const IntegerKernels& choose_integer_kernels(const Kernels& kernels) {
  return uses_dot_products(kernels) ? *kernels.integer_with_dots : *kernels.integer;
}

#if defined(__x86_64__) && defined(__linux__)

const AmxKernels* choose_amx_kernels(const Kernels& kernels) {
  constexpr unsigned kAmxAndItsTypes = 1 << 22 | 1 << 24 | 1 << 25;
  constexpr unsigned kAvx512BFloat16 = 1 << 5;
  const bool present = has_all(cpu_id(7).edx, kAmxAndItsTypes) &&
                       has_all(cpu_id(7, 1).eax, kAvx512BFloat16) &&
                       has_all(saved_registers(), 0x60000);
  return present && uses_dot_products(kernels) && !is_turned_off("DMLX_CPU_AMX") ? kernels.amx
                                                                                 : nullptr;
}

bool claim_amx() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}

#else

const AmxKernels* choose_amx_kernels(const Kernels& /*kernels*/) { return nullptr; }
bool claim_amx() { return false; }

#endif

int usable_cores() { return static_cast<int>(std::max<int64_t>(count_cores(), 1)); }

int64_t core_cache_bytes() {
  static const int64_t reported = reported_cache_bytes();
  const char* setting = std::getenv("DMLX_CPU_CACHE_BYTES");
  const int64_t bytes = setting != nullptr ? std::strtoll(setting, nullptr, 10) : reported;
  return bytes > 0 ? std::clamp<int64_t>(bytes, 256 << 10, 2 << 20) : 512 << 10;
}

DeviceInfo describe_processor() {
  DeviceInfo info;
  info.id = info.backend = "cpu";
  info.name = "CPU";
  info.type = DeviceType::Cpu;
  read_names(info);
  info.cores = usable_cores();
  if (const int64_t bytes = physical_memory(); bytes > 0) info.total_memory = bytes;
  info.unified_memory = true;
  info.instruction_set = choose_kernels().name;
  info.supports_float16 = true;
  info.supports_float16_denormals = true;
  return info;
}

}  // namespace dmlx::cpu
