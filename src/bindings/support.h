// What the parts of the Python module share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/typing.h>

#include <chrono>
#include <optional>

#include "base/interrupt.h"
#include "tensor_desc.h"

namespace dmlx::bindings {

namespace py = pybind11;
using namespace py::literals;

DType to_dtype(const py::dtype& dtype);
py::dtype from_dtype(DType dtype);
py::tuple to_tuple(const std::vector<int64_t>& values);
py::tuple to_tuple(const Sizes& sizes);

struct VaryingSize {
  Size size;
};

// Whether the core can use this object's memory as it is.
bool is_plain_array(py::handle object, DType dtype);
bool is_plain_array(py::handle object, DType dtype, const Shape& shape);
// For a result. Fails as any other allocation of dmlx's does.
py::array new_array(DType dtype, const Shape& shape);

// Releases the GIL for its lifetime, and lets Ctrl-C stop the work that it covers. Every call that
// can wait for one of the core's locks needs it, since the holder may be waiting for the GIL.
class WithoutGil : Observer {
 public:
  explicit WithoutGil(py::handle on_progress = {});
  ~WithoutGil() override;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  void poll() override;
  void progress(size_t done, size_t total) override;
  template <class Call>
  void with_gil(Call call);

  py::handle on_progress_;
  PyThreadState* state_;
  std::optional<std::chrono::steady_clock::time_point> next_poll_;
};

// For Python objects whose destructors reach a backend.
template <class Object>
std::shared_ptr<Object> released_without_gil(std::unique_ptr<Object> object) {
  return {object.release(), [](Object* owned) {
            std::optional<WithoutGil> released;
            if (PyGILState_Check() != 0) released.emplace();
            delete owned;
          }};
}

template <class Object, class... Arguments>
std::shared_ptr<Object> make_without_gil(const Arguments&... arguments) {
  const WithoutGil released;
  return released_without_gil(std::make_unique<Object>(arguments...));
}

void bind_tensor_desc(py::module_& module);
void bind_sizes(py::module_& module);
void bind_graph(py::module_& module);
void bind_device(py::module_& module);
void bind_runtime(py::module_& module);

}  // namespace dmlx::bindings

// A Size is an int where it is fixed, so that fixed graphs never meet the class.
template <>
struct pybind11::detail::type_caster<dmlx::Size> {
  PYBIND11_TYPE_CASTER(dmlx::Size, const_name("int | _core.Size"));

  bool load(handle source, bool convert) {
    if (!PyLong_Check(source.ptr()) && isinstance<dmlx::bindings::VaryingSize>(source)) {
      value = source.cast<const dmlx::bindings::VaryingSize&>().size;
      return true;
    }
    make_caster<int64_t> number;
    if (!number.load(source, convert)) return false;
    value = cast_op<int64_t>(number);
    return true;
  }

  static handle cast(const dmlx::Size& size, return_value_policy /*policy*/, handle /*parent*/) {
    if (size.is_fixed()) return PyLong_FromLongLong(size.constant());
    return pybind11::cast(dmlx::bindings::VaryingSize{size}).release();
  }
};
