#include "backends/vulkan/host_run.h"

#include <algorithm>
#include <utility>

namespace dmlx::vulkan {
namespace {

// Up to these sizes, going over the bus from a kernel is quicker than a copy and its barrier.
constexpr int64_t kDirectReadBytes = int64_t{64} << 10;
constexpr int64_t kDirectWriteBytes = int64_t{64} << 10;
// A port is cut in about this many pieces, if they are large enough to repay a submission.
constexpr int64_t kPieces = 4;
constexpr int64_t kLeastPieceBytes = int64_t{1} << 20;
constexpr int64_t kMostPieceBytes = int64_t{4} << 20;
constexpr int64_t kPageBytes = 4096;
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

void HostRun::record_pieces(Port& port, bool is_output) {
  port.pieces.clear();
  if (!port.is_copied || port.bytes < 2 * kLeastPieceBytes) return;
  const int64_t size = std::clamp(round_up(ceil_div(port.bytes, kPieces), kPageBytes),
                                  kLeastPieceBytes, kMostPieceBytes);
  for (int64_t start = 0; start < port.bytes; start += size) {
    const int64_t bytes = std::min(size, port.bytes - start);
    Recorder recorder(device_.context);
    recorder.copy((is_output ? port.device : port.host) + start,
                  (is_output ? port.host : port.device) + start, bytes);
    port.pieces.push_back({start, bytes, recorder.finish(is_output)});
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
    record_pieces(port, false);
  }
  for (Port& port : outputs_) {
    place(port, MemoryKind::Readback, index++);
    record_pieces(port, true);
  }
  placed_at_ = workspace_.moves();
}

std::unique_ptr<Recording> HostRun::record(size_t part) {
  const Places all = places();
  Recorder recorder(device_.context);
  if (part == 0) {
    for (const Port& port : inputs_) {
      if (port.is_copied && port.pieces.empty()) recorder.copy(port.host, port.device, port.bytes);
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
    if (port.is_copied && port.pieces.empty()) recorder.copy(port.device, port.host, port.bytes);
  }
  return recorder.finish(true);
}

void HostRun::upload(const Port& port, const std::byte* source, Submitter& submitter) {
  if (port.pieces.empty()) device_.memory.write(port.host, source, port.bytes);
  for (const Piece& piece : port.pieces) {
    device_.memory.write(port.host + piece.start, source + piece.start, piece.bytes);
    submitter.add(*piece.transfer);
    submitter.flush();
  }
}

void HostRun::download(Executable::HostOutputs outputs, Submitter& submitter) {
  const uint64_t computed = submitter.flush();
  for (Port& port : outputs_) {
    for (Piece& piece : port.pieces) {
      submitter.add(*piece.transfer);
      piece.ticket = submitter.flush();
    }
  }
  // A new array's pages cost more to touch first than to fill, and the host has nothing else to do.
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const Piece& piece : outputs_[i].pieces) {
      if (device_.context.has_reached(computed)) break;
      for (int64_t at = 0; at < piece.bytes; at += kPageBytes) outputs[i][piece.start + at] = {};
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (const Piece& piece : outputs_[i].pieces) {
      device_.context.wait(piece.ticket);
      device_.memory.read(outputs[i] + piece.start, outputs_[i].host + piece.start, piece.bytes);
    }
  }
  submitter.finish();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = outputs_[i];
    if (port.pieces.empty()) device_.memory.read(outputs[i], port.host, port.bytes);
  }
}

void HostRun::run(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  if (placed_at_ != workspace_.moves()) place_ports();
  Submitter submitter(device_.context);
  for (size_t i = 0; i < inputs.size(); ++i) upload(inputs_[i], inputs[i], submitter);
  for (size_t part = 0; part < parts_.size(); ++part) {
    if (part == recordings_.size()) {
      submitter.flush();
      recordings_.push_back(record(part));
    }
    submitter.add(*recordings_[part]);
  }
  download(outputs, submitter);
  // Most new sizes never come back. The next one can then record into this memory, where the driver
  // would otherwise have to ask the system for more.
  if (!std::exchange(keeps_recordings_, true)) recordings_.clear();
}

std::vector<double> HostRun::time(Executable::HostInputs inputs, Executable::HostOutputs outputs) {
  run(inputs, outputs);  // which leaves the inputs on the device
  return schedule_.time(places());
}

}  // namespace dmlx::vulkan
