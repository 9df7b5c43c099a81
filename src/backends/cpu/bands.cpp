#include "backends/cpu/bands.h"

#include <array>
#include <cstring>
#include <utility>

#include "backends/cpu/convolution.h"

namespace dmlx::cpu {
namespace {

constexpr size_t kLongestChain = 8;  // each link adds to the lines that two threads both compute

int64_t line_bytes(const Window& window) { return 4 * window.x.output * window.filters; }

int64_t weight_bytes(const Step& step) {
  return step.op == Op::Conv2d ? 4 * element_count(step.operands[1].shape) : 0;
}

bool can_be_banded(const Plan& plan, const Step& step, const Engine& engine) {
  if (!step.op || family(*step.op) != Family::Window || step.output.dtype != DType::Float32 ||
      step.op == Op::IntegerConv2d) {
    return false;
  }
  if (step.op == Op::Conv2dWeights) return false;
  const Window window(step);
  if (window.y.output < 12 || line_bytes(window) > engine.cache_bytes / 4) return false;
  return step.op != Op::Conv2d ||
         (plan.storages[step.operands[1].storage].kind == Storage::Kind::Constant && step.tag == 0);
}

// Whether `reader` alone takes the whole of a large image from `writer`.
bool hands_over(const Plan& plan, const std::vector<int32_t>& readers, const Step& writer,
                const Step& reader, const Engine& engine) {
  const View& image = writer.output;
  const Storage& storage = plan.storages[image.storage];
  return storage.kind == Storage::Kind::Arena && readers[image.storage] == 1 &&
         reader.operands[0].storage == image.storage && reader.operands[0].shape == image.shape &&
         storage.bytes > engine.cache_bytes;
}

std::vector<int32_t> count_readers(const Plan& plan) {
  std::vector<int32_t> readers(plan.storages.size());
  for (const Step& step : plan.steps) {
    for_each_read(step, [&](const View& view) { ++readers[view.storage]; });
  }
  return readers;
}

// Every band goes through all the chain's weights, so they have to stay in cache too.
size_t chain_length(const Plan& plan, const std::vector<int32_t>& readers, size_t first,
                    const Engine& engine) {
  const std::span steps = std::span(plan.steps).subspan(first);
  if (!can_be_banded(plan, steps[0], engine)) return 1;
  int64_t weights = weight_bytes(steps[0]);
  size_t count = 1;
  for (; count < std::min(steps.size(), kLongestChain); ++count) {
    if (!can_be_banded(plan, steps[count], engine) ||
        !hands_over(plan, readers, steps[count - 1], steps[count], engine)) {
      break;
    }
    weights += weight_bytes(steps[count]);
    if (weights > engine.cache_bytes / 2) break;
  }
  return count;
}

class Banded final : public Task {
 public:
  Banded(Builder& builder, std::span<const Step> chain)
      : storages_(builder.workspace_storage() + 1),
        storages_scratch_(builder.scratch(storages_ * int64_t{sizeof(std::byte*)})) {
    for (const Step& step : chain) {
      links_.push_back({is_channelwise(builder, step) ? make_channelwise(builder, step)
                                                      : make_implicit_gemm(builder, step),
                        Window(step), step.output.storage});
    }
    const Window& last = links_.back().window;
    const int64_t budget = builder.engine().cache_bytes * 3 / 8;
    const int64_t share =
        std::max<int64_t>(ceil_div(last.y.output * last.batch, int64_t{4} * builder.threads()), 2);
    while (band_ < std::min(share, last.y.output) && size_buffers(band_ + 1) <= budget) ++band_;
    size_buffers(band_);
    for (Link& link : std::span(links_).first(links_.size() - 1)) {
      link.buffer = builder.scratch(link.capacity * line_bytes(link.window));
    }
    held_scratch_ = builder.scratch(sizeof(Held));
  }

  std::string_view method() const override { return "banded"; }

  void run(const Frame& frame) const override {
    const Window& last = links_.back().window;
    const int64_t parts = ceil_div(last.y.output, band_);
    frame.hand_out(held_scratch_, Held{});
    frame.parallel(last.batch * parts, [&](int64_t item, std::byte* scratch) {
      auto* storages = reinterpret_cast<std::byte**>(scratch + storages_scratch_);
      Held& held = *reinterpret_cast<Held*>(scratch + held_scratch_);
      if (held.next_item < 0) std::copy_n(frame.storages, storages_, storages);
      if (held.next_item != item || item % parts == 0) held.lines = {};
      held.next_item = item + 1;
      const Progress progress = {{storages, scratch, 0, frame.pool}, storages, item / parts, held};
      const int64_t line = item % parts * band_;
      compute(progress, links_.size() - 1, {line, std::min(last.y.output, line + band_)});
    });
  }

 private:
  struct Link {
    LineTaskPtr task;
    Window window;
    StorageId output;
    int64_t capacity = 0;  // lines
    int64_t buffer = 0;    // an offset in scratch
  };

  struct Lines {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // What a thread's buffers hold, which is of use if it goes on to the next band.
  struct Held {
    int64_t next_item = -1;
    std::array<Lines, kLongestChain> lines = {};
  };

  // One thread's way down one image.
  struct Progress {
    Frame frame;
    std::byte** storages;
    int64_t image;
    Held& held;
  };

  // Gives the bytes that the buffers take when the last link computes `lines` at a time.
  int64_t size_buffers(int64_t lines) {
    int64_t bytes = 0;
    for (size_t index = links_.size() - 1; index > 0; --index) {
      const WindowAxis& y = links_[index].window.y;
      lines = std::min(y.input, y.source(lines - 1, y.taps - 1) - y.source(0, 0) + 1);
      links_[index - 1].capacity = lines;
      bytes += lines * line_bytes(links_[index - 1].window);
    }
    return bytes;
  }

  void compute(const Progress& progress, size_t index, Lines lines) const {
    const WindowAxis& y = links_[index].window.y;
    if (index > 0) {
      hold(progress, index - 1,
           {std::max<int64_t>(0, y.source(lines.begin, 0)),
            std::min(y.input, y.source(lines.end - 1, y.taps - 1) + 1)});
    }
    const int64_t above = progress.image * y.output;
    links_[index].task->run_lines(progress.frame, above + lines.begin, above + lines.end,
                                  progress.frame.scratch);
  }

  // Moves a link's buffer down to these lines, keeping those that it has already. The tasks still
  // address the whole batch: the storage is given the address that puts these lines in the buffer.
  void hold(const Progress& progress, size_t index, Lines wanted) const {
    if (wanted.begin >= wanted.end) return;
    const Link& link = links_[index];
    const int64_t bytes = line_bytes(link.window);
    std::byte* buffer = progress.frame.scratch + link.buffer;
    const Lines held = std::exchange(progress.held.lines[index], wanted);
    const int64_t kept = std::max<int64_t>(0, held.end - wanted.begin);
    if (kept > 0) std::memmove(buffer, buffer + (wanted.begin - held.begin) * bytes, kept * bytes);
    const int64_t skipped = (progress.image * link.window.y.output + wanted.begin) * bytes;
    progress.storages[link.output] =
        reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(buffer) - skipped);
    if (wanted.begin + kept < wanted.end)
      compute(progress, index, {wanted.begin + kept, wanted.end});
  }

  std::vector<Link> links_;
  int64_t storages_;
  int64_t storages_scratch_;
  int64_t band_ = 1;  // lines of the last link
  int64_t held_scratch_;
};

}  // namespace

std::vector<StepRange> chain_steps(Plan& plan, const Engine& engine) {
  const std::vector<int32_t> readers = count_readers(plan);
  std::vector<StepRange> ranges;
  for (size_t first = 0; first < plan.steps.size(); first += ranges.back().count) {
    ranges.push_back({first, chain_length(plan, readers, first, engine)});
  }

  // The images within a chain need no place, and all that it reads must last until its last step.
  std::vector<std::pair<Step*, size_t>> own_loads;
  for (const StepRange& range : ranges) {
    if (range.count == 1) continue;
    Step& last = plan.steps[range.first + range.count - 1];
    own_loads.emplace_back(&last, last.loads.size());
    for (const Step& step : range.of(plan).first(range.count - 1)) {
      plan.storages[step.output.storage].bytes = 0;
      last.loads.push_back(step.operands[0]);
      last.loads.insert(last.loads.end(), step.loads.begin(), step.loads.end());
    }
  }
  assign_arena(plan, kHostAlignment);
  for (const auto& [step, count] : own_loads) step->loads.resize(count);
  return ranges;
}

TaskPtr make_banded(Builder& builder, std::span<const Step> chain) {
  return std::make_unique<Banded>(builder, chain);
}

}  // namespace dmlx::cpu
