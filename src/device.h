// Finding, choosing and opening devices, and the Tensors that live on them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/backend.h"

namespace dmlx {

std::vector<DeviceInfo> list_devices();  // best first
// Why each backend that has no device has none.
std::map<std::string, std::string> absent_backends();

// A shared handle. Opening an adapter again with the same options gives the same backend.
class Device {
 public:
  // `spec` is empty for the best device, a backend's name, or that with ":" and either an index or
  // a type ("npu", "warp"...).
  Device(const std::string& spec, const DeviceOptions& options);

  const DeviceInfo& info() const { return state_->backend->info(); }
  // Both throw in a forked child, unless this is the CPU.
  void check_usable() const;
  Backend& backend() const;
  bool shares_memory_with(const Device& other) const;

  // Takes over one of the backend's objects, keeping the backend alive for it. A forked child
  // abandons its GPU objects: they belong to the parent's driver.
  template <class Object>
  std::shared_ptr<Object> own(std::unique_ptr<Object> object) const {
    return {object.release(), [state = state_](Object* owned) {
              if (state->usable()) delete owned;
            }};
  }
  template <class Object>
  std::shared_ptr<Object> own(std::shared_ptr<Object> object) const {
    if (!object) return nullptr;
    Object* const shared = object.get();
    return {own(std::make_unique<std::shared_ptr<Object>>(std::move(object))), shared};
  }

 private:
  struct State {
    std::unique_ptr<Backend> backend;
    int generation;

    bool usable() const;
    ~State();
  };

  std::shared_ptr<State> state_;
};

// A shared handle to packed device memory.
class Tensor {
 public:
  Tensor(Device device, DType dtype, Shape shape);
  // For the CPU engine, over memory that it keeps alive.
  static Tensor over(Device device, DType dtype, Shape shape, ConstBytes memory);
  // The CPU engine reads `values` where they lie, so they must outlive the Tensor.
  static Tensor lent(Device device, DType dtype, Shape shape, const std::byte* values);

  const Device& device() const { return device_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t bytes() const { return element_count(shape_) * item_size(dtype_); }
  Buffer& buffer() const;
  ConstBytes on_host() const;  // its memory, or a copy

 private:
  Tensor(Device device, DType dtype, Shape shape, std::shared_ptr<Buffer> buffer)
      : device_(std::move(device)),
        dtype_(dtype),
        shape_(std::move(shape)),
        buffer_(std::move(buffer)) {}

  Device device_;
  DType dtype_;
  Shape shape_;
  std::shared_ptr<Buffer> buffer_;
};

}  // namespace dmlx
