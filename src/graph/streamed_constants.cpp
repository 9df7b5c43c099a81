#include "graph/streamed_constants.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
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

class PartOfBytes final : public ByteSource {
 public:
  PartOfBytes(std::shared_ptr<ByteSource> whole, int64_t start)
      : whole_(std::move(whole)), start_(start) {}

  ConstBytes read(int64_t offset, int64_t size) override {
    return whole_->read(start_ + offset, size);
  }
  bool reads_parts() const override { return true; }

 private:
  std::shared_ptr<ByteSource> whole_;
  int64_t start_;
};

class MadeBytes final : public UnitSource {
 public:
  MadeBytes(int64_t unit_bytes, Maker make)
      : UnitSource(unit_bytes, unit_bytes), make_(std::move(make)) {}

  bool reads_parts() const override { return true; }

 private:
  Maker maker() override { return std::ref(make_); }

  Maker make_;
};

// Undoes a widening: `narrow` makes each `Narrow` of the result from a `Wide` of `other`.
template <class Wide, class Narrow, class Function>
std::shared_ptr<ByteSource> narrowed(const std::shared_ptr<ByteSource>& other, int64_t size,
                                     Function narrow) {
  const auto make = [=](int64_t first, int64_t count, std::byte* to) {
    const ConstBytes from =
        other->read(first * int64_t{sizeof(Wide)}, count * int64_t{sizeof(Wide)});
    const auto* wide = reinterpret_cast<const Wide*>(from.get());
    std::transform(wide, wide + count, reinterpret_cast<Narrow*>(to), narrow);
  };
  if (other->reads_parts()) return bytes_in_units(sizeof(Narrow), make);
  return computed_bytes([=]() -> ConstBytes {
    const Bytes all = allocate_pages(size);
    make(0, size / int64_t{sizeof(Narrow)}, all.get());
    return all;
  });
}

// The bits of the float16 that was widened to these.
uint16_t exact_half(uint32_t bits) {
  const uint32_t size = bits & 0x7fffffff;
  uint32_t half = (size - 0x38000000) >> 13;
  if (size < 0x38800000) half = static_cast<uint32_t>(std::bit_cast<float>(size) * 0x1p24F);
  if (size >= 0x7f800000) half = size >> 13 & 0x7fff;
  return static_cast<uint16_t>((bits >> 16 & 0x8000) | half);
}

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

  std::vector<Origin> origins(const std::shared_ptr<ByteSource>& other) const override {
    std::vector<Origin> found;
    int64_t start = 0;
    for (const ConstantPtr& part : parts_) {
      const int64_t width = part->size() / rows_;
      const auto cut_out = [other, start, width, rows = rows_,
                            stride = row_bytes_]() -> ConstBytes {
        const ConstBytes all = other->read(start, (rows - 1) * stride + width);
        const Bytes own = allocate_pages(rows * width);
        copy_rows(own.get(), width, all.get(), stride, rows, width);
        return own;
      };
      found.push_back({part, rows_ == 1 && other->reads_parts()
                                 ? std::make_shared<PartOfBytes>(other, start)
                                 : computed_bytes(cut_out)});
      start += width;
    }
    return found;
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

  std::vector<Origin> origins(const std::shared_ptr<ByteSource>& other) const override {
    using Fields = std::array<uint8_t, kFields>;
    const auto pack = [](const Fields& fields) {
      int byte = 0;
      for (int i = 0; i < kFields; ++i) byte |= (fields[i] & ((1 << kBits) - 1)) << (i * kBits);
      return static_cast<uint8_t>(byte);
    };
    return {{packed_, narrowed<Fields, uint8_t>(other, packed_->size(), pack)}};
  }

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
  ConvertedBytes(ConstantPtr source, DType from, DType to, Conversion convert)
      : UnitSource(item_size(to), std::max(item_size(from), item_size(to))),
        source_(std::move(source)),
        from_(from),
        to_(to),
        convert_(std::move(convert)) {}

  bool reads_parts() const override { return source_->source()->reads_parts(); }

  std::vector<Origin> origins(const std::shared_ptr<ByteSource>& other) const override {
    if (!is_narrow_float(from_) || to_ != DType::Float32) return {};
    const auto upper_half = [](uint32_t bits) { return static_cast<uint16_t>(bits >> 16); };
    const int64_t size = source_->size();
    return {{source_, from_ == DType::Float16
                          ? narrowed<uint32_t, uint16_t>(other, size, exact_half)
                          : narrowed<uint32_t, uint16_t>(other, size, upper_half)}};
  }

 private:
  Maker maker() override {
    return [this, source = source_->in_parts()](int64_t first, int64_t count, std::byte* to) {
      const int64_t start = first * item_size(from_);
      const int64_t size = count * item_size(from_);
      convert_(std::make_shared<Constant>(size, source_->fingerprint().with(start).with(size),
                                          [&] { return source->read(start, size); }),
               to);
    };
  }

  ConstantPtr source_;
  DType from_;
  DType to_;
  Conversion convert_;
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

std::shared_ptr<ByteSource> bytes_in_units(int64_t unit_bytes, UnitSource::Maker make) {
  return std::make_shared<MadeBytes>(unit_bytes, std::move(make));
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

ConstantPtr converted(ConstantPtr source, DType from, DType to, Conversion convert) {
  const int64_t size = source->size() / item_size(from) * item_size(to);
  const Fingerprint name =
      source->fingerprint().with("converted").with(to_text(from)).with(to_text(to));
  return std::make_shared<Constant>(
      size, name,
      std::make_shared<ConvertedBytes>(std::move(source), from, to, std::move(convert)));
}

}  // namespace dmlx
