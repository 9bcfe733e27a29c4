#include "tensorrt/plugins/registry.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <tuple>

#include "api/runtime/internals.h"
#include "tensorrt/conversions.h"
#include "tensorrt/plugins/adapters.h"
#include "tensorrt/plugins/built_in_creators.h"
#include "trivet/plugins.h"
#include "trivet/tensorrt/NvInferPlugin.h"

namespace trivet::tensorrt {
namespace {

using Creator = nvinfer1::IPluginCreatorInterface;
using nvinfer1::IPluginCreator;
using Key = std::tuple<std::string, std::string, std::string>;  // Name, version and namespace

template <class Work>
auto as_its_kind(Creator& creator, Work work) {
  if (auto* older = dynamic_cast<IPluginCreator*>(&creator)) return work(*older);
  auto* newer = dynamic_cast<nvinfer1::IPluginCreatorV3One*>(&creator);
  if (newer == nullptr) fail("the creator is neither an IPluginCreator nor an IPluginCreatorV3One");
  return work(*newer);
}

// With no namespace, the creator's own.
Key key_of(Creator& creator, const char* name_space) {
  return as_its_kind(creator, [&](const auto& own) {
    return Key(text_of(own.getPluginName(), "its name"), text_of(own.getPluginVersion(), "its version"),
               text_or_empty(name_space != nullptr ? name_space : own.getPluginNamespace()));
  });
}

class StandardError final : public nvinfer1::ILogger {
  void log(Severity severity, const char* message) override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

// A creator may be written in Python, and wait for a thread that is in here. So none is called under the lock.
class Registry final : public nvinfer1::IPluginRegistry, public nvinfer1::ILoggerFinder {
 public:
  // Never destroyed: creators come and go with their libraries' static objects.
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  nvinfer1::ILogger* findLogger() override { return logger_; }
  void set_logger(nvinfer1::ILogger* logger) { logger_ = logger != nullptr ? logger : &standard_error_; }

  Reporter reporter() const {
    Reporter reporter(*logger_);
    reporter.set_recorder(recorder_);
    return reporter;
  }

  void add_built_ins(const std::string& name_space) {
    for (const plugins::BuiltIn& plugin : plugins::built_ins()) {
      for (int version = 1; version <= plugin.newest_version; ++version) {
        std::unique_ptr<IPluginCreator> creator = make_creator(plugin, version, name_space);
        const std::lock_guard turn(mutex_);
        built_in_.try_emplace(key_of(*creator, nullptr), std::move(creator));
      }
    }
  }

  bool registerCreator(Creator& creator, const char* name_space) noexcept override {
    return reporter().attempt("IPluginRegistry::registerCreator", false,
                              [&] { return add(creator, name_space != nullptr ? name_space : ""); });
  }

  bool deregisterCreator(const Creator& creator) noexcept override {
    const std::lock_guard turn(mutex_);
    return std::erase_if(entries_, [&](const Entry& entry) { return entry.creator == &creator; }) > 0;
  }

  Creator* getCreator(const char* name, const char* version, const char* name_space) noexcept override {
    const Key key(text_or_empty(name), text_or_empty(version), text_or_empty(name_space));
    const std::lock_guard turn(mutex_);
    if (const auto found = std::ranges::find(entries_, key, &Entry::key); found != entries_.end())
      return found->creator;
    const auto found = built_in_.find(key);
    return found != built_in_.end() ? found->second.get() : nullptr;
  }

  IPluginCreator* getPluginCreator(const char* name, const char* version, const char* name_space) noexcept override {
    return dynamic_cast<IPluginCreator*>(getCreator(name, version, name_space));
  }

  Creator* const* getAllCreators(int32_t* count) const noexcept override { return listed<Creator>(count); }
  IPluginCreator* const* getPluginCreatorList(int32_t* count) const noexcept override {
    return listed<IPluginCreator>(count);
  }

  // A name with no folder is one in the working folder, if that has it.
  void* load(const std::filesystem::path& file) {
    std::error_code ignored;
    const std::filesystem::path path = exists(file, ignored) ? absolute(file) : file;
    if (file.empty()) fail("the plugin library's name is empty");
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr && exists(path, ignored)) {
      // One that is not linked to Trivet finds getPluginRegistry only among the global symbols.
      Dl_info own{};
      dladdr(reinterpret_cast<void*>(&::getPluginRegistry), &own);
      dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
      library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (library == nullptr) fail("{}: cannot load the plugin library: {}", file.native(), dlerror());
    if (void* const entry = dlsym(library, "setLoggerFinder")) reinterpret_cast<void (*)(ILoggerFinder*)>(entry)(this);
    within(file.native(), [&] {
      if (!add_listed<Creator>(library, "getCreators")) add_listed<IPluginCreator>(library, "getPluginCreators");
    });
    return library;
  }

  void* loadLibrary(const char* path) noexcept override {
    return reporter().attempt("IPluginRegistry::loadLibrary", nullptr, [&] { return load(text_of(path, "the path")); });
  }

  void deregisterLibrary(void* library) noexcept override {
    const std::lock_guard turn(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return library != nullptr && entry.library == library; });
  }

  nvinfer1::IPluginResource* acquirePluginResource(const char* key,
                                                   nvinfer1::IPluginResource* resource) noexcept override {
    return reporter().attempt("IPluginRegistry::acquirePluginResource", nullptr, [&] {
      const std::lock_guard turn(resources_mutex_);
      Shared& shared = resources_[std::string(text_of(key, "the key"))];
      if (!shared.resource && resource != nullptr) shared.resource.reset(resource->clone());
      if (!shared.resource) fail(R"(there is no resource "{}", and none could be cloned)", key);
      ++shared.users;
      return shared.resource.get();
    });
  }

  int32_t releasePluginResource(const char* key) noexcept override {
    return reporter().attempt("IPluginRegistry::releasePluginResource", -1, [&] {
      const std::lock_guard turn(resources_mutex_);
      Shared& shared = resources_[std::string(text_of(key, "the key"))];
      if (!shared.resource) fail(R"(there is no resource "{}")", key);
      return --shared.users > 0 ? 0 : std::exchange(shared.resource, nullptr)->release();
    });
  }

  void setErrorRecorder(nvinfer1::IErrorRecorder* recorder) noexcept override {
    if (recorder != nullptr) recorder->incRefCount();
    if (nvinfer1::IErrorRecorder* const earlier = recorder_.exchange(recorder)) earlier->decRefCount();
  }
  nvinfer1::IErrorRecorder* getErrorRecorder() const noexcept override { return recorder_; }
  void setParentSearchEnabled(bool enabled) noexcept override { searches_parent_ = enabled; }
  bool isParentSearchEnabled() const noexcept override { return searches_parent_; }

 private:
  struct Entry {
    Key key;
    Creator* creator;
    void* library;  // If that listed it
  };
  struct Shared {
    std::unique_ptr<nvinfer1::IPluginResource> resource;
    int users = 0;
  };

  Registry() { add_built_ins(""); }

  bool add(Creator& creator, const char* name_space, void* library = nullptr) {
    Key key = key_of(creator, name_space);
    const std::lock_guard turn(mutex_);
    if (std::ranges::count(entries_, key, &Entry::key) > 0) return false;
    entries_.push_back({std::move(key), &creator, library});
    return true;
  }

  template <class Kind>
  bool add_listed(void* library, const char* function) {
    void* const entry = dlsym(library, function);
    if (entry == nullptr) return false;
    int32_t count = 0;
    Kind* const* const creators = reinterpret_cast<Kind* const* (*)(int32_t&)>(entry)(count);
    for (int32_t i = 0; i < count; ++i) {
      if (creators == nullptr || creators[i] == nullptr) fail("its {} lists a null creator", function);
      add(*creators[i], nullptr, library);
    }
    return true;
  }

  template <class Kind>
  Kind* const* listed(int32_t* count) const {
    thread_local std::vector<Kind*> list;
    list.clear();
    const std::lock_guard turn(mutex_);
    for (const Entry& entry : entries_) {
      if (auto* creator = dynamic_cast<Kind*>(entry.creator)) list.push_back(creator);
    }
    for (const auto& [key, creator] : built_in_) {
      if (std::ranges::count(entries_, key, &Entry::key) == 0) list.push_back(creator.get());
    }
    if (count != nullptr) *count = static_cast<int32_t>(list.size());
    return list.data();
  }

  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
  std::map<Key, std::unique_ptr<IPluginCreator>> built_in_;
  std::recursive_mutex resources_mutex_;
  std::map<std::string, Shared> resources_;
  StandardError standard_error_;
  std::atomic<nvinfer1::ILogger*> logger_ = &standard_error_;
  std::atomic<nvinfer1::IErrorRecorder*> recorder_ = nullptr;
  std::atomic<bool> searches_parent_ = true;
};

}  // namespace

Reporter registry_reporter() { return Registry::get().reporter(); }

}  // namespace trivet::tensorrt

using trivet::tensorrt::Registry;

trivet::Status trivet::load_plugin_library(const std::filesystem::path& file) {
  return api::guarded([&] { Registry::get().load(file); });
}

nvinfer1::IPluginRegistry& nvinfer1::IBuilder::getPluginRegistry() noexcept { return Registry::get(); }
nvinfer1::IPluginRegistry& nvinfer1::IRuntime::getPluginRegistry() noexcept { return Registry::get(); }
nvinfer1::IPluginRegistry* getPluginRegistry() noexcept { return &Registry::get(); }
nvinfer1::ILogger* getLogger() noexcept { return Registry::get().findLogger(); }

bool initLibNvInferPlugins(void* logger, const char* libNamespace) {
  Registry& registry = Registry::get();
  registry.set_logger(static_cast<nvinfer1::ILogger*>(logger));
  return registry.reporter().attempt("initLibNvInferPlugins",
                                     [&] { registry.add_built_ins(trivet::tensorrt::text_or_empty(libNamespace)); });
}
