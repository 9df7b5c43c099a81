#include "api/state.h"

#include "api/object.h"
#include "entry/entry.h"

namespace standin {

State& state() {
  // Never destroyed, since objects may be released while the process exits.
  static auto* const instance = new State;
  return *instance;
}

void report(const std::string& call, const Breach& breach) {
  const Lock lock(state().mutex);
  const std::string rule = breach.rule == kReference ? "reference" : "rule " + to_text(breach.rule);
  state().breaches.push_back(rule + ": " + call + ": " + breach.what());
}

HRESULT planned_result(const std::string& call) {
  PlannedFailure& failure = state().failure;
  if (failure.calls_left < 0 || call.find(failure.among) == std::string::npos) return S_OK;
  if (failure.calls_left-- > 0) return S_OK;
  failure.failed_call = call;
  return failure.code;
}

namespace {

// Valid until the thread's next call.
const char* as_lines(const std::vector<std::string>& lines) {
  thread_local std::string text;
  text.clear();
  for (const std::string& line : lines) text += line + "\n";
  return text.c_str();
}

}  // namespace

// The controls, which __init__.py documents.
extern "C" {

STANDIN_EXPORT const char* standin_take_breaches() {
  const Lock lock(state().mutex);
  return as_lines(std::exchange(state().breaches, {}));
}

STANDIN_EXPORT const char* standin_live_objects() {
  const Lock lock(state().mutex);
  std::vector<std::string> names;
  for (const auto& [pointer, object] : state().objects) names.emplace_back(object->interface_name);
  return as_lines(names);
}

STANDIN_EXPORT void standin_read_counters(Counters* counters) {
  const Lock lock(state().mutex);
  *counters = state().counters;
}

STANDIN_EXPORT void standin_plan_failure(int64_t skip, HRESULT code, const char* among) {
  const Lock lock(state().mutex);
  state().failure = {skip, code, among, ""};
}

STANDIN_EXPORT const char* standin_end_failure() {
  const Lock lock(state().mutex);
  return as_lines({std::exchange(state().failure, {}).failed_call});
}

STANDIN_EXPORT void standin_hang_next_submission() {
  const Lock lock(state().mutex);
  state().hang_next_submission = true;
}

STANDIN_EXPORT void standin_time_out_waits(int count) {
  const Lock lock(state().mutex);
  state().waits_to_time_out = count;
}

STANDIN_EXPORT void standin_remove_devices() {
  const Lock lock(state().mutex);
  for (const auto& [pointer, object] : state().objects) {
    if (object->parent) object->remove_device(DXGI_ERROR_DEVICE_RESET);
  }
}

STANDIN_EXPORT void standin_set_wrong_products(int when) {
  const Lock lock(state().mutex);
  state().wrong_products = static_cast<WrongProducts>(when);
}

STANDIN_EXPORT void standin_set_debug_layers(bool installed) {
  const Lock lock(state().mutex);
  state().has_debug_layers = installed;
}

STANDIN_EXPORT void standin_set_memory_limit(int64_t bytes) {
  const Lock lock(state().mutex);
  state().memory_limit = bytes;
}

}  // extern "C"

}  // namespace standin
