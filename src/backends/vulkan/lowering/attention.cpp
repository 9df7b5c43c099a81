// Attention, whose scores never go to memory.
#include "backends/vulkan/lowering/attention.h"

#include <algorithm>
#include <numeric>

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/streamed_product.h"
#include "graph/attention.h"
#include "passes/decompose.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kPlainThreads = 128;
constexpr int64_t kStrip = 16;  // the queries in a fragment of known layout
// As a thread's registers allow, with one strip of queries and with two.
constexpr int64_t kLargestCooperativeHead = 160;
constexpr int64_t kLargestPairedHead = 64;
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
// `groups_wanted` says how many that needs, for the queries that each takes.
void for_each_block(Builder& builder, const Heads& heads, int64_t most, int64_t least,
                    const std::function<int64_t(int64_t)>& groups_wanted,
                    const std::function<void(int64_t)>& add_kernel) {
  while (most > least && most / 2 >= upper_bound(heads.queries)) most /= 2;
  if (most <= least) return add_kernel(most);
  Shape options;
  for (int64_t queries = least; queries <= most; queries *= 2) options.push_back(queries);
  const auto rule = [=](const Shape& sizes) {
    int64_t queries = most;
    while (queries > least && (queries / 2 >= sizes[1] ||
                               sizes[0] * ceil_div(sizes[1], queries) < groups_wanted(queries))) {
      queries /= 2;
    }
    return queries;
  };
  const std::string name = text("{} to {} queries for {} groups", least, most, groups_wanted(most));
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
              {"ZERO_IF_NAN", zeroed_queries(step.attributes) == Zeroed::All}});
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
  const auto wanted = [cores = builder.capabilities().cores](int64_t) { return 4 * cores; };
  for_each_block(builder, heads, most, 1, wanted, [&](int64_t queries) {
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

// How shaders/attention_cooperative.slang shares out its work.
struct Blocking {
  int64_t subgroups;
  int64_t strips;
  int64_t keys;
};

// As that shader lays it out.
int64_t cooperative_bytes(const Heads& heads, const Blocking& blocking,
                          const Capabilities& device) {
  const Fragment fragment = device.fragment.value();
  const int64_t key_pitch = round_up(heads.key_size, fragment.k) + 8;
  const int64_t values = round_up(heads.value_size, fragment.n);
  const int64_t rows = blocking.subgroups * fragment.m;
  const int64_t scratch = device.matrix2 ? 0 : rows * (blocking.keys + 8);
  const int64_t working = blocking.keys * (key_pitch + values + 8) + scratch;
  return std::max(
      {working * 2, rows * blocking.strips * key_pitch * 2, rows * (fragment.n + 4) * 4});
}

bool suits_matrix_units(const Capabilities& device, const SymbolicStep& step, const Heads& heads) {
  if (!device.fragment || !device.half_sums || step.output.dtype != DType::Float16) return false;
  const auto is_wide = [](const SymbolicView& view) { return is_aligned(view, kWidestRun); };
  return device.subgroup >= device.fragment->m &&
         std::max(heads.key_size, heads.value_size) <= kLargestCooperativeHead &&
         std::all_of(step.operands.begin(), step.operands.begin() + 3, is_wide);
}

// As shaders/attention_streamed.slang lays it out.
int64_t streamed_bytes(const Heads& heads, int64_t keys) {
  return 4 * keys * (round_up(heads.key_size, kStrip) + round_up(heads.value_size, kStrip) + 16);
}

// If one group for each core is enough, it gets as few warps as that allows: a second round would
// leave most cores idle.
Blocking streamed_blocking(const Heads& heads, bool is_masked, const Capabilities& device) {
  const bool is_small = std::max(heads.key_size, heads.value_size) <= kLargestPairedHead;
  const int64_t keys = streamed_bytes(heads, 64) <= device.shared_memory ? 64 : 32;
  if (!is_fixed(Sizes{heads.count, heads.queries})) return {4, 1, keys};
  const int64_t groups = device.cores / std::max<int64_t>(heads.count.fixed(), 1);
  const int64_t warps = groups == 0 ? INT32_MAX : ceil_div(heads.queries.fixed(), kStrip * groups);
  // A thread has only so many registers for its share of the keys, and fewer in a large group.
  if (warps <= (is_small ? 12 : 8)) return {std::max<int64_t>(warps, is_small ? 2 : 4), 1, keys};
  return {4, is_small && !is_masked && heads.queries.fixed() > 4 * kStrip ? 2 : 1, keys};
}

// Returns false if shared memory is too small.
bool add_streamed(Builder& builder, const SymbolicStep& step, const Heads& heads) {
  const Capabilities& device = builder.capabilities();
  const auto [warps, strips, keys] = streamed_blocking(heads, step.operands.size() > 3, device);
  const int64_t bytes = streamed_bytes(heads, keys);
  if (bytes > device.shared_memory) return false;
  Kernel kernel = start_kernel(builder, step, heads, "cooperative attention streamed",
                               warps * strips * kStrip, warps * kWarp);
  use_fragment_layout(builder, kernel, bytes);
  kernel.shader.define("KEYS", keys);
  kernel.shader.define("STRIPS", strips);
  kernel.shader.define("KEY_CELLS", heads.key_size / kWidestRun);
  kernel.shader.define("VALUE_CELLS", heads.value_size / kWidestRun);
  kernel.shader.add_files({"heads", "attention_streamed"});
  finish_kernel(builder, step, heads, std::move(kernel));
  return true;
}

void add_cooperative(Builder& builder, const SymbolicStep& step, const Heads& heads) {
  const Capabilities& device = builder.capabilities();
  if (device.fragment_layout != FragmentLayout::Unknown && add_streamed(builder, step, heads))
    return;
  const Fragment fragment = device.fragment.value();
  const auto add = [&](const Blocking& blocking) {
    const int64_t bytes = cooperative_bytes(heads, blocking, device);
    if (bytes > device.shared_memory) return false;
    Kernel kernel = start_kernel(builder, step, heads, "cooperative attention",
                                 blocking.subgroups * blocking.strips * fragment.m,
                                 blocking.subgroups * device.subgroup);
    use_fragments(builder, kernel, bytes);
    kernel.shader.define("KEYS", blocking.keys);
    kernel.shader.define("STRIPS", blocking.strips);
    kernel.shader.define("KEY_STEPS", ceil_div(heads.key_size, fragment.k));
    kernel.shader.define("VALUE_STEPS", ceil_div(heads.value_size, fragment.n));
    kernel.shader.add_files({"heads", "attention_cooperative"});
    finish_kernel(builder, step, heads, std::move(kernel));
    return true;
  };
  // Sizes that vary get the blockings that Slang compiles as one.
  const bool is_general = !is_fixed(Sizes{heads.count, heads.queries});
  const bool may_pair = !is_general && !device.doubles_factors && step.operands.size() == 3 &&
                        std::max(heads.key_size, heads.value_size) <= kLargestPairedHead;
  const int64_t usual = std::min<int64_t>(4, kThreads / device.subgroup) * fragment.m;
  const auto wanted = [=, cores = device.cores](int64_t queries) {
    return cores * queries / usual;
  };
  for_each_block(builder, heads, may_pair ? 2 * usual : usual, 2 * fragment.m, wanted,
                 [&](int64_t queries) {
                   const int64_t strips = ceil_div(queries, usual);
                   Blocking blocking{queries / strips / fragment.m, strips, 4 * fragment.n};
                   // Few groups wait for each block of keys, while many gain from the registers
                   // that it leaves.
                   if (!is_general && queries < usual && add(blocking)) return;
                   blocking.keys /= 2;
                   if (!add(blocking)) add_plain(builder, step, heads);
                 });
}

}  // namespace

void declare_strides(Shader& shader, std::string_view name, const SymbolicView& view, size_t axes) {
  for (size_t axis = 0; axis < axes; ++axis) {
    shader.set(text("{}_{}", name, axis), identical(view.shape[axis], 1) ? 0 : view.strides[axis]);
  }
}

Graph multiply_out_large_heads(const Graph& graph, const Capabilities& device) {
  constexpr int64_t kFewestQueries = 64;
  constexpr int64_t kMostKeys = 1 << 16;   // whose weights float16 still holds well
  constexpr int64_t kMemoryPerScore = 64;  // a score takes at most 10 bytes of these
  if (!device.fragment) return graph;
  return attention_as_products(graph, [&](const Node& node) {
    const Sizes& keys = graph[node.operands[1]].shape;
    if (node.dtype != DType::Float16 || !is_fixed(node.shape) || !is_fixed(keys)) return false;
    const Size scores = node.shape[0] * node.shape[1] * node.shape[2] * keys[2];
    return maximum(keys[3], node.shape[3]) > kLargestCooperativeHead &&
           node.shape[2] >= kFewestQueries && keys[2] <= kMostKeys &&
           scores <= std::min(device.memory / kMemoryPerScore, kMostElements / 4);
  });
}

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
