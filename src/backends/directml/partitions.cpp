#include "backends/directml/partitions.h"

#include <algorithm>

#include "base/interrupt.h"

namespace dmlx::directml {
namespace {

constexpr size_t kMostOperators = 8192;
// Up to this size weights are uploaded together, and every graph owns its copy.
constexpr int64_t kSmallWeight = int64_t{16} << 10;
constexpr double kCostPerByte = 20;

// In floating-point operations.
double cost_of(const Operator& op) {
  const auto bytes = [](const Value& x) {
    return std::min(element_count(x.shape) * item_size(x.dtype), x.network->source(x.source).bytes);
  };
  int64_t moved = 0;
  for (const std::optional<Value>& input : op.inputs) moved += input ? bytes(*input) : 0;
  for (const Value& output : op.outputs) moved += bytes(output);
  return static_cast<double>(op.flops) + kCostPerByte * static_cast<double>(moved);
}

class PartitionBuilder {
 public:
  PartitionBuilder(Gpu& gpu, const Graph& graph, const Network& network, DML_EXECUTION_FLAGS flags)
      : gpu_(gpu),
        graph_(graph),
        network_(network),
        flags_(flags),
        limit_(gpu.context.capabilities().max_buffer_bytes) {}

  std::vector<Partition> build() && {
    const size_t count = network_.operators().size();
    for (size_t begin = 0; begin < count;) {
      const size_t end = partition_end(begin);
      add_partitions(begin, end);
      begin = end;
      report_compile_progress(end, count);
    }
    return std::move(partitions_);
  }

 private:
  // A partition's weights exist twice while it is initialized, and DirectML may pad its copy.
  size_t partition_end(size_t begin) const {
    const size_t most = std::min(network_.operators().size(), begin + kMostOperators);
    std::set<SourceId> seen;
    const double budget = gpu_.context.capabilities().submission_budget;
    int64_t bytes = 0;
    double cost = 0;
    for (size_t i = begin; i < most; ++i) {
      cost += cost_of(network_.operators()[i]);
      for (const std::optional<Value>& input : network_.operators()[i].inputs) {
        if (!input || !seen.insert(input->source).second) continue;
        const Source& source = network_.source(input->source);
        if (source.weight) bytes += round_up(source.bytes, kAlignment);
      }
      if ((bytes > limit_ / 4 || cost > budget) && i > begin) return i;
    }
    return most;
  }

  void add_partitions(size_t begin, size_t end) {
    check_interrupt();
    if (try_add_partition(begin, end, /*own_weights=*/true)) return;
    if (end - begin > 1) {
      const size_t middle = begin + (end - begin) / 2;
      add_partitions(begin, middle);
      add_partitions(middle, end);
    } else if (!try_add_partition(begin, end, /*own_weights=*/false)) {
      fail(ErrorKind::OutOfMemory,
           "directml: {} needs more working memory than a buffer's {} bytes",
           describe(graph_[network_.operators()[begin].nodes[0]]), limit_);
    }
  }

  bool try_add_partition(size_t begin, size_t end, bool own_weights) {
    Partition partition = {Subgraph(network_, begin, end)};
    if (own_weights) claim_weights(partition);
    partition.compiled = compile_subgraph(gpu_.context, graph_, network_, partition.subgraph,
                                          partition.owned, flags_);
    const DML_BINDING_PROPERTIES needs = binding_properties(partition.compiled);
    if (std::cmp_greater(std::max(needs.PersistentResourceSize, needs.TemporaryResourceSize),
                         limit_)) {
      return false;
    }
    const Ref<IDMLOperatorInitializer> initializer = create_initializer(partition);
    const UINT64 setup_bytes = binding_properties(initializer).TemporaryResourceSize;
    if (std::cmp_greater(setup_bytes, limit_)) return false;

    for (size_t i = begin; i < end; ++i) partition.cost += cost_of(network_.operators()[i]);
    partition.temporary_bytes = static_cast<int64_t>(needs.TemporaryResourceSize);
    partition.persistent =
        gpu_.scratch.allocate(static_cast<int64_t>(needs.PersistentResourceSize));
    const DispatchPtr setup =
        bind_initializer(gpu_.context, initializer,
                         {upload_weights(partition),
                          {partition.persistent},
                          gpu_.scratch.allocate(static_cast<int64_t>(setup_bytes)),
                          {}});
    gpu_.submit([&](CommandList& list) { list.dispatch(setup); });
    partitions_.push_back(std::move(partition));
    return true;
  }

  // An owned weight is laid out to suit the driver, but cannot be shared. So the first graph to use
  // a weight owns it, and all the others share one plain copy.
  void claim_weights(Partition& partition) {
    for (const SourceId id : partition.subgraph.inputs) {
      const Source& source = network_.source(id);
      if (!source.weight) continue;
      if (source.bytes > kSmallWeight) {
        auto mine = std::make_shared<std::monostate>();
        if (gpu_.owned_weights.get(source.weight->fingerprint(), [&] { return mine; }) != mine)
          continue;
        partition.claims.push_back(std::move(mine));
      }
      partition.owned.insert(id);
    }
  }

  // Returns the initializer's inputs: the owned weights, each in its graph input's place (rule 36).
  std::vector<Allocation> upload_weights(Partition& partition) {
    const std::vector<SourceId>& inputs = partition.subgraph.inputs;
    std::vector<Allocation> owned(inputs.size());
    std::vector<std::byte> bundle;
    std::vector<std::pair<size_t, int64_t>> bundled;  // the input, and its offset in `bundle`
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Source& source = network_.source(inputs[i]);
      if (!source.weight) continue;
      if (!partition.owned.contains(inputs[i])) {
        partition.shared[inputs[i]] = gpu_.shared_weights.get(source.weight->fingerprint(), [&] {
          return std::make_shared<Allocation>(upload(source));
        });
      } else if (source.bytes > kSmallWeight) {
        owned[i] = upload(source);
      } else {
        const int64_t offset = std::ssize(bundle);
        bundle.resize(offset + round_up(source.bytes, kAlignment));
        std::copy_n(source.weight->load().get(), source.weight->size(), bundle.begin() + offset);
        bundled.emplace_back(i, offset);
      }
    }
    const Allocation together = gpu_.tensors.allocate(std::ssize(bundle));
    gpu_.write(together, bundle.data());
    for (const auto& [i, offset] : bundled)
      owned[i] = together.part(offset, network_.source(inputs[i]).bytes);
    return owned;
  }

  Allocation upload(const Source& source) {
    check_interrupt();
    Allocation allocation = gpu_.tensors.allocate(source.bytes);
    const ConstBytes values = source.weight->load();
    gpu_.write(allocation.part(0, source.weight->size()), values.get());
    return allocation;
  }

  Ref<IDMLOperatorInitializer> create_initializer(const Partition& partition) {
    const auto lock = gpu_.context.lock();
    IDMLCompiledOperator* compiled = partition.compiled.get();
    return gpu_.context.create<IDMLOperatorInitializer>(
        "IDMLDevice::CreateOperatorInitializer", [&](REFIID id, void** out) {
          return gpu_.context.directml()->CreateOperatorInitializer(1, &compiled, id, out);
        });
  }

  template <class Dispatchable>
  DML_BINDING_PROPERTIES binding_properties(const Ref<Dispatchable>& work) {
    const auto lock = gpu_.context.lock();
    return work->GetBindingProperties();
  }

  Gpu& gpu_;
  const Graph& graph_;
  const Network& network_;
  DML_EXECUTION_FLAGS flags_;
  int64_t limit_;
  std::vector<Partition> partitions_;
};

}  // namespace

std::vector<Partition> build_partitions(Gpu& gpu, const Graph& graph, const Network& network,
                                        DML_EXECUTION_FLAGS flags) {
  return PartitionBuilder(gpu, graph, network, flags).build();
}

}  // namespace dmlx::directml
