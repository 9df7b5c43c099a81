// Constants that hold no bytes, and make any part of them on demand. A weight so goes from its file
// to its packed form with nothing whole in between.
#pragma once

#include <vector>

#include "base/input_file.h"
#include "graph/constant.h"

namespace dmlx {

// A source that makes its bytes in units, such as elements or rows, which do not depend on one
// another. Threads share a large read.
class UnitSource : public ByteSource {
 public:
  ConstBytes read(int64_t offset, int64_t size) final;

 protected:
  // One unit has `unit_bytes`, and takes about `work_bytes` to make.
  UnitSource(int64_t unit_bytes, int64_t work_bytes)
      : unit_bytes_(unit_bytes), work_bytes_(work_bytes) {}

  using Maker = std::function<void(int64_t first, int64_t count, std::byte* to)>;
  // For one read, which may call the result from several threads.
  virtual Maker maker() = 0;

 private:
  int64_t unit_bytes_;
  int64_t work_bytes_;
};

ConstantPtr part_of_file(std::shared_ptr<const InputFile> file, int64_t offset, int64_t size);

// Each of the `rows` of the result holds that row of every part, in order.
ConstantPtr joined(std::vector<ConstantPtr> parts, int64_t rows);

// A byte for each field of 2 or 4 bits, lowest first.
ConstantPtr unpacked(ConstantPtr packed, int bits, bool is_signed);

// `convert` gives `to_bytes` for each `from_bytes` of any part of the source. `name` identifies it.
ConstantPtr converted(ConstantPtr source, int64_t from_bytes, int64_t to_bytes,
                      const Fingerprint& name, std::function<ConstBytes(ConstantPtr)> convert);

}  // namespace dmlx
