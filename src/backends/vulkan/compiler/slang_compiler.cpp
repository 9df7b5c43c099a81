#include "backends/vulkan/compiler/slang_compiler.h"

#include <slang.h>

#include <array>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>

#include "backends/backend.h"
#include "base/shared_library.h"

namespace dmlx::vulkan {
namespace {

// A session never lets go of a module, so it is replaced now and then.
constexpr int kShadersPerSession = 100;

struct Releaser {
  void operator()(ISlangUnknown* object) const { object->release(); }
};

template <class Interface>
using Reference = std::unique_ptr<Interface, Releaser>;

std::string take_text(slang::IBlob* blob) {
  if (!blob) return {};
  const Reference<slang::IBlob> owner(blob);
  return {static_cast<const char*>(blob->getBufferPointer()), blob->getBufferSize()};
}

// Runs a Slang call that gives an object and diagnostics.
template <class Interface, class Call>
Reference<Interface> obtain(Call call) {
  Interface* object = nullptr;
  slang::IBlob* diagnostics = nullptr;
  const SlangResult result = call(&object, &diagnostics);
  Reference<Interface> owner(object);
  const std::string report = take_text(diagnostics);
  require(SLANG_SUCCEEDED(result) && object, ErrorKind::Device,
          "the Slang shader compiler failed: {}", report);
  return owner;
}

Reference<slang::IGlobalSession> start_slang() {
  const std::string& path = install_paths().slang_library;
  require(!path.empty(), ErrorKind::Device,
          "the Vulkan backend needs the Slang shader compiler, which this build of dmlx lacks: "
          "install slangpy, or set DMLX_SLANG_LIBRARY to the compiler's library");
  const auto create = SharedLibrary(path).function<decltype(&slang_createGlobalSession)>(
      "slang_createGlobalSession");
  return obtain<slang::IGlobalSession>(
      [&](auto** session, auto**) { return create(SLANG_API_VERSION, session); });
}

class Compiler {
 public:
  std::string compile(const Shader& shader) {
    if (shader_count_++ % kShadersPerSession == 0 || !session_) start_session();
    // Modules are checked once a session. The others import "elements".
    import("elements");
    for (const std::string& name : shader.modules()) import(name);
    slang::IModule* module = load(text("kernel{}", shader_count_), shader.source());
    const auto entry = obtain<slang::IEntryPoint>(
        [&](auto** found, auto**) { return module->findEntryPointByName("main", found); });
    const auto linked = obtain<slang::IComponentType>(
        [&](auto** program, auto** report) { return entry->link(program, report); });
    auto code = obtain<slang::IBlob>([&](auto** spirv, auto** report) {
      return linked->getEntryPointCode(0, 0, spirv, report);
    });
    return take_text(code.release());
  }

 private:
  void start_session() {
    using Name = slang::CompilerOptionName;
    const auto number = [](int value) { return slang::CompilerOptionValue{.intValue0 = value}; };
    // Drivers optimise anyway, and Slang's own optimiser is a second library.
    std::array<slang::CompilerOptionEntry, 2> options{{
        {Name::Optimization, number(SLANG_OPTIMIZATION_LEVEL_NONE)},
        {Name::DisableNonEssentialValidations, number(1)},
    }};
    const slang::TargetDesc target{.format = SLANG_SPIRV,
                                   .profile = slang_->findProfile("spirv_1_6")};
    const slang::SessionDesc description{
        .targets = &target,
        .targetCount = 1,
        .compilerOptionEntries = options.data(),
        .compilerOptionEntryCount = static_cast<uint32_t>(options.size())};
    imported_.clear();
    session_.reset();
    session_ = obtain<slang::ISession>(
        [&](auto** session, auto**) { return slang_->createSession(description, session); });
  }

  void import(const std::string& name) {
    if (imported_.contains(name)) return;
    load(name, module_source(name));
    imported_.insert(name);
  }

  // The session owns the module.
  slang::IModule* load(const std::string& name, const std::string& source) {
    slang::IBlob* diagnostics = nullptr;
    slang::IModule* module = session_->loadModuleFromSourceString(
        name.c_str(), (name + ".slang").c_str(), source.c_str(), &diagnostics);
    const std::string report = take_text(diagnostics);
    require(module != nullptr, ErrorKind::Device, "the Slang shader compiler failed: {}", report);
    return module;
  }

  Reference<slang::IGlobalSession> slang_ = start_slang();
  Reference<slang::ISession> session_;
  std::set<std::string> imported_;
  int64_t shader_count_ = 0;
};

class Pool {
 public:
  std::string compile(const Shader& shader, size_t most) {
    std::unique_lock lock(mutex_);
    // Slang starts one compiler at a time, and a busy one is often free again sooner.
    changed_.wait(lock, [&, turn = arrived_++] {
      return turn == served_ && (!idle_.empty() || (busy_ < most && !is_starting_));
    });
    ++served_;
    changed_.notify_all();
    ++busy_;
    std::unique_ptr<Compiler> compiler;
    if (idle_.empty()) {
      is_starting_ = true;
    } else {
      compiler = std::move(idle_.back());
      idle_.pop_back();
    }
    lock.unlock();
    try {
      if (!compiler) {
        compiler = std::make_unique<Compiler>();
        change([&] { is_starting_ = false; });
      }
      std::string spirv = compiler->compile(shader);
      change([&] {
        idle_.push_back(std::move(compiler));
        --busy_;
      });
      return spirv;
    } catch (...) {
      change([&] {
        if (!compiler) is_starting_ = false;
        --busy_;
      });
      throw;
    }
  }

  void keep_one() {
    std::vector<std::unique_ptr<Compiler>> spare;  // slow to free, so not under the lock
    change([&] {
      for (; idle_.size() > 1; idle_.pop_back()) spare.push_back(std::move(idle_.back()));
    });
  }

 private:
  void change(const std::function<void()>& action) {
    const std::scoped_lock lock(mutex_);
    action();
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Compiler>> idle_;
  size_t arrived_ = 0;
  size_t served_ = 0;
  size_t busy_ = 0;
  bool is_starting_ = false;
};

// Never destroyed: Slang's own statics may be gone by then.
Pool& pool() {
  static Pool& instance = *new Pool;
  return instance;
}

}  // namespace

std::string compile_to_spirv(const Shader& shader, size_t most_compilers) {
  return pool().compile(shader, most_compilers);
}

void release_spare_compilers() { pool().keep_one(); }

}  // namespace dmlx::vulkan
