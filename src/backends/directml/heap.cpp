#include "backends/directml/heap.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "memory/suballocator.h"

namespace dmlx::directml {
namespace {

constexpr int64_t kPage = D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT;
constexpr int64_t kLargestSharedBlock = int64_t{32} << 20;

D3D12_HEAP_PROPERTIES heap_properties(D3D12_HEAP_TYPE type) {
  // A custom heap is what an upload heap is made of where memory is unified and cache-coherent.
  const bool custom = type == D3D12_HEAP_TYPE_CUSTOM;
  return {type, custom ? D3D12_CPU_PAGE_PROPERTY_WRITE_BACK : D3D12_CPU_PAGE_PROPERTY_UNKNOWN,
          custom ? D3D12_MEMORY_POOL_L0 : D3D12_MEMORY_POOL_UNKNOWN, 0, 0};
}

D3D12_RESOURCE_STATES initial_state(D3D12_HEAP_TYPE type) {
  if (type == D3D12_HEAP_TYPE_UPLOAD) return D3D12_RESOURCE_STATE_GENERIC_READ;
  if (type == D3D12_HEAP_TYPE_READBACK) return D3D12_RESOURCE_STATE_COPY_DEST;
  return D3D12_RESOURCE_STATE_COMMON;
}

D3D12_RESOURCE_DESC buffer_description(int64_t bytes, bool bindable) {
  return {
      .Dimension = D3D12_RESOURCE_DIMENSION_BUFFER,
      .Alignment = 0,
      .Width = static_cast<UINT64>(bytes),
      .Height = 1,
      .DepthOrArraySize = 1,
      .MipLevels = 1,
      .Format = DXGI_FORMAT_UNKNOWN,
      .SampleDesc = {1, 0},
      .Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
      .Flags = bindable ? D3D12_RESOURCE_FLAG_ALLOW_UNORDERED_ACCESS : D3D12_RESOURCE_FLAG_NONE};
}

}  // namespace

struct Allocation::Block {
  Block(Context& owner, D3D12_HEAP_TYPE heap, Ref<ID3D12Resource> buffer, int64_t bytes)
      : context(owner), type(heap), resource(std::move(buffer)), ranges(bytes, kAlignment) {}

  std::optional<int64_t> take(int64_t bytes) {
    const std::scoped_lock lock(mutex);
    return ranges.allocate(bytes);
  }

  Context& context;
  D3D12_HEAP_TYPE type;
  Ref<ID3D12Resource> resource;
  std::mutex mutex;  // its own, so that freeing never waits for the GPU
  Suballocator ranges;
};

struct Allocation::Lease {
  Lease(std::shared_ptr<Block> from, int64_t at) : block(std::move(from)), offset(at) {}
  ~Lease() {
    const std::scoped_lock lock(block->mutex);
    block->ranges.release(offset);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  std::shared_ptr<Block> block;
  int64_t offset;
};

ID3D12Resource* Allocation::resource() const { return lease_->block->resource.get(); }

D3D12_HEAP_TYPE Allocation::heap_type() const { return lease_->block->type; }

Allocation Allocation::part(int64_t offset, int64_t bytes) const {
  Allocation result = *this;
  result.offset_ += offset;
  result.bytes_ = bytes;
  return result;
}

D3D12_RANGE Allocation::range() const {
  return {static_cast<SIZE_T>(offset_), static_cast<SIZE_T>(offset_ + bytes_)};
}

// Mapped for each access, as that is when some processors' caches are flushed and invalidated.
std::byte* Allocation::map(const D3D12_RANGE& read) const {
  void* memory = nullptr;
  lease_->block->context.check(resource()->Map(0, &read, &memory), "ID3D12Resource::Map");
  return static_cast<std::byte*>(memory) + offset_;
}

void Allocation::write(const std::byte* source) const {
  const auto lock = lease_->block->context.lock();
  std::byte* memory = map({0, 0});
  if (source != nullptr) {
    std::memcpy(memory, source, bytes_);
  } else {
    std::memset(memory, 0, bytes_);
  }
  const D3D12_RANGE written = range();
  resource()->Unmap(0, &written);
}

void Allocation::read(std::byte* destination) const {
  const auto lock = lease_->block->context.lock();
  std::memcpy(destination, map(range()), bytes_);
  const D3D12_RANGE written = {0, 0};
  resource()->Unmap(0, &written);
}

Allocation Heap::allocate(int64_t bytes) {
  const auto lock = context_.lock();
  const int64_t limit = context_.capabilities().max_buffer_bytes;
  require(bytes <= limit, ErrorKind::OutOfMemory,
          "directml: cannot allocate {} bytes: one buffer holds at most {}", bytes, limit);
  Allocation result;
  if (bytes == 0) return result;

  std::erase_if(blocks_, [](const auto& block) { return block.expired(); });
  std::shared_ptr<Allocation::Block> block;
  std::optional<int64_t> offset;
  int64_t capacity = 0;
  for (size_t i = 0; i < blocks_.size() && !offset; ++i) {
    block = blocks_[i].lock();
    if (!block) continue;
    offset = block->take(bytes);
    capacity += block->ranges.capacity();
  }
  if (!offset) {
    // The heap doubles while it is small. A large request gets a buffer of just its size.
    const int64_t growth = std::min({capacity, kLargestSharedBlock, limit});
    block = create_block(round_up(std::max(bytes, growth), kPage));
    offset = block->take(bytes);
  }
  result.offset_ = offset.value_or(0);
  result.bytes_ = bytes;
  result.lease_ = std::make_shared<Allocation::Lease>(std::move(block), result.offset_);
  return result;
}

std::shared_ptr<Allocation::Block> Heap::create_block(int64_t bytes) {
  const D3D12_HEAP_PROPERTIES properties = heap_properties(type_);
  const D3D12_RESOURCE_STATES state = initial_state(type_);
  const D3D12_RESOURCE_DESC buffer =
      buffer_description(bytes, state == D3D12_RESOURCE_STATE_COMMON);
  auto resource = context_.create<ID3D12Resource>(
      text("ID3D12Device::CreateCommittedResource of {} bytes", bytes), [&](REFIID id, void** out) {
        return context_.d3d12()->CreateCommittedResource(&properties, D3D12_HEAP_FLAG_NONE, &buffer,
                                                         state, nullptr, id, out);
      });
  auto block = std::make_shared<Allocation::Block>(context_, type_, std::move(resource), bytes);
  blocks_.push_back(block);
  return block;
}

}  // namespace dmlx::directml
