/* Stands in front of the real Vulkan loader, and misbehaves as the words of the variable FAULT say.
 * The structures are the leading fields of Vulkan's, so that no header is needed. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kOutOfDeviceMemory = -2, kDeviceLost = -4, kSmallLimit = 32 << 20 };
enum { kLocal = 1, kVisible = 2, kCoherent = 4, kCached = 8 };

typedef struct {
  uint32_t api, driver, vendor, device, type;
} Properties;

typedef struct Header {
  uint32_t type;
  struct Header* next;
} Header;

typedef struct {
  Header header;
  uint32_t identities[12], subgroups[4], others[5];
  uint64_t largest_allocation;
} Properties11;

typedef struct {
  Header header;
  uint32_t driver;
  char name[256], version[256];
  uint32_t conformance, denormal_independence, rounding_independence;
  uint32_t keeps_special[3], keeps_denormals[3];
} Properties12;

typedef struct {
  Header header;
  uint32_t least_subgroup, largest_subgroup, most_subgroups, subgroup_stages;
  uint32_t inline_uniforms[6], dot_8_bits[3], dot_packed[3];
} Properties13;

typedef struct {
  uint32_t type_count;
  struct MemoryType {
    uint32_t properties, heap;
  } types[32];
  uint32_t heap_count;
  struct MemoryHeap {
    uint64_t size;
    uint32_t flags;
  } heaps[16];
} MemoryProperties;

typedef struct {
  Header header;
  uint64_t size;
  uint32_t type;
} AllocateInfo;

typedef struct {
  Header header;
  void* memory;
  uint64_t offset, size;
} MemoryRange;

typedef struct {
  uint64_t size, alignment;
  uint32_t types;
} Requirements;

typedef struct {
  Header header;
  uint32_t flags;
  size_t size;
  const uint32_t* code;
} ModuleInfo;

typedef struct {
  Header header;
  uint32_t flags;
  Header stage;
  uint32_t stage_flags;
} PipelineInfo;

typedef struct {
  Header header;
  uint32_t m, n, k, types[4], saturates, scope;
} Shape;

typedef struct {
  char name[256];
  uint32_t version;
} Extension;

typedef struct {
  Header header;
  uint32_t features[7];
} Matrix2Features;

typedef struct {
  Header header;
  uint32_t flags, queue_count;
  void* queues;
  uint32_t layer_count;
  void* layers;
  uint32_t extension_count;
  const char** extensions;
} DeviceInfo;

static pid_t owner;

/* A real driver's threads and mappings do not survive a fork. */
static void require_owner(void) {
  if (getpid() != owner) abort();
}

static int is_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault && strstr(fault, name);
}

/* Defines the replacement of a function, which can call `real_NAME`. */
#define REPLACE(result, name, ...)           \
  static result (*real_##name)(__VA_ARGS__); \
  static result name(__VA_ARGS__)

/* Losing the device */

static int submissions;
int count_submissions(void) { return submissions; }

REPLACE(int, QueueSubmit, void* queue, uint32_t count, void* work, void* fence) {
  require_owner();
  ++submissions;
  if (is_fault("reset")) return 0;
  return is_fault("lost") ? kDeviceLost : real_QueueSubmit(queue, count, work, fence);
}

REPLACE(int, WaitSemaphores, void* device, void* info, uint64_t timeout) {
  return is_fault("reset") ? 0 : real_WaitSemaphores(device, info, timeout);
}

REPLACE(int, GetSemaphoreCounterValue, void* device, void* semaphore, uint64_t* value) {
  const int result = real_GetSemaphoreCounterValue(device, semaphore, value);
  if (is_fault("counter_ends")) *value = UINT64_MAX;
  return result;
}

REPLACE(void, CmdPipelineBarrier, void* commands, uint32_t before, uint32_t after, uint32_t flags,
        uint32_t count, void* barriers, uint32_t buffer_count, void* buffers, uint32_t image_count,
        void* images) {
  if (is_fault("barriers")) return;
  real_CmdPipelineBarrier(commands, before, after, flags, count, barriers, buffer_count, buffers,
                          image_count, images);
}

REPLACE(void, FreeCommandBuffers, void* device, void* pool, uint32_t count, void* commands) {
  require_owner();
  real_FreeCommandBuffers(device, pool, count, commands);
}

REPLACE(void, FreeMemory, void* device, void* memory, void* callbacks) {
  require_owner();
  real_FreeMemory(device, memory, callbacks);
}

REPLACE(void, DestroyDevice, void* device, void* callbacks) {
  require_owner();
  real_DestroyDevice(device, callbacks);
}

/* Posing as other hardware. As "nvidia" it takes shaders, but makes no pipelines of them. */

enum { kMatrix2Features = 1000593000 };
static const Extension kMatrix2 = {"VK_NV_cooperative_matrix2", 1};

REPLACE(void, GetPhysicalDeviceProperties, void* adapter, Properties* properties) {
  real_GetPhysicalDeviceProperties(adapter, properties);
  if (is_fault("intel")) properties->vendor = 0x8086;
  if (is_fault("integrated")) properties->type = 1;
  if (is_fault("discrete")) properties->type = 2;
}

REPLACE(void, GetPhysicalDeviceProperties2, void* adapter, Header* properties) {
  real_GetPhysicalDeviceProperties2(adapter, properties);
  for (Header* part = properties->next; part; part = part->next) {
    if (part->type == 50) {
      if (is_fault("small_allocations")) ((Properties11*)part)->largest_allocation = kSmallLimit;
    } else if (part->type == 52) {
      Properties12* v12 = (Properties12*)part;
      if (is_fault("amd")) v12->driver = 1;
      if (is_fault("nvidia")) v12->driver = 4;
      if (is_fault("updated")) strcpy(v12->version, "an updated driver");
      if (is_fault("denormals")) v12->keeps_denormals[0] = v12->keeps_denormals[1] = 1;
      if (is_fault("tied")) v12->denormal_independence = v12->keeps_denormals[2] = 0;
    } else if (part->type == 54) {
      Properties13* v13 = (Properties13*)part;
      if (is_fault("nvidia")) v13->least_subgroup = v13->largest_subgroup = 32;
      if (is_fault("rdna3")) v13->dot_packed[2] = 1;
      if (is_fault("one_subgroup_size")) v13->subgroup_stages = 0;
    }
  }
}

REPLACE(int, GetPhysicalDeviceCooperativeMatrixPropertiesKHR, void* adapter, uint32_t* count,
        Shape* shapes) {
  if (is_fault("shapes_crash")) abort();
  if (!is_fault("nvidia")) {
    return real_GetPhysicalDeviceCooperativeMatrixPropertiesKHR(adapter, count, shapes);
  }
  *count = 4;
  for (uint32_t i = 0; shapes && i < *count; ++i) {
    shapes[i] = (Shape){shapes[i].header, 16, 8 << i / 2, 16, {0, 0, i % 2, i % 2}, 0, 3};
  }
  return 0;
}

REPLACE(int, EnumerateDeviceExtensionProperties, void* adapter, const char* layer, uint32_t* count,
        Extension* extensions) {
  const int result = real_EnumerateDeviceExtensionProperties(adapter, layer, count, extensions);
  if (is_fault("nvidia") && extensions) extensions[*count] = kMatrix2;
  *count += is_fault("nvidia");
  return result;
}

REPLACE(void, GetPhysicalDeviceFeatures2, void* adapter, Header* features) {
  real_GetPhysicalDeviceFeatures2(adapter, features);
  for (Header* part = features; part && is_fault("nvidia"); part = part->next) {
    if (part->type == kMatrix2Features)
      *(Matrix2Features*)part = (Matrix2Features){*part, {1, 1, 1, 1, 1, 1, 1}};
  }
}

REPLACE(int, CreateDevice, void* adapter, DeviceInfo* info, void* callbacks, void* device) {
  for (Header* part = &info->header; part->next && is_fault("nvidia"); part = part->next) {
    if (part->next->type != kMatrix2Features) continue;
    part->next = NULL;
    break;
  }
  for (uint32_t i = 0; i < info->extension_count && is_fault("nvidia"); ++i) {
    if (strcmp(info->extensions[i], kMatrix2.name) == 0)
      info->extensions[i] = info->extensions[--info->extension_count];
  }
  return real_CreateDevice(adapter, info, callbacks, device);
}

REPLACE(int, CreateComputePipelines, void* device, void* cache, uint32_t count, PipelineInfo* info,
        void* callbacks, void* pipelines) {
  if (is_fault("one_subgroup_size") && info->stage.next) abort();
  if (is_fault("nvidia")) return 0;
  if (is_fault("pipelines")) return kOutOfDeviceMemory;
  return real_CreateComputePipelines(device, cache, count, info, callbacks, pipelines);
}

/* Memory. Every type is really the driver's first. "carve_out" is AMD's APUs, with a small local
 * heap that is full. "incoherent" is Intel's, where the host sees a stale copy of cached memory. */

static int has_fake_types(void) { return is_fault("carve_out") || is_fault("incoherent"); }

static struct {
  void* memory;
  uint64_t size;
  char *fresh, *stale;
} cached;

REPLACE(void, GetPhysicalDeviceMemoryProperties, void* adapter, MemoryProperties* memory) {
  real_GetPhysicalDeviceMemoryProperties(adapter, memory);
  if (!has_fake_types()) return;
  memory->type_count = 2;
  if (is_fault("carve_out")) {
    memory->heap_count = 2;
    memory->heaps[0] = (struct MemoryHeap){64 << 20, kLocal};
    memory->heaps[1] = (struct MemoryHeap){1 << 30, 0};
    memory->types[0] = (struct MemoryType){kLocal, 0};
    memory->types[1] = (struct MemoryType){kVisible | kCoherent | kCached, 1};
  } else {
    memory->types[0] = (struct MemoryType){kLocal | kVisible | kCoherent, 0};
    memory->types[1] = (struct MemoryType){kLocal | kVisible | kCached, 0};
  }
}

REPLACE(void, GetBufferMemoryRequirements, void* device, void* buffer, Requirements* needs) {
  real_GetBufferMemoryRequirements(device, buffer, needs);
  if (has_fake_types()) needs->types = 3;
}

REPLACE(int, AllocateMemory, void* device, const AllocateInfo* info, void* callbacks,
        void** memory) {
  require_owner();
  if (is_fault("memory") || (is_fault("carve_out") && info->type == 0)) return kOutOfDeviceMemory;
  if (is_fault("small_allocations") && info->size > kSmallLimit) abort();
  AllocateInfo real = *info;
  if (has_fake_types()) real.type = 0;
  const int result = real_AllocateMemory(device, &real, callbacks, memory);
  if (is_fault("incoherent") && info->type == 1) cached.memory = *memory, cached.size = info->size;
  return result;
}

REPLACE(int, MapMemory, void* device, void* memory, uint64_t offset, uint64_t size, uint32_t flags,
        char** host) {
  const int result = real_MapMemory(device, memory, offset, size, flags, host);
  if (memory == cached.memory) {
    cached.fresh = *host;
    *host = cached.stale = calloc(cached.size, 1);
  }
  return result;
}

static int invalidations;
int count_invalidations(void) { return invalidations; }

REPLACE(int, InvalidateMappedMemoryRanges, void* device, uint32_t count, MemoryRange* range) {
  if (range->memory != cached.memory || (range->offset | range->size) % 256 != 0) abort();
  ++invalidations;
  memcpy(cached.stale + range->offset, cached.fresh + range->offset, range->size);
  return real_InvalidateMappedMemoryRanges(device, count, range);
}

/* Shaders. "wrong_shuffles" turns each shuffle into another kind. With SPIRV_FILE set, the latest
 * module is written there. */

REPLACE(int, CreateShaderModule, void* device, const ModuleInfo* info, void* callbacks,
        void* module) {
  enum { kShuffle = 345, kShuffleXor = 346 };
  uint32_t* code = memcpy(malloc(info->size), info->code, info->size);
  for (size_t at = 5; at < info->size / 4; at += code[at] >> 16) {
    const uint32_t opcode = code[at] & 0xffff;
    if (opcode == kShuffleXor && is_fault("wrong_shuffles")) code[at] -= kShuffleXor - kShuffle;
  }
  const char* path = getenv("SPIRV_FILE");
  FILE* file = path ? fopen(path, "wb") : NULL;
  if (file) fwrite(code, 1, info->size, file), fclose(file);
  ModuleInfo changed = *info;
  changed.code = code;
  const int result = real_CreateShaderModule(device, &changed, callbacks, module);
  free(code);
  return result;
}

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  if (owner == 0) owner = getpid();
  require_owner();
  void* (*find)(void*, const char*) = dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  void* real = find(instance, name);
#define OFFER(function) \
  if (real && strcmp(name, "vk" #function) == 0) return real_##function = real, function
  OFFER(QueueSubmit);
  OFFER(WaitSemaphores);
  OFFER(GetSemaphoreCounterValue);
  OFFER(CmdPipelineBarrier);
  OFFER(FreeCommandBuffers);
  OFFER(FreeMemory);
  OFFER(DestroyDevice);
  OFFER(GetPhysicalDeviceProperties);
  OFFER(GetPhysicalDeviceProperties2);
  OFFER(GetPhysicalDeviceCooperativeMatrixPropertiesKHR);
  OFFER(EnumerateDeviceExtensionProperties);
  OFFER(GetPhysicalDeviceFeatures2);
  OFFER(CreateDevice);
  OFFER(CreateComputePipelines);
  OFFER(GetPhysicalDeviceMemoryProperties);
  OFFER(GetBufferMemoryRequirements);
  OFFER(AllocateMemory);
  OFFER(MapMemory);
  OFFER(InvalidateMappedMemoryRanges);
  OFFER(CreateShaderModule);
  return real;
}
