// The process-wide state: what happened so far, and the faults that a test has asked for.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "breach.h"
#include "directx.h"

namespace standin {

class Tracked;

// Mirrored in __init__.py.
struct Counters {
  int64_t live_bytes;
  int64_t created_objects;
  int64_t uploaded_bytes;
  int64_t initialized_bytes;
  int64_t submissions;
};

struct PlannedFailure {
  int64_t calls_left = -1;  // negative when there is none
  HRESULT code = S_OK;
  std::string among;  // only calls whose name holds this count
  std::string failed_call;
};

// Mirrored in __init__.py.
enum class WrongProducts : uint8_t { Never, WithMetacommands, Always };

struct State {
  std::recursive_mutex mutex;
  std::unordered_map<const IUnknown*, Tracked*> objects;  // those with a COM reference
  std::vector<std::string> breaches;
  Counters counters{};
  PlannedFailure failure;
  bool hang_next_submission = false;
  int64_t waits_to_time_out = 0;
  WrongProducts wrong_products = WrongProducts::Never;
  bool has_debug_layers = true;
  int64_t memory_limit = INT64_MAX;
};

State& state();
using Lock = std::lock_guard<std::recursive_mutex>;

void report(const std::string& call, const Breach& breach);

// The code that a fallible call must fail with, or S_OK.
HRESULT planned_result(const std::string& call);

}  // namespace standin
