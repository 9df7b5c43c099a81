// What the run time asks of a backend. A backend takes a whole graph: DirectML lowers it as it is,
// and the others first turn it into kernels with `make_plan`.
//
// The run time checks arguments, keeps a Backend alive until its buffers, executables and bindings
// are gone, and never uses what shares a Workspace from two threads at once, but for `compile`.
// Everything else may be called concurrently. Every call has finished its work when it returns or
// throws.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/device_info.h"
#include "graph/graph.h"

namespace dmlx {

struct DeviceOptions {
  std::optional<int> threads = {};                    // cpu
  bool debug = false;                                 // the driver's validation layers
  std::optional<std::string> min_feature_level = {};  // directml, such as "6_0"
  bool metacommands = true;                           // directml: allow the driver's own kernels
  std::string disabled = {};  // vulkan: capabilities to leave off, separated by commas

  bool operator==(const DeviceOptions&) const = default;
};

enum class Precision : uint8_t { Float32, Float16 };
// What Precision::Float16 narrows on a backend. passes/half_precision.h has the rules.
enum class HalfPolicy : uint8_t { Weights, Operators, Storage };

// What the large float weights of products and tables are rounded to.
enum class WeightFormat : uint8_t { Unchanged, Int8, Int4 };

struct CompileOptions {
  Precision precision = Precision::Float32;
  bool tune = false;     // measure kernel variants, and remember the best
  bool optimize = true;  // off only to test the passes: no simplifying, folding or fusing
  WeightFormat weights = WeightFormat::Unchanged;
};

// A Tensor's memory, packed row-major. It may have no bytes.
class Buffer {
 public:
  virtual ~Buffer() = default;
  virtual void write(const std::byte* source) = 0;
  virtual void read(std::byte* destination) = 0;
  virtual std::byte* host_memory() { return nullptr; }  // the CPU engine's, for DLPack
};

// An executable recorded over particular buffers. The run time keeps both alive for it.
class Binding {
 public:
  virtual ~Binding() = default;
};

struct MemoryUse {
  int64_t weights = 0;
  int64_t arena = 0;
  int64_t staging = 0;
};

struct StepProfile {
  std::string name;
  std::vector<std::string> sources;
  double seconds = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
};

// Arguments come in the order of the graph's inputs and outputs, packed row-major.
class Executable {
 public:
  using HostInputs = std::span<const std::byte* const>;
  using HostOutputs = std::span<std::byte* const>;

  virtual ~Executable() = default;
  // Host memory is aligned to its element only, and no output overlaps another argument.
  virtual void run(HostInputs inputs, HostOutputs outputs) = 0;
  // No output is also another argument, except as `in_place_input` allows.
  virtual std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                        std::span<Buffer* const> outputs) = 0;
  // Runs once, timing each step.
  virtual std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) = 0;
  virtual MemoryUse memory() const = 0;
  virtual std::string describe() const = 0;  // the steps, as text
};

// The memory that all the Executables of a program work in, one at a time. It only grows.
class Workspace {
 public:
  virtual ~Workspace() = default;
};

// A graph compiled for every set of sizes that meets the guards which compiling left.
class Compiled {
 public:
  virtual ~Compiled() = default;
  // Must be quick: it runs for each new size. The result does not need this object to
  // live on. For a graph whose sizes are fixed it is called once.
  virtual std::unique_ptr<Executable> resize(SizeValues& values) = 0;
};

enum class Resizing : uint8_t {
  Free,     // a resized graph is as fast as one compiled for its sizes
  General,  // it is somewhat slower, so sizes that keep coming back are compiled for themselves
  Never,    // the backend takes only graphs whose sizes are fixed
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual const DeviceInfo& info() const = 0;
  virtual std::unique_ptr<Buffer> allocate(int64_t bytes) = 0;

  // Whether to keep a node that has a decomposition whole, or to make an internal one.
  virtual bool has_native(const Node& node) const = 0;
  // Why this node cannot run here, if it cannot. Asked about every node after the passes, so that
  // one error can name them all.
  virtual std::optional<std::string> why_unsupported(const Graph& graph, NodeId id) const = 0;
  // Whether it runs QuantizedMatMul. If not, the weights are widened.
  virtual bool has_quantized_product() const { return false; }
  // Whether products that share an input should become one. That pays where slices are free.
  virtual bool merges_products() const { return false; }
  virtual HalfPolicy half_policy() const = 0;

  virtual Resizing resizing() const = 0;
  virtual std::shared_ptr<Workspace> make_workspace() = 0;

  // Runs under Assumptions, as `has_native` and `why_unsupported` do.
  // The graph has no dead node but unused inputs. Only inputs and outputs can be empty, and an
  // empty output is a constant. An output may be an input, a constant, a view or another output.
  virtual std::shared_ptr<Compiled> compile(const Graph& graph, const CompileOptions& options,
                                            std::shared_ptr<Workspace> workspace) = 0;
  // Runs the bindings in order, `times` over, each seeing what the earlier ones wrote.
  virtual void run(std::span<Binding* const> bindings, int64_t times) = 0;
  // A lost backend throws ErrorKind::DeviceLost from then on; the next Device opens a new one.
  virtual bool lost() const { return false; }
};

// Where the host application keeps what the backends load at run time.
struct InstallPaths {
  std::string slang_library;    // empty when slangpy is not installed
  std::string directml_folder;  // holds the bundled redistributable, if there is one
  std::string cache_folder;     // may not exist yet
};

// UTF-8. Set once, before the first discovery.
InstallPaths& install_paths();

}  // namespace dmlx
