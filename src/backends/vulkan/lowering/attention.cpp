// Attention, whose scores never go to memory.
#include <algorithm>
#include <numeric>

#include "backends/vulkan/lowering/product.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kPlainThreads = 128;
constexpr int64_t kLargestCooperativeHead = 128;
// Matrix units round the weights to float16, and gain nothing on less than a tile of keys.
constexpr int64_t kFewestCooperativeKeys = 32;

struct Sizes {
  int64_t heads;  // over the whole batch
  int64_t queries;
  int64_t keys;
  int64_t key_size;
  int64_t value_size;
};

// Halves `queries` a group until the groups fill the device.
int64_t queries_per_group(const Sizes& sizes, int64_t most, int64_t least, int64_t groups_wanted) {
  int64_t queries = most;
  while (queries > least && (queries / 2 >= sizes.queries ||
                             sizes.heads * ceil_div(sizes.queries, queries) < groups_wanted)) {
    queries /= 2;
  }
  return queries;
}

Kernel start_kernel(const Builder& builder, const Step& step, const Sizes& sizes,
                    std::string_view name, int64_t queries, int64_t threads) {
  Kernel kernel = builder.kernel(text("{} by {}", name, queries), step.output.dtype, threads);
  kernel.groups = sizes.heads * ceil_div(sizes.queries, queries);
  kernel.shader.set("QUERIES", queries);
  return kernel;
}

Kernel plain_kernel(const Builder& builder, const Step& step, const Sizes& sizes, int64_t lanes) {
  const int64_t most = sizes.key_size / lanes <= 128 ? 8 : 1;  // as shared memory allows
  const int64_t queries = queries_per_group(sizes, most, 1, 4 * builder.capabilities().cores);
  Kernel kernel = start_kernel(builder, step, sizes, "attention", queries, kPlainThreads);
  builder.use_subgroups(kernel);
  kernel.shader.set({{"TEAM", kPlainThreads},
                     {"KEYS", kPlainThreads},
                     {"KEY_LANES", lanes},
                     {"RUNS_AHEAD", std::gcd(sizes.key_size / lanes, queries == 1 ? 8 : 2)}});
  kernel.shader.add_files({"heads", "team", "attention"});
  return kernel;
}

// As shaders/attention_cooperative.slang lays it out.
int64_t cooperative_bytes(const Sizes& sizes, int64_t queries, int64_t keys) {
  const int64_t working = keys * (sizes.key_size + sizes.value_size + 16) * 2 +
                          queries * ((keys + 4) * 4 + (keys + 8) * 2);
  return std::max(
      {working, queries * (sizes.key_size + 8) * 2, queries * (sizes.value_size + 4) * 4});
}

std::optional<Kernel> cooperative_kernel(const Builder& builder, const Step& step,
                                         const Sizes& sizes) {
  const Capabilities& device = builder.capabilities();
  if (!device.fragment || step.output.dtype != DType::Float16) return std::nullopt;
  const Fragment fragment = *device.fragment;
  const auto is_wide = [](const View& view) { return is_aligned(view, kWidestRun); };
  if (sizes.queries < fragment.m / 2 || sizes.keys < kFewestCooperativeKeys ||
      device.subgroup < fragment.m || sizes.key_size % fragment.k != 0 ||
      sizes.value_size % fragment.n != 0 ||
      std::max(sizes.key_size, sizes.value_size) > kLargestCooperativeHead ||
      !std::all_of(step.operands.begin(), step.operands.begin() + 3, is_wide)) {
    return std::nullopt;
  }
  const int64_t most = std::min<int64_t>(4, kThreads / device.subgroup) * fragment.m;
  const int64_t queries = queries_per_group(sizes, most, 2 * fragment.m, device.cores);
  const int64_t least_keys = std::max(2 * fragment.n, 8 * device.subgroup / fragment.m);
  for (int64_t keys = 2 * least_keys; keys >= least_keys; keys /= 2) {
    const int64_t bytes = cooperative_bytes(sizes, queries, keys);
    if (bytes > device.shared_memory) continue;
    const int64_t threads = queries / fragment.m * device.subgroup;
    Kernel kernel = start_kernel(builder, step, sizes, "cooperative attention", queries, threads);
    use_fragments(builder, kernel, bytes);
    kernel.shader.set("KEYS", keys);
    kernel.shader.add_files({"heads", "attention_cooperative"});
    return kernel;
  }
  return std::nullopt;
}

void declare_strides(Shader& shader, std::string_view name, const View& view, size_t axes) {
  for (size_t axis = 0; axis < axes; ++axis) {
    shader.set(text("{}_{}", name, axis), view.shape[axis] > 1 ? view.strides[axis] : 0);
  }
}

}  // namespace

void lower_attention(Builder& builder, const Step& step) {
  const View& q = step.operands[0];
  const View& k = step.operands[1];
  const View& v = step.operands[2];
  const Sizes sizes{q.shape[0] * q.shape[1], q.shape[2], k.shape[2], q.shape[3], v.shape[3]};
  std::optional<Kernel> kernel = cooperative_kernel(builder, step, sizes);
  if (!kernel)
    kernel = plain_kernel(builder, step, sizes, is_aligned(q, 4) && is_aligned(k, 4) ? 4 : 1);

  Shader& shader = kernel->shader;
  const bool is_masked = step.operands.size() > 3;
  shader.set_real("SCALE", step.attributes.scale, false);
  shader.set({{"HEADS", q.shape[1]},
              {"SHARING", q.shape[1] / k.shape[1]},
              {"QUERY_COUNT", sizes.queries},
              {"KEY_COUNT", sizes.keys},
              {"KEY_SIZE", sizes.key_size},
              {"VALUE_SIZE", sizes.value_size},
              {"VALUES_ALIGNED", is_aligned(v, 4)},
              {"CAUSAL", step.attributes.causal},
              {"MASKED", is_masked},
              {"MASK_ALIGNED", is_masked && is_aligned(step.operands[3], 4)}});
  declare_strides(shader, "Q", q, 3);
  declare_strides(shader, "K", k, 3);
  declare_strides(shader, "V", v, 3);
  declare_strides(shader, "MASK", is_masked ? step.operands[3] : q, 4);
  Step in_memory_order = step;
  in_memory_order.output = transposed(step.output, {0, 2, 1, 3});
  builder.add_with_formula(in_memory_order, std::move(*kernel), lanes_for(sizes.value_size));
}

}  // namespace dmlx::vulkan
