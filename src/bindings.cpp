// The module dmlx._core. It converts and forwards; the package around it is the public face.
#include <algorithm>
#include <array>
#include <thread>

#include "bindings/support.h"

namespace dmlx::bindings {
namespace {

constexpr std::chrono::milliseconds kPollInterval{50};

// Before Python 3.14, a daemon thread that asks for the GIL during shutdown is unwound, which
// aborts the process at the first destructor. Later versions park the thread, as this does.
void take_gil(PyThreadState* state) {
  struct ParkOnUnwind {
    bool unwinding = true;
    ~ParkOnUnwind() {
      while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.unwinding = false;
}

// Called through this pointer, it keeps its cleanup even where the caller is noexcept.
void (*const volatile take_gil_indirectly)(PyThreadState*) = take_gil;

void translate_error(std::exception_ptr pointer) {  // NOLINT(performance-unnecessary-value-param)
  static constexpr const char* kClasses[] = {"ArgumentError",    "ShapeError",       "DTypeError",
                                             "UnsupportedError", "OutOfMemoryError", "DeviceError",
                                             "DeviceLostError",  "GuardError"};
  const auto raise = [](ErrorKind kind, std::string_view message) {
    // A driver's message need not be UTF-8.
    const py::object words = py::bytes(message).attr("decode")("utf-8", "replace");
    py::set_error(py::module_::import("dmlx._errors").attr(kClasses[static_cast<int>(kind)]),
                  words);
  };
  try {
    if (pointer) std::rethrow_exception(pointer);
  } catch (const Error& error) {
    raise(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::OutOfMemory, "out of host memory");
  }
}

// Borrowed for the life of the process.
py::handle numpy_dtype(DType dtype) {
  static std::array<py::handle, kDTypeCount> known;
  py::handle& entry = known[static_cast<size_t>(dtype)];
  if (!entry) {
    if (dtype == DType::BFloat16) py::module_::import("ml_dtypes");
    entry = py::dtype(to_text(dtype)).release();
  }
  return entry;
}

}  // namespace

DType to_dtype(const py::dtype& dtype) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto candidate = static_cast<DType>(i);
    if (candidate != DType::BFloat16 && dtype.is(numpy_dtype(candidate))) return candidate;
  }
  const auto name = dtype.attr("name").cast<std::string>();
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name == to_text(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  fail(ErrorKind::DType,
       "the type {} is not supported: use bool, an integer type, float16, bfloat16, float32 or "
       "float64",
       name);
}

py::dtype from_dtype(DType dtype) { return py::reinterpret_borrow<py::dtype>(numpy_dtype(dtype)); }

py::tuple to_tuple(const std::vector<int64_t>& values) { return {py::cast(values)}; }

py::tuple to_tuple(const Sizes& sizes) { return {py::cast(sizes)}; }

bool is_plain_array(py::handle object, DType dtype) {
  if (!py::isinstance<py::array>(object)) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  const py::handle expected = numpy_dtype(dtype);
  return (array.dtype().is(expected) || array.dtype().equal(expected)) &&
         (array.flags() & py::array::c_style) != 0 &&
         (array.size() == 0 || reinterpret_cast<uintptr_t>(array.data()) % item_size(dtype) == 0);
}

bool is_plain_array(py::handle object, DType dtype, const Shape& shape) {
  if (!is_plain_array(object, dtype)) return false;
  const auto array = py::reinterpret_borrow<py::array>(object);
  return std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
}

py::array new_array(DType dtype, const Shape& shape) {
  try {
    return {from_dtype(dtype), shape};
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_MemoryError)) throw;
    fail(ErrorKind::OutOfMemory, "cannot allocate a result of {}{} in host memory", dtype, shape);
  }
}

WithoutGil::WithoutGil(py::handle on_progress)
    : on_progress_(on_progress), state_(PyEval_SaveThread()) {}

WithoutGil::~WithoutGil() { take_gil_indirectly(state_); }

template <class Call>
void WithoutGil::with_gil(Call call) {
  take_gil_indirectly(state_);
  try {
    call();
  } catch (...) {
    PyEval_SaveThread();
    throw;
  }
  PyEval_SaveThread();
}

void WithoutGil::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (!next_poll_) next_poll_ = now + kPollInterval;
  if (now < *next_poll_) return;
  next_poll_ = now + kPollInterval;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
}

void WithoutGil::progress(size_t done, size_t total) {
  if (on_progress_) with_gil([&] { on_progress_(done, total); });
}

}  // namespace dmlx::bindings

PYBIND11_MODULE(_core, module) {
  using namespace dmlx::bindings;
  module.doc() = "The compiled core of dmlx.";
  py::register_local_exception_translator(translate_error);
  bind_tensor_desc(module);
  bind_sizes(module);
  bind_device(module);
  bind_graph(module);
  bind_runtime(module);
}
