// Convolution and pooling, which slide a window over the axes after N and C.
#include <algorithm>

#include "operators/operator.h"

namespace standin {
namespace {

constexpr uint32_t kPadding = UINT32_MAX;

struct Window {
  template <class Desc>
  Window(const Desc& desc, const Tensor& x, const UINT* dilation_array)
      : image(x.sizes.begin() + 2, x.sizes.end()) {
    require(desc.DimensionCount == image.size(), 81, "DimensionCount must count the spatial axes");
    strides = read_array(desc.Strides, image.size());
    before = read_array(desc.StartPadding, image.size());
    after = read_array(desc.EndPadding, image.size());
    dilations = dilation_array ? read_array(dilation_array, image.size()) : Sizes(image.size(), 1);
  }

  // Sets the window's sizes, and returns the output's.
  Sizes slide(const Sizes& window, uint64_t batch, uint64_t channels) {
    taps = window;
    for (size_t axis = 0; axis < image.size(); ++axis) {
      require(taps[axis] > 0 && strides[axis] > 0 && dilations[axis] > 0, kReference,
              "a window size, stride or dilation is 0");
      const uint64_t padded = before[axis] + image[axis] + after[axis];
      const uint64_t reach = (taps[axis] - 1) * dilations[axis] + 1;
      require(reach <= padded, kReference, "the window is larger than the padded input");
      positions.push_back((padded - reach) / strides[axis] + 1);
    }
    Sizes sizes = positions;
    sizes.insert(sizes.begin(), {batch, channels});
    return sizes;
  }

  // [taps, positions]: which pixel of a channel each tap reads, or kPadding.
  std::vector<uint32_t> pixels() const {
    std::vector<uint32_t> table;
    Sizes tap(image.size());
    Sizes at(image.size());
    do {
      do {
        table.push_back(pixel(tap, at));
      } while (advance(at, positions));
    } while (advance(tap, taps));
    return table;
  }

  uint32_t pixel(const Sizes& tap, const Sizes& at) const {
    uint64_t number = 0;
    for (size_t axis = 0; axis < image.size(); ++axis) {
      const uint64_t padded = at[axis] * strides[axis] + tap[axis] * dilations[axis];
      if (padded < before[axis] || padded >= before[axis] + image[axis]) return kPadding;
      number = number * image[axis] + padded - before[axis];
    }
    return static_cast<uint32_t>(number);
  }

  Sizes image, strides, before, after, dilations, taps, positions;
};

Tensor image_input(Builder& op, const DML_TENSOR_DESC* desc, Types types, size_t lowest_rank) {
  Tensor x = op.input(desc, types);
  require(x.rank() >= lowest_rank && x.rank() <= 5, 18, "the input has rank ", x.rank());
  return x;
}

// [channels * taps, positions]: what each weight of a filter multiplies.
template <class T>
std::vector<T> patches(const std::vector<T>& channels, uint64_t area,
                       const std::vector<uint32_t>& pixels) {
  std::vector<T> result;
  result.reserve(channels.size() / area * pixels.size());
  for (uint64_t first = 0; first < channels.size(); first += area) {
    for (uint32_t pixel : pixels) result.push_back(pixel == kPadding ? 0 : channels[first + pixel]);
  }
  return result;
}

Kernel convolve(const Window& window, uint64_t groups, const Activation& after) {
  return [=](const Views& in, const Views& out) {
    const std::vector<uint32_t> pixels = window.pixels();
    const uint64_t area = product(window.image);
    const uint64_t positions = product(window.positions);
    const uint64_t group_inputs = product(in[0].sizes, 1) / groups;
    const uint64_t group_weights = in[1].count / groups;
    for (uint64_t part = 0, i = 0; i < out[0].count; ++part) {
      const auto filters = in[1].floats(part % groups * group_weights, group_weights);
      const auto columns = patches(in[0].floats(part * group_inputs, group_inputs), area, pixels);
      for (float sum : multiply(filters, columns, product(in[1].sizes, 1))) {
        out[0].set_real(i, after(sum + (in[2] ? in[2].real(i / positions % in[2].count) : 0)));
        ++i;
      }
    }
  };
}

void check_filter(const Tensor& x, const Tensor& filter, uint64_t groups) {
  require(filter.rank() == x.rank() && groups > 0 && filter.sizes[0] % groups == 0 &&
              filter.sizes[1] * groups == x.sizes[1],
          81, "filter ", filter.sizes, " in ", groups, " groups does not fit ", x.sizes);
}

Kernel integer_convolution(Builder& op) {
  const auto& desc = op.fields<DML_CONVOLUTION_INTEGER_OPERATOR_DESC>();
  const Tensor x = op.input(desc.InputTensor, kBytes);
  require(x.rank() == 4, 105, "the input has rank ", x.rank());
  zero_point_input(op, desc.InputZeroPointTensor, x.type, Sizes(4, 1));
  const Tensor filter = op.input(desc.FilterTensor, kBytes);
  check_filter(x, filter, desc.GroupCount);
  zero_point_input(op, desc.FilterZeroPointTensor, filter.type, {1, filter.sizes[0], 1, 1});
  require(desc.Dilations != nullptr, kReference, "Dilations is null");
  Window window(desc, x, desc.Dilations);
  op.output(desc.OutputTensor, only(DML_TENSOR_DATA_TYPE_INT32),
            window.slide({filter.sizes[2], filter.sizes[3]}, x.sizes[0], filter.sizes[0]));
  return [=, groups = uint64_t{desc.GroupCount}](const Views& in, const Views& out) {
    const std::vector<uint32_t> pixels = window.pixels();
    const uint64_t depth = product(filter.sizes, 1);
    const std::vector<int32_t> images = centred(in[0], in[1], 1);
    const std::vector<int32_t> filters = centred(in[2], in[3], depth);
    const uint64_t inputs = product(x.sizes, 1) / groups;
    const uint64_t weights = filters.size() / groups;
    for (uint64_t part = 0, i = 0; i < out[0].count; ++part) {
      const std::vector channels(images.data() + part * inputs,
                                 images.data() + (part + 1) * inputs);
      for (uint32_t sum :
           multiply_integers(std::span(filters).subspan(part % groups * weights, weights),
                             patches(channels, product(window.image), pixels), depth)) {
        out[0].set(i++, sum);
      }
    }
  };
}

Kernel convolution(Builder& op) {
  const auto& desc = op.fields<DML_CONVOLUTION_OPERATOR_DESC>();
  require(desc.Mode == DML_CONVOLUTION_MODE_CROSS_CORRELATION &&
              desc.Direction == DML_CONVOLUTION_DIRECTION_FORWARD,
          kReference, "the stand-in has only forward cross-correlation");
  const Tensor x = image_input(op, desc.InputTensor, kFloat, 3);
  const Tensor filter = op.input(desc.FilterTensor, only(x.type));
  const uint64_t channels = filter.sizes[0];
  check_filter(x, filter, desc.GroupCount);
  Sizes per_channel(x.rank(), 1);
  per_channel[1] = channels;
  const auto bias = op.optional_input(desc.BiasTensor, only(x.type));
  require(!bias || bias->sizes == per_channel, 81, "the bias is not ", per_channel);

  require(desc.Dilations != nullptr, kReference, "Dilations is null");
  Window window(desc, x, desc.Dilations);
  require(read_array(desc.OutputPadding, desc.DimensionCount) == Sizes(desc.DimensionCount), 81,
          "OutputPadding is not 0");
  const Sizes taps(filter.sizes.begin() + 2, filter.sizes.end());
  op.output(desc.OutputTensor, only(x.type), window.slide(taps, x.sizes[0], channels));
  return convolve(window, desc.GroupCount, fused_activation(op, desc.FusedActivation));
}

// Gets the elements under the window, without its padding, and the number of taps.
using Pool = std::function<Bits(const std::vector<Bits>& inside, uint64_t taps, Type type)>;

template <class Desc>
Kernel pooling(Builder& op, const Desc& desc, Types types, const UINT* dilations,
               const Pool& pool) {
  const Tensor x = image_input(op, desc.InputTensor, types, 4);
  Window window(desc, x, dilations);
  const Sizes taps = read_array(desc.WindowSize, desc.DimensionCount);
  const Sizes sizes = window.slide(taps, x.sizes[0], x.sizes[1]);
  require(declared_sizes(desc.OutputTensor) == sizes, 82, "the output is not ", sizes);
  op.output(desc.OutputTensor, only(x.type), sizes);
  return [=](const Views& in, const Views& out) {
    const std::vector<uint32_t> pixels = window.pixels();
    const uint64_t area = product(window.image);
    const uint64_t positions = product(window.positions);
    std::vector<Bits> inside;
    for (uint64_t i = 0; i < out[0].count; ++i) {
      inside.clear();
      for (uint64_t at = i % positions; at < pixels.size(); at += positions) {
        if (pixels[at] != kPadding) inside.push_back(in[0][i / positions * area + pixels[at]]);
      }
      // A window of padding only has no documented result (rule 82).
      out[0].set(i, inside.empty() ? kPoison : pool(inside, product(taps), x.type));
    }
  };
}

Bits highest_inside(const std::vector<Bits>& inside, uint64_t /*taps*/, Type type) {
  return extreme(inside, type, larger);
}

Pool average(BOOL include_padding) {
  return [=](const std::vector<Bits>& inside, uint64_t taps, Type type) {
    double sum = 0;
    for (Bits value : inside) sum += real_from(value, type);
    return real_to(sum / static_cast<double>(include_padding ? taps : inside.size()), type);
  };
}

}  // namespace

Kernel window_kernel(Builder& op) {
  switch (op.type) {
    case DML_OPERATOR_CONVOLUTION:
      return convolution(op);
    case DML_OPERATOR_CONVOLUTION_INTEGER:
      return integer_convolution(op);
    case DML_OPERATOR_MAX_POOLING2: {
      const auto& desc = op.fields<DML_MAX_POOLING2_OPERATOR_DESC>();
      require(desc.OutputIndicesTensor == nullptr, kReference, "the stand-in gives no indices");
      return pooling(op, desc, kNumber, desc.Dilations, highest_inside);
    }
    case DML_OPERATOR_AVERAGE_POOLING: {
      const auto& desc = op.fields<DML_AVERAGE_POOLING_OPERATOR_DESC>();
      return pooling(op, desc, kFloat, nullptr, average(desc.IncludePadding));
    }
    default:
      return {};
  }
}

}  // namespace standin
