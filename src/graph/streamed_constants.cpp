#include "graph/streamed_constants.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "base/error.h"

namespace dmlx {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;  // stays in cache from one source to the next
constexpr int64_t kPiecesPerThread = 4;
constexpr int64_t kMostThreads = 8;

// A large block goes back to the system when it is freed; a piece is reused without page faults.
Bytes allocate_for_read(int64_t size) {
  return size > 2 * kPieceBytes ? allocate_pages(size) : allocate_bytes(size);
}

class FileBytes final : public ByteSource {
 public:
  FileBytes(std::shared_ptr<const InputFile> file, int64_t start)
      : file_(std::move(file)), start_(start) {}

  ConstBytes read(int64_t offset, int64_t size) override {
    const Bytes data = allocate_for_read(size);
    file_->read(start_ + offset, {data.get(), static_cast<size_t>(size)});
    return data;
  }
  bool reads_parts() const override { return true; }

 private:
  std::shared_ptr<const InputFile> file_;
  int64_t start_;
};

// What a UnitSource needs of the constants that it is made from.
bool all_read_parts(const std::vector<ConstantPtr>& constants) {
  return std::ranges::all_of(constants, [](const auto& x) { return x->source()->reads_parts(); });
}

class JoinedBytes final : public ByteSource {
 public:
  JoinedBytes(std::vector<ConstantPtr> parts, int64_t rows, int64_t size)
      : parts_(std::move(parts)), rows_(rows), row_bytes_(size / rows) {}

  ConstBytes read(int64_t offset, int64_t size) override {
    return rows_ == 1 ? read_from_row(offset, size) : read_rows(offset, size);
  }
  bool reads_parts() const override { return all_read_parts(parts_); }
  int value_bits() const override {
    int bits = 0;
    for (const ConstantPtr& part : parts_) bits = std::max(bits, part->source()->value_bits());
    return bits;
  }

  void defer_to(const std::shared_ptr<ByteSource>& other) override {
    int64_t start = 0;
    for (const ConstantPtr& part : parts_) {
      const int64_t width = part->size() / rows_;
      part->source()->defer_to(
          computed_bytes([other, start, width, rows = rows_, stride = row_bytes_]() -> ConstBytes {
            const ConstBytes all = other->read(start, (rows - 1) * stride + width);
            const Bytes own = allocate_pages(rows * width);
            copy_rows(own.get(), width, all.get(), stride, rows, width);
            return own;
          }));
      start += width;
    }
  }

 private:
  static void copy_rows(std::byte* to, int64_t to_stride, const std::byte* from,
                        int64_t from_stride, int64_t rows, int64_t width) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * to_stride, from + row * from_stride, width);
    }
  }

  ConstBytes read_from_row(int64_t offset, int64_t size) const {
    Bytes data;
    int64_t start = 0;
    for (const ConstantPtr& part : parts_) {
      const int64_t first = std::max(offset, start);
      const int64_t count = std::min(offset + size, start + part->size()) - first;
      if (count == size) return part->source()->read(first - start, count);
      if (count > 0) {
        if (!data) data = allocate_for_read(size);
        std::memcpy(data.get() + first - offset, part->source()->read(first - start, count).get(),
                    count);
      }
      start += part->size();
    }
    return data;
  }

  ConstBytes read_rows(int64_t offset, int64_t size) const {
    const int64_t first = offset / row_bytes_;
    const int64_t rows = ceil_div(offset + size, row_bytes_) - first;
    const Bytes data = allocate_for_read(rows * row_bytes_);
    std::byte* to = data.get();
    for (const ConstantPtr& part : parts_) {
      const int64_t width = part->size() / rows_;
      const ConstBytes from = part->source()->read(first * width, rows * width);
      copy_rows(to, row_bytes_, from.get(), width, rows, width);
      to += width;
    }
    return {data, data.get() + offset % row_bytes_};
  }

  std::vector<ConstantPtr> parts_;
  int64_t rows_;
  int64_t row_bytes_;
};

template <int kFields>
class UnpackedBytes final : public UnitSource {
 public:
  UnpackedBytes(ConstantPtr packed, bool is_signed)
      : UnitSource(kFields, kFields), packed_(std::move(packed)) {
    const int sign = is_signed ? 1 << (kBits - 1) : 0;
    for (int byte = 0; byte < 256; ++byte) {
      for (int i = 0; i < kFields; ++i) {
        const int field = byte >> (i * kBits) & ((1 << kBits) - 1);
        fields_[byte][i] = static_cast<uint8_t>((field ^ sign) - sign);
      }
    }
  }

  bool reads_parts() const override { return packed_->source()->reads_parts(); }
  int value_bits() const override { return kBits; }

 private:
  static constexpr int kBits = 8 / kFields;

  Maker maker() override {
    return [this, source = packed_->in_parts()](int64_t first, int64_t count, std::byte* to) {
      const ConstBytes part = source->read(first, count);
      const auto* fields = fields_.data();
      for (const std::byte byte : std::span(part.get(), count)) {
        std::memcpy(to, &fields[static_cast<uint8_t>(byte)], kFields);
        to += kFields;
      }
    };
  }

  ConstantPtr packed_;
  std::array<std::array<uint8_t, kFields>, 256> fields_ = {};
};

class ConvertedBytes final : public UnitSource {
 public:
  ConvertedBytes(ConstantPtr source, int64_t from_bytes, int64_t to_bytes,
                 std::function<ConstBytes(ConstantPtr)> convert)
      : UnitSource(to_bytes, std::max(from_bytes, to_bytes)),
        source_(std::move(source)),
        from_bytes_(from_bytes),
        to_bytes_(to_bytes),
        convert_(std::move(convert)) {}

  bool reads_parts() const override { return source_->source()->reads_parts(); }

 private:
  Maker maker() override {
    return [this, source = source_->in_parts()](int64_t first, int64_t count, std::byte* to) {
      const int64_t size = count * from_bytes_;
      const auto part = std::make_shared<Constant>(
          size, source_->fingerprint().with(first * from_bytes_).with(size),
          [&] { return source->read(first * from_bytes_, size); });
      std::memcpy(to, convert_(part).get(), count * to_bytes_);
    };
  }

  ConstantPtr source_;
  int64_t from_bytes_;
  int64_t to_bytes_;
  std::function<ConstBytes(ConstantPtr)> convert_;
};

}  // namespace

ConstBytes UnitSource::read(int64_t offset, int64_t size) {
  const int64_t first = offset / unit_bytes_;
  const int64_t count = ceil_div(offset + size, unit_bytes_) - first;
  const int64_t piece = std::max<int64_t>(1, kPieceBytes / work_bytes_);
  const Bytes data = allocate_for_read(count * unit_bytes_);
  const Maker make = maker();
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t start = next.fetch_add(piece); start < count; start = next.fetch_add(piece)) {
      make(first + start, std::min(piece, count - start), data.get() + start * unit_bytes_);
    }
  };
  static const int64_t cores = std::thread::hardware_concurrency();
  const int64_t threads = std::min({cores, kMostThreads, count / piece / kPiecesPerThread});
  std::vector<std::future<void>> helpers;
  for (int64_t thread = 1; thread < threads; ++thread) helpers.push_back(std::async(work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return {data, data.get() + offset % unit_bytes_};
}

ConstantPtr part_of_file(std::shared_ptr<const InputFile> file, int64_t offset, int64_t size) {
  require(offset >= 0 && size <= file->size() - offset, ErrorKind::Value,
          "{} is truncated: it has {} bytes, and {} are needed from byte {} on", file->name(),
          file->size(), size, offset);
  const Fingerprint name = file->identity().with(offset).with(size);
  return std::make_shared<Constant>(size, name,
                                    std::make_shared<FileBytes>(std::move(file), offset));
}

ConstantPtr joined(std::vector<ConstantPtr> parts, int64_t rows) {
  int64_t size = 0;
  Fingerprint name = Fingerprint().with("joined").with(rows);
  for (const ConstantPtr& part : parts) {
    size += part->size();
    name = name.with(part->fingerprint());
  }
  return std::make_shared<Constant>(size, name,
                                    std::make_shared<JoinedBytes>(std::move(parts), rows, size));
}

ConstantPtr unpacked(ConstantPtr packed, int bits, bool is_signed) {
  const int64_t size = packed->size() * (8 / bits);
  const Fingerprint name = packed->fingerprint().with(is_signed ? "signed" : "unsigned").with(bits);
  std::shared_ptr<ByteSource> source;
  if (bits == 4) {
    source = std::make_shared<UnpackedBytes<2>>(std::move(packed), is_signed);
  } else {
    source = std::make_shared<UnpackedBytes<4>>(std::move(packed), is_signed);
  }
  return std::make_shared<Constant>(size, name, std::move(source));
}

ConstantPtr converted(ConstantPtr source, int64_t from_bytes, int64_t to_bytes,
                      const Fingerprint& name, std::function<ConstBytes(ConstantPtr)> convert) {
  const int64_t size = source->size() / from_bytes * to_bytes;
  const Fingerprint whole = source->fingerprint().with("converted").with(name);
  return std::make_shared<Constant>(size, whole,
                                    std::make_shared<ConvertedBytes>(std::move(source), from_bytes,
                                                                     to_bytes, std::move(convert)));
}

}  // namespace dmlx
