// Reads a constant matrix a few columns at a time, so that packing never needs all of it at once.
#pragma once

#include "backends/cpu/task.h"

namespace dmlx::cpu {

struct Columns {
  ConstBytes first;
  Strides2 strides;

  template <class T>
  T at(int64_t row, int64_t column) const {
    return reinterpret_cast<const T*>(first.get())[row * strides.row + column * strides.column];
  }
};

class WeightReader {
 public:
  // The columns are the view's last axis. Unless each lies together, the whole is loaded now.
  WeightReader(const Builder& builder, const View& view);

  // Any thread may call it. It throws if the weight's file has changed.
  Columns columns(int64_t first, int64_t count) const;

 private:
  View view_;
  std::shared_ptr<ByteSource> source_;
  ConstBytes whole_;
};

// Calls `body(index, scratch)` for each index on the frame's threads, and passes on what it throws.
void for_each_part(const Frame& frame, int64_t count, int64_t cost,
                   const std::function<void(int64_t, std::byte*)>& body);

}  // namespace dmlx::cpu
