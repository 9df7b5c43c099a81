#include "backends/vulkan/host_run.h"

#include <algorithm>
#include <utility>

namespace dmlx::vulkan {
namespace {

// Up to these sizes, going over the bus from a kernel is quicker than a copy and its barrier.
constexpr int64_t kDirectReadBytes = int64_t{64} << 10;
constexpr int64_t kDirectWriteBytes = int64_t{64} << 10;
// A larger input goes up in pieces of this size, each while the host copies the next.
constexpr int64_t kUploadBytes = int64_t{4} << 20;
// Recording a kernel takes the host a good share of the time that a small one runs. So at a new
// size the device starts on the first of them while the rest are recorded.
constexpr size_t kHeadStartOneIn = 4;
constexpr size_t kLeastHeadStart = 8;  // kernels, to repay a submission

}  // namespace

HostRun::HostRun(const Schedule& schedule, DeviceWorkspace& workspace, const PortSizes& sizes)
    : device_(schedule.kernels().device()),
      schedule_(schedule),
      workspace_(workspace),
      keeps_recordings_(!schedule.kernels().is_general()) {
  for (const int64_t bytes : sizes.inputs) inputs_.push_back({.bytes = bytes});
  for (const int64_t bytes : sizes.outputs) outputs_.push_back({.bytes = bytes});
  if (!device_.context.capabilities().unified_memory) choose_copies();
  const std::span all(schedule.dispatches());
  const size_t head = all.size() / kHeadStartOneIn;
  parts_ = {all};
  if (schedule.kernels().is_general() && head >= kLeastHeadStart)
    parts_ = {all.first(head), all.subspan(head)};
  for (const auto* ports : {&inputs_, &outputs_}) {
    for (const Port& port : *ports) staging_bytes_ += port.bytes * (port.is_copied ? 2 : 1);
  }
}

void HostRun::choose_copies() {
  const auto port_of = [&](const SymbolicView& view) -> Port* {
    const SymbolicStorage& storage = schedule_.kernels().storages()[view.storage];
    if (storage.kind == StorageKind::Input) return &inputs_[storage.position];
    return storage.kind == StorageKind::Output ? &outputs_[storage.position] : nullptr;
  };
  std::map<const Port*, int64_t> read_bytes;
  for (const Dispatch& dispatch : schedule_.dispatches()) {
    const SymbolicStep& step = schedule_.kernel(dispatch).step;
    for_each_read(step, [&](const SymbolicView& view) {
      Port* port = port_of(view);
      if (!port) return;
      // An operator's kernel may read its operands many times over.
      read_bytes[port] += element_count(schedule_.values()(view.shape)) * item_size(view.dtype);
      if (step.op || read_bytes[port] > kDirectReadBytes) port->is_copied = true;
    });
    Port* port = port_of(step.output);
    if (port && (port->bytes > kDirectWriteBytes || step.op == Op::Scatter)) port->is_copied = true;
  }
}

void HostRun::place(Port& port, MemoryKind on_host, size_t index) {
  const bool is_unified = device_.context.capabilities().unified_memory;
  port.host = workspace_.port(is_unified ? MemoryKind::Device : on_host, index, port.bytes);
  port.device = port.is_copied ? workspace_.port(MemoryKind::Device, index, port.bytes) : port.host;
}

void HostRun::record_uploads(Port& port) {
  port.uploads.clear();
  if (!port.is_copied || port.bytes <= kUploadBytes) return;
  for (int64_t start = 0; start < port.bytes; start += kUploadBytes) {
    Recorder recorder(device_.context);
    recorder.copy(port.host + start, port.device + start,
                  std::min(kUploadBytes, port.bytes - start));
    port.uploads.push_back(recorder.finish(false));
  }
}

Places HostRun::places() {
  Places places{.arena = *workspace_.arena(schedule_.arena_bytes())};
  for (const Port& port : inputs_) places.inputs.push_back(port.device);
  for (const Port& port : outputs_) places.outputs.push_back(port.device);
  return places;
}

void HostRun::place_ports() {
  recordings_.clear();
  workspace_.arena(schedule_.arena_bytes());
  size_t index = 0;
  for (Port& port : inputs_) {
    place(port, MemoryKind::Host, index++);
    record_uploads(port);
  }
  for (Port& port : outputs_) place(port, MemoryKind::Readback, index++);
  placed_at_ = workspace_.moves();
}

std::unique_ptr<Recording> HostRun::record(size_t part) {
  const Places all = places();
  Recorder recorder(device_.context);
  if (part == 0) {
    for (const Port& port : inputs_) {
      if (port.is_copied && port.uploads.empty()) recorder.copy(port.host, port.device, port.bytes);
    }
    // Other sizes use the arena too, so each run brings its own parameters.
    recorder.write(all.parameters, schedule_.parameters());
    if (!schedule_.parameters().empty() || std::ranges::any_of(inputs_, &Port::is_copied)) {
      recorder.barrier(true);
    }
  }
  schedule_.record(recorder, all, parts_[part]);
  if (part + 1 < parts_.size()) return recorder.finish(false);
  if (std::ranges::any_of(outputs_, &Port::is_copied)) recorder.barrier(true);
  for (const Port& port : outputs_) {
    if (port.is_copied) recorder.copy(port.device, port.host, port.bytes);
  }
  return recorder.finish(true);
}

void HostRun::run(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  if (placed_at_ != workspace_.moves()) place_ports();
  Submitter submitter(device_.context);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = inputs_[i];
    size_t sent = 0;
    copy_on_host(port.host.host, inputs[i], port.bytes, [&](int64_t done) {
      const size_t ready = std::min<size_t>(done / kUploadBytes, port.uploads.size());
      while (sent < ready) submitter.add(*port.uploads[sent++]);
      submitter.flush();
    });
    while (sent < port.uploads.size()) submitter.add(*port.uploads[sent++]);
  }
  for (size_t part = 0; part < parts_.size(); ++part) {
    if (part == recordings_.size()) {
      submitter.flush();
      recordings_.push_back(record(part));
    }
    submitter.add(*recordings_[part]);
  }
  submitter.finish();
  // Most new sizes never come back. The next one can then record into this memory, where the driver
  // would otherwise have to ask the system for more.
  if (!std::exchange(keeps_recordings_, true)) recordings_.clear();
  for (size_t i = 0; i < outputs.size(); ++i) {
    device_.memory.read(outputs[i], outputs_[i].host, outputs_[i].bytes);
  }
}

std::vector<double> HostRun::time(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  run(inputs, outputs);  // which leaves the inputs on the device
  return schedule_.time(places());
}

}  // namespace dmlx::vulkan
