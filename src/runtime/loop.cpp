#include "runtime/loop.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/interrupt.h"

namespace dmlx {
namespace {

// The first trip writes new Tensors, as others may share the initial ones. From then on the loop
// owns what it carries: it updates a value in place where the body allows, and else alternates
// between two Tensors.
class Loop {
 public:
  Loop(Routine& body, const Attributes& attributes, Run& run, std::vector<Tensor> operands)
      : body_(body),
        run_(run),
        operands_(std::move(operands)),
        carried_(body.last().output_count()),
        spares_(carried_),
        left_(attributes.trips.empty() ? INT64_MAX : run.sizes(attributes.trips[0])),
        tested_(attributes.tested) {}

  std::vector<Tensor> run() && {
    if (goes_on()) carry(body_.run(run_, operands_));
    if (body_.is_uniform() && goes_on()) replay();
    while (goes_on()) {
      check_interrupt();
      const Ready ready = body_.begin(run_, operands_);
      const std::vector<Tensor> next = destinations(ready);
      ready.run(run_, next);
      for (size_t i = 0; i < carried_; ++i) {
        if (&next[i].buffer() != &operands_[i].buffer()) spares_[i] = operands_[i];
      }
      carry(next);
    }
    return {operands_.begin(), operands_.begin() + static_cast<ptrdiff_t>(carried_)};
  }

 private:
  bool goes_on() const { return left_ > 0 && (!tested_ || is_true(operands_[0])); }

  void carry(const std::vector<Tensor>& next) {
    std::ranges::copy(next, operands_.begin());
    --left_;
  }

  std::vector<Tensor> destinations(const Ready& ready) {
    std::vector<Tensor> next;
    for (size_t i = 0; i < carried_; ++i) {
      const Tensor& now = operands_[i];
      const Shape& shape = ready.sized->output_shapes[i];
      const std::optional<size_t> source = ready.sized->in_place_inputs[i];
      if (source && &ready.inputs[*source].buffer() == &now.buffer()) {
        next.push_back(now);
      } else if (auto spare = std::exchange(spares_[i], {}); spare && spare->shape() == shape) {
        next.push_back(*spare);
      } else {
        next.push_back(body_.last().allocate_output(*ready.sized, i));
      }
    }
    return next;
  }

  // Two recordings, there and back, run all the other trips. Only a test needs the host.
  void replay() {
    const Device device = operands_[0].device();
    const Ready there = body_.begin(run_, operands_);
    const std::array sides = {
        destinations(there),
        std::vector(operands_.begin(), operands_.begin() + static_cast<ptrdiff_t>(carried_))};
    Ready back = there;
    for (size_t i = 0; i < carried_; ++i) {
      require(sides[0][i].shape() == sides[1][i].shape(), ErrorKind::Shape,
              "a loop must carry the shape {}, not {}", sides[1][i].shape(), sides[0][i].shape());
      back.inputs[i] = sides[0][i];
    }
    const std::array owned = {there.bind(device, sides[0]), back.bind(device, sides[1])};
    const std::array bindings = {owned[0].get(), owned[1].get()};
    if (!tested_) {
      device.backend().run(bindings, left_ / 2);
      left_ %= 2;
    }
    for (size_t side = 0; goes_on(); side ^= 1) {
      check_interrupt();
      device.backend().run(std::span(bindings).subspan(side, 1), 1);
      carry(sides[side]);
    }
  }

  Routine& body_;
  Run& run_;
  std::vector<Tensor> operands_;
  size_t carried_;
  std::vector<std::optional<Tensor>> spares_;
  int64_t left_;
  bool tested_;
};

}  // namespace

bool is_true(const Tensor& flag) {
  require(flag.bytes() == 1, ErrorKind::Shape, "a condition must be one bool, not {}{}",
          flag.dtype(), flag.shape());
  std::byte value{};
  flag.buffer().read(&value);
  return value != std::byte{0};
}

std::vector<Tensor> run_loop(Routine& body, const Attributes& attributes, Run& run,
                             std::vector<Tensor> operands) {
  return Loop(body, attributes, run, std::move(operands)).run();
}

}  // namespace dmlx
