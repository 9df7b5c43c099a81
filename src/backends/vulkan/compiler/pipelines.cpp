#include "backends/vulkan/compiler/pipelines.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "backends/backend.h"
#include "backends/vulkan/compiler/disk_cache.h"
#include "backends/vulkan/compiler/float_rules.h"
#include "backends/vulkan/compiler/slang_compiler.h"
#include "backends/vulkan/parallel.h"
#include "base/interrupt.h"

namespace dmlx::vulkan {
namespace {

constexpr size_t kRecentPipelines = 256;
constexpr size_t kDriverThreads = 16;
// A Slang compiler takes as long to start as several shaders do, and much memory.
constexpr size_t kShadersPerCompiler = 5;
constexpr size_t kMostCompilers = 6;

Fingerprint spirv_key(const Shader& shader) {
  return shader.source_key().with(install_paths().slang_library);  // its name holds its version
}

Owned<VkDescriptorSetLayout> make_witness_set(Context& context) {
  const VkDescriptorSetLayoutBinding tensor{0, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                            VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR,
      .bindingCount = 1,
      .pBindings = &tensor};
  return context.create("vkCreateDescriptorSetLayout", context.vk().CreateDescriptorSetLayout, info,
                        context.vk().DestroyDescriptorSetLayout);
}

}  // namespace

Pipelines::Pipelines(Context& context) : context_(context) {
  if (context.has_witness()) witness_set_ = make_witness_set(context);
  VkDescriptorSetLayout set = witness_set_.get();
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Arguments)};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .setLayoutCount = set ? 1U : 0U,
                                        .pSetLayouts = &set,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &range};
  layout_ = context.create("vkCreatePipelineLayout", context.vk().CreatePipelineLayout, info,
                           context.vk().DestroyPipelineLayout);
  const VkPhysicalDeviceProperties& adapter = context.adapter().properties;
  driver_key_ = Fingerprint{}
                    .with_bytes(std::as_bytes(std::span(adapter.pipelineCacheUUID)))
                    .with(int64_t{adapter.deviceID})
                    .with(int64_t{adapter.driverVersion});
}

PipelinePtr Pipelines::find(const Fingerprint& key) {
  const std::scoped_lock lock(mutex_);
  const auto entry = known_.find(key);
  return entry == known_.end() ? nullptr : entry->second.lock();
}

void Pipelines::remember(const Fingerprint& key, const PipelinePtr& pipeline) {
  const std::scoped_lock lock(mutex_);
  known_[key] = pipeline;
  recent_.push_back(pipeline);
  if (recent_.size() > kRecentPipelines) recent_.pop_front();
  if (known_.size() % kRecentPipelines == 0) {
    std::erase_if(known_, [](const auto& entry) { return entry.second.expired(); });
  }
}

Owned<VkPipeline> Pipelines::link(const Shader& shader, VkShaderModule module,
                                  VkPipelineCache cache) {
  const auto& constants = shader.constants();
  std::vector<VkSpecializationMapEntry> entries(constants.size());
  for (uint32_t id = 0; id < entries.size(); ++id) {
    entries[id] = {id, id * static_cast<uint32_t>(sizeof(Shader::Constant)), constants[id].bytes};
  }
  const VkSpecializationInfo values{static_cast<uint32_t>(entries.size()), entries.data(),
                                    std::span(constants).size_bytes(), constants.data()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(shader.subgroup())};
  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
                .pSpecializationInfo = &values},
      .layout = layout()};
  if (shader.subgroup() > 1) {
    if (context_.adapter().can_require_subgroup_size()) info.stage.pNext = &subgroup;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  }
  const Api& vk = context_.vk();
  VkPipeline pipeline = nullptr;
  context_.check(vk.CreateComputePipelines(context_.device(), cache, 1, &info, nullptr, &pipeline),
                 "vkCreateComputePipelines");
  return {pipeline, {context_.device(), vk.DestroyPipeline}};
}

// Each pipeline has a driver cache of its own, so that processes never need to merge them.
PipelinePtr Pipelines::create(const Shader& shader, std::string_view spirv) {
  const Api& vk = context_.vk();
  const std::vector<uint32_t> code = with_float_rules(spirv, context_.adapter());
  const VkShaderModuleCreateInfo module_info{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                             .codeSize = std::span(code).size_bytes(),
                                             .pCode = code.data()};
  const auto module = context_.create("vkCreateShaderModule", vk.CreateShaderModule, module_info,
                                      vk.DestroyShaderModule);
  if (context_.capabilities().type == DeviceType::Software) {
    return link(shader, module.get(), nullptr);  // lavapipe puts nothing in a cache
  }
  const Fingerprint key = driver_key_.with(shader.pipeline_key());
  const std::string saved = read_cached(key).value_or("");
  const VkPipelineCacheCreateInfo cache_info{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                             .initialDataSize = saved.size(),
                                             .pInitialData = saved.data()};
  const auto cache = context_.create("vkCreatePipelineCache", vk.CreatePipelineCache, cache_info,
                                     vk.DestroyPipelineCache);
  PipelinePtr pipeline = link(shader, module.get(), cache.get());
  size_t size = 0;
  vk.GetPipelineCacheData(context_.device(), cache.get(), &size, nullptr);
  if (size != saved.size()) {
    std::string data(size, '\0');
    const VkResult result =
        vk.GetPipelineCacheData(context_.device(), cache.get(), &size, data.data());
    if (result == VK_SUCCESS) write_cached(key, data);
  }
  return pipeline;
}

std::vector<PipelinePtr> Pipelines::build(std::span<const Shader* const> shaders) {
  std::map<Fingerprint, PipelinePtr> pipelines;
  std::vector<Fingerprint> keys;
  std::vector<const Shader*> unlinked;
  for (const Shader* shader : shaders) {
    const Fingerprint& key = keys.emplace_back(shader->pipeline_key());
    const auto [entry, is_first] = pipelines.emplace(key, find(key));
    if (is_first && !entry->second) unlinked.push_back(shader);
  }
  // The driver takes longest over the longest shaders, so they go first.
  std::map<const Shader*, size_t> lengths;
  for (const Shader* shader : unlinked) lengths[shader] = shader->source().size();
  std::ranges::stable_sort(unlinked, std::greater{},
                           [&](const Shader* x) { return lengths.at(x); });

  std::map<Fingerprint, std::shared_future<std::string>> binaries;
  std::vector<std::packaged_task<std::string()>> compiles;
  size_t compilers = 0;
  for (const Shader* shader : unlinked) {
    const auto [binary, is_new] = binaries.try_emplace(spirv_key(*shader));
    if (!is_new) continue;
    if (std::optional<std::string> saved = read_cached(binary->first)) {
      std::promise<std::string> known;
      known.set_value(std::move(*saved));
      binary->second = known.get_future();
      continue;
    }
    const auto compile = [shader, &compilers] {
      std::string spirv = compile_to_spirv(*shader, compilers);
      write_cached(spirv_key(*shader), spirv);
      return spirv;
    };
    binary->second = compiles.emplace_back(compile).get_future();
  }
  compilers = std::min(1 + compiles.size() / kShadersPerCompiler, kMostCompilers);

  // The driver starts on a pipeline as soon as Slang has finished its shader.
  const size_t total = compiles.size() + unlinked.size();
  std::atomic<size_t> done = 0;
  std::atomic<size_t> compiled = 0;
  const auto work = [&](size_t i) {
    if (i < compiles.size()) {
      compiles[i]();
      if (++compiled == compiles.size()) release_spare_compilers();
    } else {
      const Shader& shader = *unlinked[i - compiles.size()];
      const Fingerprint key = shader.pipeline_key();
      const std::shared_future<std::string> binary = binaries.at(spirv_key(shader));
      remember(key, pipelines.at(key) = create(shader, binary.get()));
    }
    ++done;
  };
  parallel_for(total, kDriverThreads, work, [&] { report_compile_progress(done, total); });
  if (total > 0) report_compile_progress(total, total);

  std::vector<PipelinePtr> result;
  result.reserve(keys.size());
  for (const Fingerprint& key : keys) result.push_back(pipelines.at(key));
  return result;
}

}  // namespace dmlx::vulkan
