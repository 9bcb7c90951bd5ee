#include "pjrt/plugin.h"

#include <dlfcn.h>

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "dispatch.h"
#include "failure.h"

namespace jaxbind::runtime {
namespace {

constexpr const char* kCannotStart = "The plugin cannot start: ";

[[noreturn]] void refuse(const std::string& reason) {
  throw Failure(JAXBIND_BAD_PLUGIN,
                reason + ". Pass the path of xla_cpu_pjrt.so, which `make runtime` fetches.");
}

const PJRT_Api* open_plugin(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) refuse(std::string("Cannot load the plugin: ") + dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = get_api ? get_api() : nullptr;
  if (!api) refuse("'" + std::string(path) + "' is not a PJRT plugin");
  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < PJRT_API_MINOR)
    refuse("The plugin has PJRT " + std::to_string(version.major_version) + "." +
           std::to_string(version.minor_version) + ", and the runtime needs " +
           std::to_string(PJRT_API_MAJOR) + "." + std::to_string(PJRT_API_MINOR));
  return api;
}

const FfiExtension* find_ffi(const PJRT_Api* api) {
  for (const PJRT_Extension_Base* each = api->extension_start; each; each = each->next)
    if (each->type == PJRT_Extension_Type_FFI && each->struct_size >= sizeof(FfiExtension))
      return reinterpret_cast<const FfiExtension*>(each);
  refuse("The plugin lacks the FFI extension, through which it would call kernels");
}

}  // namespace

const Plugin& Plugin::get(const char* path) {
  static std::mutex mutex;
  static auto& plugins = *new std::map<const PJRT_Api*, Plugin>;
  const std::lock_guard<std::mutex> guard(mutex);
  const PJRT_Api* api = open_plugin(path);
  if (const auto found = plugins.find(api); found != plugins.end()) return found->second;
  return plugins.emplace(api, Plugin(api)).first->second;
}

Plugin::Plugin(const PJRT_Api* plugin_api) : api(plugin_api), ffi(find_ffi(plugin_api)) {
  PJRT_ARGS(PJRT_Plugin_Initialize, initialize);
  check(api->PJRT_Plugin_Initialize(&initialize), JAXBIND_BAD_PLUGIN, kCannotStart);
  create_client();
  register_dispatch();
}

void Plugin::create_client() {
  constexpr std::string_view kDeviceCount = "cpu_device_count";
  PJRT_NamedValue option{};
  option.struct_size = PJRT_NamedValue_STRUCT_SIZE;
  option.name = kDeviceCount.data();
  option.name_size = kDeviceCount.size();
  option.type = PJRT_NamedValue_kInt64;
  option.int64_value = 1;
  option.value_size = 1;
  PJRT_ARGS(PJRT_Client_Create, create);
  create.create_options = &option;
  create.num_options = 1;
  check(api->PJRT_Client_Create(&create), JAXBIND_BAD_PLUGIN, kCannotStart);
  client = create.client;

  // Results are read straight from the device's memory.
  PJRT_ARGS(PJRT_Client_PlatformName, name);
  name.client = client;
  check(api->PJRT_Client_PlatformName(&name), JAXBIND_BAD_PLUGIN, kCannotStart);
  if (const std::string platform(name.platform_name, name.platform_name_size); platform != "cpu")
    refuse("The plugin is for the platform '" + platform + "', not for the CPU");

  PJRT_ARGS(PJRT_Client_AddressableDevices, devices);
  devices.client = client;
  check(api->PJRT_Client_AddressableDevices(&devices), JAXBIND_BAD_PLUGIN, kCannotStart);
  device = devices.addressable_devices[0];
}

void Plugin::register_dispatch() const {
  constexpr std::string_view kType = "jaxbind.KernelTable", kTarget = "jaxbind", kPlatform = "Host";
  static FfiExtension::TypeFunctions owned_by_program{[](void*) {}, {}};
  FfiExtension::RegisterType type;
  type.name = kType.data();
  type.name_size = kType.size();
  type.id = kKernelTableType;
  type.functions = &owned_by_program;
  check(ffi->register_type(&type), JAXBIND_BAD_PLUGIN, kCannotStart);

  FfiExtension::RegisterHandler handler;
  handler.target = kTarget.data();
  handler.target_size = kTarget.size();
  handler.handler = dispatch;
  handler.platform = kPlatform.data();
  handler.platform_size = kPlatform.size();
  check(ffi->register_handler(&handler), JAXBIND_BAD_PLUGIN, kCannotStart);
}

void Plugin::check(PJRT_Error* error, jaxbind_status status, const char* prefix) const {
  if (!error) return;
  const Owned<PJRT_Error> owned = own(error);
  PJRT_ARGS(PJRT_Error_Message, text);
  text.error = error;
  api->PJRT_Error_Message(&text);
  throw Failure(status, prefix + std::string(text.message, text.message_size));
}

void Plugin::Destroy::operator()(PJRT_Error* error) const {
  PJRT_ARGS(PJRT_Error_Destroy, args);
  args.error = error;
  plugin->api->PJRT_Error_Destroy(&args);
}

// Nothing can be done about a failure to free, so its error is only freed in turn.
#define DEFINE_DESTROY(Type, field)                      \
  void Plugin::Destroy::operator()(Type* object) const { \
    PJRT_ARGS(Type##_Destroy, args);                     \
    args.field = object;                                 \
    plugin->own(plugin->api->Type##_Destroy(&args));     \
  }

DEFINE_DESTROY(PJRT_Event, event)
DEFINE_DESTROY(PJRT_Buffer, buffer)
DEFINE_DESTROY(PJRT_Executable, executable)
DEFINE_DESTROY(PJRT_LoadedExecutable, executable)
DEFINE_DESTROY(PJRT_ExecuteContext, context)

}  // namespace jaxbind::runtime
