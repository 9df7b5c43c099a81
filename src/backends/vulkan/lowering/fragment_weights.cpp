#include "backends/vulkan/lowering/fragment_weights.h"

#include <cstring>
#include <utility>

#include "graph/streamed_constants.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kHalfBytes = 2;
constexpr int64_t kCellChannels = 8;
constexpr int64_t kStepBytes = kStreamedRun * kStreamedRun * kHalfBytes;

// Eight channels of a line, as four words.
using Cell [[gnu::vector_size(16)]] = uint32_t;

// A block's step is [pair of columns, half of the channels, thread], in cells. A thread has four
// columns by eight channels, and its cells interleave the words of a pair.
void pack_step(const std::byte* first, int64_t pitch_bytes, int64_t columns, int64_t channels,
               std::byte* to) {
  for (int64_t column = 0; column < kStreamedRun; column += 2) {
    for (int64_t quad = 0; quad < kStreamedRun / kCellChannels; ++quad) {
      Cell pair[2] = {};
      for (int64_t i = 0; i < 2 && column + i < columns && quad * kCellChannels < channels; ++i) {
        std::memcpy(&pair[i], first + (column + i) * pitch_bytes + quad * sizeof(Cell),
                    sizeof(Cell));
      }
      const Cell halves[2] = {__builtin_shufflevector(pair[0], pair[1], 0, 4, 1, 5),
                              __builtin_shufflevector(pair[0], pair[1], 2, 6, 3, 7)};
      const int64_t thread = column / 4 * 4 + quad;
      for (int64_t half = 0; half < 2; ++half) {
        const int64_t cell = (column % 4 + half) * kStreamedRun + thread;
        std::memcpy(to + cell * sizeof(Cell), &halves[half], sizeof(Cell));
      }
    }
  }
}

// A unit is a block.
class FragmentBytes final : public UnitSource {
 public:
  FragmentBytes(ConstantPtr constant, const WeightLines& lines)
      : UnitSource(lines.steps() * kStepBytes, lines.steps() * kStepBytes),
        constant_(std::move(constant)),
        lines_(lines) {}

  bool reads_parts() const override { return false; }

 private:
  Maker maker() override {
    return
        [lines = lines_, values = constant_->load()](int64_t first, int64_t count, std::byte* to) {
          const int64_t taps = lines.height * lines.width;
          const int64_t pitch = taps * lines.channels;
          for (int64_t block = first; block < first + count; ++block) {
            const int64_t column = block % lines.blocks() * kStreamedRun;
            const int64_t line = block / lines.blocks() * lines.columns + column;
            for (int64_t step = 0; step < lines.steps(); ++step, to += kStepBytes) {
              const int64_t channel = step / taps * kStreamedRun;
              const int64_t tap = step % lines.height * lines.width + step % taps / lines.height;
              const int64_t start = lines.offset + line * pitch + tap * lines.channels + channel;
              pack_step(values.get() + start * kHalfBytes, pitch * kHalfBytes,
                        lines.columns - column, lines.channels - channel, to);
            }
          }
        };
  }

  ConstantPtr constant_;
  WeightLines lines_;
};

}  // namespace

ConstantPtr in_fragments(ConstantPtr constant, const WeightLines& lines) {
  Fingerprint name = constant->fingerprint().with("in fragments");
  for (const int64_t size :
       {lines.offset, lines.batches, lines.columns, lines.height, lines.width, lines.channels}) {
    name = name.with(size);
  }
  return std::make_shared<Constant>(lines.batches * lines.padded_elements() * kHalfBytes, name,
                                    std::make_shared<FragmentBytes>(std::move(constant), lines));
}

}  // namespace dmlx::vulkan
