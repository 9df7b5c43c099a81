#include "backends/directml/executable.h"

#include <algorithm>
#include <chrono>

#include "backends/directml/buffer.h"
#include "backends/directml/lowering/lower.h"
#include "backends/directml/report.h"
#include "base/interrupt.h"

namespace dmlx::directml {
namespace {

// A list cannot be submitted again until it has finished (rule 64), so a loop is unrolled into one.
constexpr int64_t kBindingsPerSubmission = 64;

struct Copy {
  Allocation source;
  Allocation destination;
};

// One run's commands, over particular memory.
struct Commands {
  std::vector<Copy> before;
  std::vector<DispatchPtr> dispatches;
  std::vector<Copy> after;

  void record(CommandList& list) const {
    for (const Copy& copy : before) list.copy(copy.source, copy.destination);
    for (const DispatchPtr& dispatch : dispatches) list.dispatch(dispatch);
    for (const Copy& copy : after) list.copy(copy.source, copy.destination);
  }
};

// Commands recorded once, to be replayed.
class Recording final : public Binding {
 public:
  Recording(Context& context, Commands commands, std::vector<DeviceBuffer*> written)
      : commands_(std::move(commands)), written_(std::move(written)), list_(context) {
    commands_.record(list_);
    list_.close();
  }

  const Commands& commands() const { return commands_; }
  void replay() { list_.run(); }
  void mark_outputs_written() {
    for (DeviceBuffer* buffer : written_) buffer->mark_written();
  }

 private:
  Commands commands_;
  std::vector<DeviceBuffer*> written_;
  CommandList list_;
};

class CompiledGraph final : public Executable {
 public:
  CompiledGraph(Gpu& gpu, const Graph& graph, Precision precision, DML_EXECUTION_FLAGS flags)
      : gpu_(gpu) {
    Network network(gpu.context.capabilities(), precision == Precision::Float16);
    lower(graph, network);
    partitions_ = build_partitions(gpu, graph, network, flags);
    steps_ = describe_steps(graph, network, partitions_);
    listing_ = list_operators(gpu.context, network, partitions_);
    output_sources_ = network.outputs();
    input_sources_.resize(graph.inputs().size());
    allocate_working_memory(network);
    record_host_run(graph);
  }

  void run(HostInputs inputs, HostOutputs outputs) override {
    const auto lock = gpu_.context.lock();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (host_inputs_[i].bytes() > 0) host_inputs_[i].write(inputs[i]);
    }
    host_run_->replay();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (host_outputs_[i].bytes() > 0) host_outputs_[i].read(outputs[i]);
    }
  }

  std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                std::span<Buffer* const> outputs) override {
    const auto lock = gpu_.context.lock();
    std::vector<Allocation> read;
    for (Buffer* input : inputs) {
      auto* buffer = static_cast<DeviceBuffer*>(input);
      buffer->clear_if_unwritten();
      read.push_back(buffer->memory());
    }
    Commands commands;
    std::vector<Allocation> written;
    std::vector<DeviceBuffer*> buffers;
    for (Buffer* output : outputs) {
      const Allocation& memory = buffers.emplace_back(static_cast<DeviceBuffer*>(output))->memory();
      // A graph never works in place (rule 49).
      const bool detour = memory.bytes() > 0 && std::ranges::count(inputs, output) > 0;
      written.push_back(detour ? gpu_.scratch.allocate(memory.bytes()) : memory);
      if (detour) commands.after.push_back({written.back(), memory});
    }
    commands.dispatches = bind_partitions(read, written);
    return std::make_unique<Recording>(gpu_.context, std::move(commands), std::move(buffers));
  }

  // DirectML shows nothing inside a graph, so a step is a partition, timed from the host.
  std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) override {
    const auto lock = gpu_.context.lock();
    run(inputs, outputs);
    std::vector<StepProfile> steps = steps_;
    for (size_t i = 0; i < steps.size(); ++i) {
      Recording partition(gpu_.context, {{}, {host_run_->commands().dispatches[i]}, {}}, {});
      const auto start = std::chrono::steady_clock::now();
      partition.replay();
      steps[i].seconds =
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    return steps;
  }

  MemoryUse memory() const override {
    MemoryUse use = {.weights = 0, .arena = temporary_.bytes(), .staging = staging_bytes_};
    std::set<SourceId> counted;
    for (const Partition& partition : partitions_) {
      use.weights += partition.persistent.bytes();
      for (const auto& [source, weight] : partition.shared) {
        if (counted.insert(source).second) use.weights += weight->bytes();
      }
    }
    for (const auto& [source, result] : between_partitions_) use.arena += result.bytes();
    return use;
  }

  std::string describe() const override { return listing_; }

 private:
  // By position. An unused input and an empty output have none.
  using Sources = std::vector<std::optional<SourceId>>;

  void allocate_working_memory(const Network& network) {
    int64_t temporary_bytes = 0;
    for (const Partition& partition : partitions_) {
      temporary_bytes = std::max(temporary_bytes, partition.temporary_bytes);
      for (const SourceId id : partition.subgraph.inputs) {
        const Source& source = network.source(id);
        if (source.kind == Source::Kind::Input) input_sources_[source.index] = id;
      }
      for (const SourceId id : partition.subgraph.outputs) {
        if (!network.is_output(id))
          between_partitions_[id] = gpu_.tensors.allocate(network.source(id).bytes);
      }
    }
    temporary_ = gpu_.scratch.allocate(temporary_bytes);
  }

  // Allocates an argument's device memory, and the memory through which the host reaches it.
  std::pair<Allocation, Allocation> place_argument(int64_t bytes, Heap& staging) {
    const Allocation device = gpu_.tensors.allocate(round_up(bytes, 4));
    const bool direct = gpu_.context.capabilities().mappable_tensors;
    staging_bytes_ += device.bytes() + (direct ? 0 : bytes);
    return {device, direct ? device.part(0, bytes) : staging.allocate(bytes)};
  }

  void record_host_run(const Graph& graph) {
    const auto lock = gpu_.context.lock();
    const bool copies = !gpu_.context.capabilities().mappable_tensors;
    Commands commands;
    std::vector<Allocation> read;
    for (size_t i = 0; i < input_sources_.size(); ++i) {
      const int64_t bytes = input_sources_[i] ? graph[graph.inputs()[i]].bytes().fixed() : 0;
      const auto [device, host] = place_argument(bytes, gpu_.uploads);
      read.push_back(device);
      host_inputs_.push_back(host);
      if (copies && bytes > 0) commands.before.push_back({host, device});
    }
    std::vector<Allocation> written;
    for (const NodeId output : graph.outputs()) {
      const int64_t bytes = graph[output].bytes().fixed();
      const auto [device, host] = place_argument(bytes, gpu_.readbacks);
      written.push_back(device);
      host_outputs_.push_back(host);
      if (copies && bytes > 0) commands.after.push_back({device.part(0, bytes), host});
    }
    commands.dispatches = bind_partitions(read, written);
    host_run_ = std::make_unique<Recording>(gpu_.context, std::move(commands),
                                            std::vector<DeviceBuffer*>());
  }

  std::vector<DispatchPtr> bind_partitions(const std::vector<Allocation>& inputs,
                                           const std::vector<Allocation>& outputs) {
    std::map<SourceId, Allocation> places = between_partitions_;
    const auto place = [&](const Sources& sources, const std::vector<Allocation>& memory) {
      for (size_t i = 0; i < sources.size(); ++i) {
        if (const std::optional<SourceId> source = sources[i]) places[*source] = memory[i];
      }
    };
    place(input_sources_, inputs);
    place(output_sources_, outputs);

    std::vector<DispatchPtr> dispatches;
    for (const Partition& partition : partitions_) {
      Arguments arguments = {
          {}, {}, temporary_.part(0, partition.temporary_bytes), partition.persistent};
      for (const SourceId id : partition.subgraph.inputs) {
        const bool shared = partition.shared.contains(id);
        arguments.inputs.push_back(partition.owned.contains(id) ? Allocation()  // rule 38
                                   : shared                     ? *partition.shared.at(id)
                                                                : places.at(id));
      }
      for (const SourceId id : partition.subgraph.outputs)
        arguments.outputs.push_back(places.at(id));
      dispatches.push_back(
          bind_graph(gpu_.context, partition.compiled, std::move(arguments), partition.cost));
    }
    return dispatches;
  }

  Gpu& gpu_;
  std::vector<Partition> partitions_;
  std::vector<StepProfile> steps_;
  std::string listing_;
  Sources input_sources_;
  Sources output_sources_;
  std::map<SourceId, Allocation> between_partitions_;
  Allocation temporary_;  // the partitions take turns with it

  std::vector<Allocation> host_inputs_;
  std::vector<Allocation> host_outputs_;
  int64_t staging_bytes_ = 0;
  std::unique_ptr<Recording> host_run_;
};

Recording& recording(Binding* binding) { return *static_cast<Recording*>(binding); }

void run_rounds(Gpu& gpu, std::span<Binding* const> bindings, int64_t rounds) {
  const auto lock = gpu.context.lock();
  if (bindings.size() == 1 && rounds == 1) {
    recording(bindings[0]).replay();
  } else {
    gpu.submit([&](CommandList& list) {
      for (int64_t round = 0; round < rounds; ++round) {
        for (Binding* binding : bindings) recording(binding).commands().record(list);
      }
    });
  }
  for (Binding* binding : bindings) recording(binding).mark_outputs_written();
}

}  // namespace

std::unique_ptr<Executable> make_executable(Gpu& gpu, const Graph& graph, Precision precision,
                                            DML_EXECUTION_FLAGS flags) {
  return std::make_unique<CompiledGraph>(gpu, graph, precision, flags);
}

void run_bindings(Gpu& gpu, std::span<Binding* const> bindings, int64_t times) {
  if (bindings.empty()) return;
  // Submissions start short, and grow only while they leave time to notice an interrupt.
  constexpr std::chrono::milliseconds kBrief(20);
  const int64_t most = ceil_div(kBindingsPerSubmission, std::ssize(bindings));
  int64_t rounds = 1;
  while (times > 0) {
    const auto start = std::chrono::steady_clock::now();
    rounds = std::min({rounds, most, times});
    run_rounds(gpu, bindings, rounds);
    times -= rounds;
    if (std::chrono::steady_clock::now() - start < kBrief) rounds *= 2;
    if (times > 0) check_interrupt();
  }
}

}  // namespace dmlx::directml
