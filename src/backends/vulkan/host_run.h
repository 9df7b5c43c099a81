// Runs a schedule from and to ordinary host memory.
#pragma once

#include <memory>
#include <vector>

#include "backends/backend.h"
#include "backends/vulkan/schedule.h"
#include "backends/vulkan/workspace.h"

namespace dmlx::vulkan {

struct PortSizes {
  std::vector<int64_t> inputs;  // in bytes
  std::vector<int64_t> outputs;
};

// Every port has a place in memory that the host sees. Kernels use that place itself where it is
// no slower; otherwise the port has a second one on the device, and is copied.
class HostRun {
 public:
  HostRun(const Schedule& schedule, DeviceWorkspace& workspace, const PortSizes& sizes);

  int64_t staging_bytes() const { return staging_bytes_; }
  void run(Executable::HostInputs inputs, Executable::HostOutputs outputs);
  // As Schedule::time, with the results of `run`.
  std::vector<double> time(Executable::HostInputs inputs, Executable::HostOutputs outputs);

 private:
  struct Piece {
    int64_t start;
    int64_t bytes;
    std::unique_ptr<Recording> transfer;
    uint64_t ticket = 0;  // of a download that is under way
  };

  struct Port {
    int64_t bytes = 0;
    bool is_copied = false;
    Location host = {};
    Location device = {};
    // A large port crosses the bus in pieces, so that the host can copy one while another travels.
    std::vector<Piece> pieces;
  };

  void choose_copies();
  void place_ports();
  void place(Port& port, MemoryKind on_host, size_t index);
  void record_pieces(Port& port, bool is_output);
  void upload(const Port& port, const std::byte* source, Submitter& submitter);
  void download(Executable::HostOutputs outputs, Submitter& submitter);
  Places places();
  std::unique_ptr<Recording> record(size_t part);

  Device& device_;
  const Schedule& schedule_;
  DeviceWorkspace& workspace_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  int64_t staging_bytes_ = 0;
  std::vector<std::span<const Dispatch>> parts_;
  // By part. A run makes them: a bound program never needs them.
  std::vector<std::unique_ptr<Recording>> recordings_;
  bool keeps_recordings_;
  std::optional<int64_t> placed_at_;  // the workspace's moves
};

}  // namespace dmlx::vulkan
