/* Stands in front of the real Vulkan loader, and misbehaves as the variable FAULT says. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kOutOfDeviceMemory = -2, kDeviceLost = -4 };

static int (*real_submit)(void*, uint32_t, void*, void*);
static int (*real_allocate)(void*, void*, void*, void*);
static void (*real_barrier)(void*, uint32_t, uint32_t, uint32_t, uint32_t, void*, uint32_t, void*,
                            uint32_t, void*);

static void (*real_free_commands)(void*, void*, uint32_t, void*);
static void (*real_free_memory)(void*, void*, void*);
static void (*real_destroy_device)(void*, void*);
static pid_t owner;

/* A real driver's threads and mappings do not survive a fork. */
static void require_owner(void) {
  if (getpid() != owner) abort();
}

/* Nor do its exit handlers and destructors. */
__attribute__((constructor)) static void on_load(void) { atexit(require_owner); }
__attribute__((destructor)) static void on_unload(void) { require_owner(); }

static int is_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault && strcmp(fault, name) == 0;
}

static int submit(void* queue, uint32_t count, void* submissions, void* fence) {
  require_owner();
  return is_fault("lost") ? kDeviceLost : real_submit(queue, count, submissions, fence);
}

static int allocate(void* device, void* info, void* callbacks, void* memory) {
  require_owner();
  return is_fault("memory") ? kOutOfDeviceMemory : real_allocate(device, info, callbacks, memory);
}

static void barrier(void* commands, uint32_t before, uint32_t after, uint32_t flags, uint32_t count,
                    void* barriers, uint32_t buffer_count, void* buffers, uint32_t image_count,
                    void* images) {
  if (is_fault("barriers")) return;
  real_barrier(commands, before, after, flags, count, barriers, buffer_count, buffers, image_count,
               images);
}

static void free_commands(void* device, void* pool, uint32_t count, void* commands) {
  require_owner();
  real_free_commands(device, pool, count, commands);
}

static void free_memory(void* device, void* memory, void* callbacks) {
  require_owner();
  real_free_memory(device, memory, callbacks);
}

static void destroy_device(void* device, void* callbacks) {
  require_owner();
  real_destroy_device(device, callbacks);
}

void* vkGetInstanceProcAddr(void* instance, const char* name) {
  if (owner == 0) owner = getpid();
  require_owner();
  void* (*find)(void*, const char*) = dlsym(dlopen(REAL_LOADER, RTLD_NOW), "vkGetInstanceProcAddr");
  void* real = find(instance, name);
  if (real && strcmp(name, "vkQueueSubmit") == 0) return real_submit = real, submit;
  if (real && strcmp(name, "vkAllocateMemory") == 0) return real_allocate = real, allocate;
  if (real && strcmp(name, "vkCmdPipelineBarrier") == 0) return real_barrier = real, barrier;
  if (real && strcmp(name, "vkFreeMemory") == 0) return real_free_memory = real, free_memory;
  if (real && strcmp(name, "vkFreeCommandBuffers") == 0)
    return real_free_commands = real, free_commands;
  if (real && strcmp(name, "vkDestroyDevice") == 0)
    return real_destroy_device = real, destroy_device;
  return real;
}
