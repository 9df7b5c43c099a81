#include "passes/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <map>

namespace dmlx {
namespace {

constexpr size_t kMostRemembered = 1 << 16;
constexpr int64_t kPieceBytes = 1 << 19;

// Works on 16 bytes at a time, which every processor can.
template <class Real, class Bits>
class Extremes {
 public:
  void add(const std::byte* values, int64_t size) {
    Extremes own = *this;
    int64_t done = 0;
    for (Reals x; done + 16 <= size; done += 16) {
      std::memcpy(&x, values + done, 16);
      own.add(x);
    }
    for (Real x; done < size; done += sizeof x) {
      std::memcpy(&x, values + done, sizeof x);
      own.add(x - Reals{});
    }
    *this = own;
  }

  Magnitudes result() const {
    Magnitudes all = {kInfinity, 0, true};
    for (size_t lane = 0; lane < 16 / sizeof(Real); ++lane) {
      all = {std::min<double>(all.smallest, smallest_[lane]),
             std::max<double>(all.largest, largest_[lane]), all.all_finite && finite_[lane] != 0};
    }
    return all;
  }

 private:
  using Reals [[gnu::vector_size(16)]] = Real;
  using Mask [[gnu::vector_size(16)]] = Bits;
  static constexpr Real kInfinity = std::numeric_limits<Real>::infinity();

  void add(Reals x) {
    const Mask bits = std::bit_cast<Mask>(x) & std::numeric_limits<Bits>::max();
    const auto size = std::bit_cast<Reals>(bits);
    const auto is_finite = std::bit_cast<Mask>(size < kInfinity);
    const auto if_finite = std::bit_cast<Reals>(bits & is_finite);
    smallest_ = size < smallest_ ? size : smallest_;
    largest_ = if_finite > largest_ ? if_finite : largest_;
    finite_ &= is_finite;
  }

  Reals smallest_ = kInfinity - Reals{};
  Reals largest_ = {};
  Mask finite_ = ~Mask{};
};

template <class Real, class Bits>
Magnitudes measure(const Constant& constant) {
  const std::shared_ptr<ByteSource> source = constant.in_parts();
  Extremes<Real, Bits> extremes;
  for (int64_t start = 0; start < constant.size(); start += kPieceBytes) {
    const int64_t size = std::min(kPieceBytes, constant.size() - start);
    extremes.add(source->read(start, size).get(), size);
  }
  return extremes.result();
}

}  // namespace

std::optional<Magnitudes> magnitudes_of(const Graph& graph, NodeId id) {
  const Node& node = graph[view_source(graph, id)];
  if (node.op != Op::Constant || !is_float(node.dtype) || is_narrow_float(node.dtype)) return {};
  // Compiling a model again must not read, or fold, all its weights again.
  thread_local std::map<Fingerprint, Magnitudes> known;
  const Fingerprint key = node.constant->fingerprint().with(item_size(node.dtype));
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (known.size() == kMostRemembered) known.clear();
  return known[key] = node.dtype == DType::Float32 ? measure<float, int32_t>(*node.constant)
                                                   : measure<double, int64_t>(*node.constant);
}

}  // namespace dmlx
