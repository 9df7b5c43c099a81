// Attention, whose scores never go to memory.
#include <algorithm>
#include <numeric>

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/product.h"
#include "graph/attention.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kPlainThreads = 128;
constexpr int64_t kLargestCooperativeHead = 128;
// Matrix units round the weights to float16, and gain nothing on less than a tile of keys.
constexpr int64_t kFewestCooperativeKeys = 32;

struct Heads {
  Size count;  // over the whole batch
  Size queries;
  Size keys;
  int64_t key_size;
  int64_t value_size;
};

// Heads size a kernel's arrays, so another size of them takes another compile.
int64_t pinned(const Size& size) {
  decide({size - hint(size), Condition::Relation::Zero});
  return hint(size);
}

// Lowers for the queries that a work group takes, halving them until the groups fill the device.
void for_each_block(Builder& builder, const Heads& heads, int64_t most, int64_t least,
                    int64_t groups_wanted, const std::function<void(int64_t)>& add_kernel) {
  while (most > least && most / 2 >= upper_bound(heads.queries)) most /= 2;
  if (most <= least) return add_kernel(most);
  Shape options;
  for (int64_t queries = least; queries <= most; queries *= 2) options.push_back(queries);
  const auto rule = [=](const Shape& sizes) {
    int64_t queries = most;
    while (queries > least &&
           (queries / 2 >= sizes[1] || sizes[0] * ceil_div(sizes[1], queries) < groups_wanted)) {
      queries /= 2;
    }
    return queries;
  };
  const std::string name = text("{} to {} queries for {} groups", least, most, groups_wanted);
  builder.for_each_option(builder.decide_later(name, {heads.count, heads.queries}, rule), options,
                          add_kernel);
}

Kernel start_kernel(const Builder& builder, const SymbolicStep& step, const Heads& heads,
                    std::string_view name, int64_t queries, int64_t threads) {
  Kernel kernel = builder.kernel(text("{} by {}", name, queries), step.output.dtype, threads);
  kernel.groups = heads.count * ceil_div(heads.queries, queries);
  kernel.shader.set("QUERIES", queries);
  return kernel;
}

void declare_strides(Shader& shader, std::string_view name, const SymbolicView& view, size_t axes) {
  for (size_t axis = 0; axis < axes; ++axis) {
    shader.set(text("{}_{}", name, axis), identical(view.shape[axis], 1) ? 0 : view.strides[axis]);
  }
}

void finish_kernel(Builder& builder, const SymbolicStep& step, const Heads& heads, Kernel kernel) {
  const SymbolicView& q = step.operands[0];
  const SymbolicView& k = step.operands[1];
  const SymbolicView& v = step.operands[2];
  Shader& shader = kernel.shader;
  const bool is_masked = step.operands.size() > 3;
  shader.set_real("SCALE", step.attributes.scale, false);
  shader.set_real("HIDDEN", kHidden, false);
  shader.alias("Mask", element_type(step.operands.back().dtype, builder.capabilities()));
  shader.set({{"HEADS", q.shape[1]},
              {"SHARING", q.shape[1] / k.shape[1]},
              {"QUERY_COUNT", heads.queries},
              {"KEY_COUNT", heads.keys},
              {"KEY_SIZE", heads.key_size},
              {"VALUE_SIZE", heads.value_size},
              {"VALUES_ALIGNED", is_aligned(v, 4)},
              {"CAUSAL", step.attributes.causal},
              {"MASKED", is_masked},
              {"SELECTS", step.attributes.mask_selects},
              {"NAN_IF_BLIND", zeroed_queries(step.attributes) == Zeroed::None},
              {"ZERO_IF_NAN", zeroed_queries(step.attributes) == Zeroed::All},
              {"MASK_ALIGNED", is_masked && is_aligned(step.operands[3], 4)}});
  declare_strides(shader, "Q", q, 3);
  declare_strides(shader, "K", k, 3);
  declare_strides(shader, "V", v, 3);
  declare_strides(shader, "MASK", is_masked ? step.operands[3] : q, 4);
  SymbolicStep in_memory_order = step;
  in_memory_order.output = transposed(step.output, {0, 2, 1, 3});
  builder.add_with_formula(in_memory_order, std::move(kernel), lanes_for(heads.value_size));
}

void add_plain(Builder& builder, const SymbolicStep& step, const Heads& heads) {
  const int64_t lanes = is_aligned(step.operands[0], 4) && is_aligned(step.operands[1], 4) ? 4 : 1;
  const int64_t most = heads.key_size / lanes <= 128 ? 8 : 1;  // as shared memory allows
  for_each_block(builder, heads, most, 1, 4 * builder.capabilities().cores, [&](int64_t queries) {
    Kernel kernel = start_kernel(builder, step, heads, "attention", queries, kPlainThreads);
    builder.use_subgroups(kernel);
    kernel.shader.set({{"TEAM", kPlainThreads},
                       {"KEYS", kPlainThreads},
                       {"KEY_LANES", lanes},
                       {"RUNS_AHEAD", std::gcd(heads.key_size / lanes, queries == 1 ? 8 : 2)}});
    kernel.shader.add_files({"heads", "team", "attention"});
    finish_kernel(builder, step, heads, std::move(kernel));
  });
}

// As shaders/attention_cooperative.slang lays it out.
int64_t cooperative_bytes(const Heads& heads, int64_t queries, int64_t keys) {
  const int64_t working = keys * (heads.key_size + heads.value_size + 16) * 2 +
                          queries * ((keys + 4) * 4 + (keys + 8) * 2);
  return std::max(
      {working, queries * (heads.key_size + 8) * 2, queries * (heads.value_size + 4) * 4});
}

bool suits_matrix_units(const Capabilities& device, const SymbolicStep& step, const Heads& heads) {
  if (!device.fragment || step.output.dtype != DType::Float16) return false;
  const Fragment fragment = *device.fragment;
  const auto is_wide = [](const SymbolicView& view) { return is_aligned(view, kWidestRun); };
  return device.subgroup >= fragment.m && heads.key_size % fragment.k == 0 &&
         heads.value_size % fragment.n == 0 &&
         std::max(heads.key_size, heads.value_size) <= kLargestCooperativeHead &&
         std::all_of(step.operands.begin(), step.operands.begin() + 3, is_wide);
}

void add_cooperative(Builder& builder, const SymbolicStep& step, const Heads& heads) {
  const Capabilities& device = builder.capabilities();
  const Fragment fragment = device.fragment.value();
  const int64_t most = std::min<int64_t>(4, kThreads / device.subgroup) * fragment.m;
  const int64_t least_keys = std::max(2 * fragment.n, 8 * device.subgroup / fragment.m);
  for_each_block(builder, heads, most, 2 * fragment.m, device.cores, [&](int64_t queries) {
    for (int64_t keys = 2 * least_keys; keys >= least_keys; keys /= 2) {
      const int64_t bytes = cooperative_bytes(heads, queries, keys);
      if (bytes > device.shared_memory) continue;
      const int64_t threads = queries / fragment.m * device.subgroup;
      Kernel kernel = start_kernel(builder, step, heads, "cooperative attention", queries, threads);
      use_fragments(builder, kernel, bytes);
      kernel.shader.set("KEYS", keys);
      kernel.shader.add_files({"heads", "attention_cooperative"});
      return finish_kernel(builder, step, heads, std::move(kernel));
    }
    add_plain(builder, step, heads);
  });
}

}  // namespace

void lower_attention(Builder& builder, const SymbolicStep& step) {
  const Sizes& q = step.operands[0].shape;
  const Heads heads{q[0] * q[1], q[2], step.operands[1].shape[2], pinned(q[3]),
                    pinned(step.operands[2].shape[3])};
  const Capabilities& device = builder.capabilities();
  if (!suits_matrix_units(device, step, heads)) return add_plain(builder, step, heads);
  const Size spare_queries = heads.queries - device.fragment.value().m / 2;
  const Condition fills_tiles =
      at_most(0, minimum(spare_queries, heads.keys - kFewestCooperativeKeys));
  builder.when(fills_tiles, [&] { add_cooperative(builder, step, heads); });
  builder.when(fills_tiles.negated(), [&] { add_plain(builder, step, heads); });
}

}  // namespace dmlx::vulkan
