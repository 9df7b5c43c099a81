#include "bindings/support.h"

namespace dmlx::bindings {
namespace {

constexpr const char* kOwnedByDevice = "owned_by_device";

TensorDesc make_desc(const py::object& dtype, Shape shape, std::optional<Strides> strides,
                     const std::optional<std::string>& flags, std::optional<int64_t> total_bytes) {
  require(!flags || flags == kOwnedByDevice, ErrorKind::Value,
          "TensorDesc: flags must be None or '{}', got '{}'", kOwnedByDevice, flags.value_or(""));
  const TensorDesc desc(to_dtype(py::dtype::from_args(dtype)), std::move(shape), std::move(strides),
                        flags ? TensorFlags::OwnedByDevice : TensorFlags::None);
  return total_bytes ? desc.with_total_bytes(*total_bytes) : desc;
}

std::optional<std::string> flags_name(const TensorDesc& desc) {
  if (desc.flags() == TensorFlags::None) return std::nullopt;
  return kOwnedByDevice;
}

py::tuple fields(const TensorDesc& desc) {
  return py::make_tuple(to_text(desc.dtype()), to_tuple(desc.shape()), to_tuple(desc.strides()),
                        flags_name(desc), desc.total_bytes());
}

TensorDesc ensure_minimum_rank(const TensorDesc& desc, int64_t rank, const std::string& align) {
  require(align == "leading" || align == "trailing", ErrorKind::Value,
          "ensure_minimum_rank: align must be 'leading' or 'trailing', got '{}'", align);
  return desc.ensure_minimum_rank(rank,
                                  align == "leading" ? Alignment::Leading : Alignment::Trailing);
}

}  // namespace

void bind_tensor_desc(py::module_& module) {
  using IntTuple = py::typing::Tuple<int, py::ellipsis>;
  py::class_<TensorDesc>(module, "TensorDesc",
                         "An immutable description of a tensor in a buffer.\n\n"
                         "Strides count elements, and default to row-major order. The methods "
                         "that make a view keep `total_bytes`.")
      .def(py::init(&make_desc), "dtype"_a, "shape"_a, "strides"_a = py::none(),
           "flags"_a = py::none(), "total_bytes"_a = py::none())
      .def_property_readonly("dtype", [](const TensorDesc& d) { return from_dtype(d.dtype()); })
      .def_property_readonly("shape",
                             [](const TensorDesc& d) { return IntTuple(to_tuple(d.shape())); })
      .def_property_readonly("strides",
                             [](const TensorDesc& d) { return IntTuple(to_tuple(d.strides())); })
      .def_property_readonly("flags", &flags_name, "None, or 'owned_by_device' for a weight.")
      .def_property_readonly(
          "total_bytes", &TensorDesc::total_bytes,
          "The bytes up to the last element's end, rounded up to a multiple of 4.")
      .def("transpose", &TensorDesc::transpose, "permutation"_a,
           "The view whose axis i is this one's axis `permutation[i]`.")
      .def("broadcast_to", &TensorDesc::broadcast_to, "shape"_a, "ignorable_tails"_a = 0,
           "The view repeated to `shape`. The last `ignorable_tails` axes keep their own sizes.")
      .def("ensure_minimum_rank", &ensure_minimum_rank, "rank"_a, "align"_a = "trailing",
           "Adds axes of size 1: (2, 3) at rank 4 is (1, 1, 2, 3), or (2, 3, 1, 1) when 'leading'.")
      .def("make_broadcast_compatible", &TensorDesc::make_broadcast_compatible, "rank"_a, "axes"_a,
           "Puts axis i at `axes[i]`: (2, 3) at rank 4 with axes (0, 3) is (2, 1, 1, 3).")
      .def("with_total_bytes", &TensorDesc::with_total_bytes, "total_bytes"_a,
           "The same tensor in a larger buffer.")
      .def(
          "__eq__",
          [](const TensorDesc& desc, const py::object& other) {
            return py::isinstance<TensorDesc>(other) && desc == other.cast<TensorDesc>();
          },
          "other"_a)
      .def("__hash__", [](const TensorDesc& desc) { return py::hash(fields(desc)); })
      .def("__reduce__",
           [](const TensorDesc& desc) {
             return py::tuple(py::make_tuple(py::type::of<TensorDesc>(), fields(desc)));
           })
      .def("__repr__", [](const TensorDesc& desc) {
        return py::str("TensorDesc({!r}, {}, strides={}, flags={!r}, total_bytes={})")
            .format(*fields(desc));
      });
}

}  // namespace dmlx::bindings
