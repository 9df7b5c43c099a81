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
  using Maker = std::function<void(int64_t first, int64_t count, std::byte* to)>;

  ConstBytes read(int64_t offset, int64_t size) final;

 protected:
  // One unit has `unit_bytes`, and takes about `work_bytes` to make.
  UnitSource(int64_t unit_bytes, int64_t work_bytes)
      : unit_bytes_(unit_bytes), work_bytes_(work_bytes) {}

  // For one read, which may call the result from several threads.
  virtual Maker maker() = 0;

 private:
  int64_t unit_bytes_;
  int64_t work_bytes_;
};

// A UnitSource that reads parts, and makes them all with one function.
std::shared_ptr<ByteSource> bytes_in_units(int64_t unit_bytes, UnitSource::Maker make);

ConstantPtr part_of_file(std::shared_ptr<const InputFile> file, int64_t offset, int64_t size);

// Each of the `rows` of the result holds that row of every part, in order.
ConstantPtr joined(std::vector<ConstantPtr> parts, int64_t rows);

// A byte for each field of 2 or 4 bits, lowest first.
ConstantPtr unpacked(ConstantPtr packed, int bits, bool is_signed);

// Writes the elements of a part of a constant in another form.
using Conversion = std::function<void(ConstantPtr part, std::byte* to)>;

// `convert` must be the cast between these types.
ConstantPtr converted(ConstantPtr source, DType from, DType to, Conversion convert);

}  // namespace dmlx
