#include "device.h"

#include "bindings/support.h"

namespace dmlx::bindings {
namespace {

template <size_t N>
py::object optional_tuple(const std::optional<std::array<int64_t, N>>& values) {
  if (!values) return py::none();
  return to_tuple(Shape(values->begin(), values->end()));
}

py::dict info_fields(const DeviceInfo& info) {
  static constexpr const char* kTypes[] = {"discrete", "integrated", "cpu", "npu", "software"};
  py::dict fields;
  fields["id"] = info.id;
  fields["backend"] = info.backend;
  fields["name"] = py::bytes(info.name).attr("decode")("utf-8", "replace");
  fields["type"] = kTypes[static_cast<int>(info.type)];
  fields["vendor"] = info.vendor;
  fields["driver_version"] = info.driver_version;
  fields["cores"] = info.cores;
  fields["clock_mhz"] = info.clock_mhz;
  fields["total_memory"] = info.total_memory;
  fields["max_allocation"] = info.max_allocation;
  fields["max_work_group_size"] = info.max_work_group_size;
  fields["max_work_group_shape"] = optional_tuple(info.max_work_group_shape);
  fields["max_work_group_count"] = optional_tuple(info.max_work_group_count);
  fields["local_memory"] = info.local_memory;
  fields["max_image_2d"] = optional_tuple(info.max_image_2d);
  fields["unified_memory"] = info.unified_memory;
  fields["feature_level"] = info.feature_level;
  fields["instruction_set"] = info.instruction_set;
  fields["subgroup_size"] = info.subgroup_size;
  fields["supports_float16"] = info.supports_float16;
  fields["supports_float16_denormals"] = info.supports_float16_denormals;
  fields["supports_subgroups"] = info.supports_subgroups;
  fields["supports_int8_dot_product"] = info.supports_int8_dot_product;
  fields["supports_matrix_units"] = info.supports_matrix_units;
  return fields;
}

std::vector<py::dict> devices() {
  const std::vector<DeviceInfo> found = [] {
    const WithoutGil released;
    return list_devices();
  }();
  std::vector<py::dict> result;
  result.reserve(found.size());
  for (const DeviceInfo& info : found) result.push_back(info_fields(info));
  return result;
}

void write(const Tensor& tensor, const py::array& array) {
  require(is_plain_array(array, tensor.dtype(), tensor.shape()), ErrorKind::Value,
          "write: expected a contiguous {} array of shape {}", tensor.dtype(), tensor.shape());
  const auto* source = static_cast<const std::byte*>(array.data());
  const WithoutGil released;
  tensor.buffer().write(source);
}

py::array read(const Tensor& tensor) {
  py::array array = new_array(tensor.dtype(), tensor.shape());
  auto* destination = static_cast<std::byte*>(array.mutable_data());
  {
    const WithoutGil released;
    tensor.buffer().read(destination);
  }
  return array;
}

std::optional<py::array> host_view(const py::object& self) {
  const auto& tensor = self.cast<const Tensor&>();
  std::byte* memory = tensor.buffer().host_memory();
  if (memory == nullptr) return std::nullopt;
  return py::array(from_dtype(tensor.dtype()), tensor.shape(), memory, self);
}

}  // namespace

void bind_device(py::module_& module) {
  module.def(
      "set_install_paths",
      [](std::string slang_library, std::string directml_folder, std::string cache_folder) {
        install_paths() = {std::move(slang_library), std::move(directml_folder),
                           std::move(cache_folder)};
      },
      "slang_library"_a, "directml_folder"_a, "cache_folder"_a);
  module.def("devices", &devices);
  module.def("absent_backends", &absent_backends, py::call_guard<WithoutGil>());

  py::class_<Device, std::shared_ptr<Device>>(module, "Device")
      .def(py::init([](const std::string& spec, std::optional<int> threads, bool debug,
                       std::optional<std::string> min_feature_level, bool metacommands,
                       std::string disabled) {
             return make_without_gil<Device>(
                 spec, DeviceOptions{threads, debug, std::move(min_feature_level), metacommands,
                                     std::move(disabled)});
           }),
           "spec"_a, "threads"_a, "debug"_a, "min_feature_level"_a, "metacommands"_a, "disabled"_a)
      .def("info", [](const Device& device) { return info_fields(device.info()); });

  py::class_<Tensor, std::shared_ptr<Tensor>>(module, "Tensor")
      .def(py::init([](const Device& device, const py::dtype& dtype, const Shape& shape) {
             return make_without_gil<Tensor>(device, to_dtype(dtype), shape);
           }),
           "device"_a, "dtype"_a, "shape"_a)
      .def("write", &write, "array"_a)
      .def("read", &read)
      .def("host_view", &host_view);
}

}  // namespace dmlx::bindings
