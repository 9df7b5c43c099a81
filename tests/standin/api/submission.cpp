#include "api/submission.h"

#include <string_view>

namespace standin {
namespace {

size_t hash_of(const Range& range) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(range.data()), range.bytes});
}

const char* state_name(D3D12_RESOURCE_STATES state) {
  switch (state) {
    case D3D12_RESOURCE_STATE_COMMON:
      return "COMMON";
    case D3D12_RESOURCE_STATE_UNORDERED_ACCESS:
      return "UNORDERED_ACCESS";
    case D3D12_RESOURCE_STATE_COPY_DEST:
      return "COPY_DEST";
    case D3D12_RESOURCE_STATE_COPY_SOURCE:
      return "COPY_SOURCE";
    default:
      return "GENERIC_READ";
  }
}

}  // namespace

Submission::~Submission() {
  for (const auto& object : held_) --object->pending_uses;
  for (const auto& recording : recordings_) recording->running = false;
}

void Submission::hold(const std::shared_ptr<Tracked>& object) {
  require(!object->released(), 60, "a recorded ", object->interface_name, " has been released");
  ++held_.emplace_back(object)->pending_uses;
}

void Submission::add(const std::shared_ptr<CommandList::Recording>& recording) {
  recordings_.emplace_back(recording)->running = true;
  hold(recording->allocator);
  for (const Command& command : recording->commands) {
    if (const auto* barrier = std::get_if<Barrier>(&command)) {
      apply(*barrier);
    } else {
      apply(std::get<WorkSource>(command)());
    }
  }
}

void Submission::apply(const Barrier& barrier) {
  if (!barrier.resource) {
    for (auto& [resource, use] : buffers_) use.unordered.clear();
    return;
  }
  hold(barrier.resource);
  BufferUse& use = buffers_[barrier.resource.get()];
  use.unordered.clear();
  if (!barrier.transition) return;
  const D3D12_RESOURCE_STATES before = barrier.transition->StateBefore;
  require(use.state == D3D12_RESOURCE_STATE_COMMON || use.state == before, 57, "a transition from ",
          state_name(before), " meets a buffer in ", state_name(use.state));
  use.state = barrier.transition->StateAfter;
}

void Submission::check_state(const Access& access, const std::string& name) {
  const Resource& resource = *access.range.resource;
  D3D12_RESOURCE_STATES& current = buffers_[&resource].state;
  if (current == D3D12_RESOURCE_STATE_COMMON)
    current = resource.fixed_state().value_or(access.state);
  const int rule = access.state == D3D12_RESOURCE_STATE_UNORDERED_ACCESS ? 55 : 56;
  require((current & access.state) != 0, resource.fixed_state() ? 53 : rule, name, " needs ",
          state_name(access.state), " and meets a buffer in ", state_name(current));
}

void Submission::watch_for_host_writes(const Range& range) {
  // Only an UPLOAD buffer is sure to be changed by nothing but the host.
  if (range.resource->heap.Type != D3D12_HEAP_TYPE_UPLOAD) return;
  host_data_.emplace_back(range, hash_of(range));
}

void Submission::apply(Work work) {
  for (const auto& object : work.needs) hold(object);
  for (const Access& access : work.accesses) {
    hold(access.range.resource);
    check_state(access, work.name);
    watch_for_host_writes(access.range);
    for (const Access& earlier : buffers_[access.range.resource.get()].unordered) {
      require(!access.range.overlaps(earlier.range) || !(access.writes || earlier.writes), 58,
              "no UAV barrier separates ", work.name, " from earlier work on the same bytes");
    }
  }
  for (const Access& access : work.accesses) {
    if (access.state == D3D12_RESOURCE_STATE_UNORDERED_ACCESS) {
      buffers_[access.range.resource.get()].unordered.push_back(access);
    }
  }
  steps_.push_back(std::move(work.run));
}

void Submission::run() {
  for (const auto& [range, hash] : host_data_) {
    require(hash_of(range) == hash, 61, "staging memory was reused before its copy had run");
  }
  for (const auto& step : steps_) step();
}

}  // namespace standin
