#include "backends/vulkan/driver/instance.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "backends/vulkan/driver/driver_exit.h"
#include "base/error.h"
#include "base/shared_library.h"

namespace dmlx::vulkan {
namespace {

#if defined(_WIN32)
std::vector<std::string> loader_paths() { return {"vulkan-1.dll"}; }
constexpr const char* kAdvice = "install the GPU maker's current driver";
#elif defined(__APPLE__)
// For a bare name, dyld looks in neither Homebrew's folder nor the SDK's.
std::vector<std::string> loader_paths() {
  const std::string name = "libvulkan.1.dylib";
  std::vector<std::string> paths = {name};
  if (const char* sdk = std::getenv("VULKAN_SDK")) paths.push_back(text("{}/lib/{}", sdk, name));
  for (const char* folder : {"/opt/homebrew/lib/", "/usr/local/lib/"})
    paths.push_back(folder + name);
  return paths;
}
constexpr const char* kAdvice =
    "install the Vulkan loader and MoltenVK (brew install vulkan-loader molten-vk), or the Vulkan "
    "SDK";
#else
std::vector<std::string> loader_paths() { return {"libvulkan.so.1"}; }
constexpr const char* kAdvice =
    "install the Vulkan loader and the GPU's driver (on Debian and Ubuntu: libvulkan1, with "
    "mesa-vulkan-drivers or NVIDIA's driver)";
#endif

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

std::string result_name(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return "VK_ERROR_OUT_OF_HOST_MEMORY";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return "VK_ERROR_OUT_OF_DEVICE_MEMORY";
    case VK_ERROR_INITIALIZATION_FAILED:
      return "VK_ERROR_INITIALIZATION_FAILED";
    case VK_ERROR_DEVICE_LOST:
      return "VK_ERROR_DEVICE_LOST";
    case VK_ERROR_MEMORY_MAP_FAILED:
      return "VK_ERROR_MEMORY_MAP_FAILED";
    case VK_ERROR_EXTENSION_NOT_PRESENT:
      return "VK_ERROR_EXTENSION_NOT_PRESENT";
    case VK_ERROR_FEATURE_NOT_PRESENT:
      return "VK_ERROR_FEATURE_NOT_PRESENT";
    case VK_ERROR_TOO_MANY_OBJECTS:
      return "VK_ERROR_TOO_MANY_OBJECTS";
    case VK_ERROR_UNKNOWN:
      return "VK_ERROR_UNKNOWN";
    default:
      return text("VkResult {}", static_cast<int>(result));
  }
}

ErrorKind error_kind(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return ErrorKind::OutOfMemory;
    case VK_ERROR_DEVICE_LOST:
      return ErrorKind::DeviceLost;
    default:
      return ErrorKind::Device;
  }
}

VKAPI_ATTR VkBool32 VKAPI_CALL print_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                             VkDebugUtilsMessageTypeFlagsEXT /*types*/,
                                             const VkDebugUtilsMessengerCallbackDataEXT* data,
                                             void* /*user*/) {
  std::fprintf(stderr, "dmlx: Vulkan validation: %s\n", data->pMessage);
  return VK_FALSE;
}

PFN_vkGetInstanceProcAddr open_loader() {
  std::string causes;
  for (const std::string& path : loader_paths()) {
    try {
      return SharedLibrary(path).function<PFN_vkGetInstanceProcAddr>("vkGetInstanceProcAddr");
    } catch (const Error& error) {
      causes += text(causes.empty() ? "{}" : "; {}", error.what());
    }
  }
  fail(ErrorKind::Device, "no Vulkan loader ({}): {}", causes, kAdvice);
}

}  // namespace

void check(VkResult result, std::string_view call) {
  if (result < 0) fail(error_kind(result), "{} failed with {}", call, result_name(result));
}

const Instance& Instance::get(bool validated) {
  if (validated) {
    static const Instance checked(true);
    return checked;
  }
  static const Instance plain(false);
  return plain;
}

Instance::Instance(bool validated) {
  const DriverLoading loading;
  find_ = open_loader();
  api_ = load(nullptr);
  require(api_.VERSION_1_1 != 0, ErrorKind::Device, "the Vulkan loader is too old: {}", kAdvice);
  create(validated);
  api_ = load(nullptr);
  if (!validated) return;
  const VkDebugUtilsMessengerCreateInfoEXT listener{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = print_message};
  VkDebugUtilsMessengerEXT messenger = {};
  check(api_.CreateDebugUtilsMessengerEXT(handle_, &listener, nullptr, &messenger),
        "vkCreateDebugUtilsMessengerEXT");
}

void Instance::create(bool validated) {
  const VkBool32 on = VK_TRUE;
  const std::array<VkLayerSettingEXT, 2> settings{{
      {kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
      {kValidationLayer, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1,
       &on},
  }};
  const VkLayerSettingsCreateInfoEXT layer_settings{
      .sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
      .settingCount = static_cast<uint32_t>(settings.size()),
      .pSettings = settings.data()};
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "dmlx",
                                      .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  std::vector<const char*> extensions;
  if (api_.KHR_portability_enumeration != 0) {
    info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  }
  if (validated) {
    info.pNext = &layer_settings;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
  }
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();
  const VkResult result = api_.CreateInstance(&info, nullptr, &handle_);
  require(result != VK_ERROR_INCOMPATIBLE_DRIVER, ErrorKind::Device, "no Vulkan driver: {}",
          kAdvice);
  require(result != VK_ERROR_LAYER_NOT_PRESENT, ErrorKind::Device,
          "debug=True needs {}: install the Vulkan SDK, or vulkan-validationlayers on Debian and "
          "Ubuntu",
          kValidationLayer);
  check(result, "vkCreateInstance");
}

Api Instance::load(VkPhysicalDevice adapter) const {
  auto lookup = [&](const char* name) {
    const PFN_vkVoidFunction function = find_(handle_, name);
    return function ? function : find_(nullptr, name);
  };
  const auto forward = [](void* target, const char* name) {
    return reinterpret_cast<GLADapiproc>((*static_cast<decltype(lookup)*>(target))(name));
  };
  Api api = {};
  gladLoadVulkanContextUserPtr(&api, adapter, forward, &lookup);
  return api;
}

}  // namespace dmlx::vulkan
