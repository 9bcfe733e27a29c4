// Plugins, and the registry through which parsers and engines find their creators.
#pragma once

#include "NvInferPluginV2.h"
#include "NvInferPluginV3.h"

namespace nvinfer1 {

// What several plugins share.
class IPluginResource : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const override { return {"IPluginResource", 1, 0}; }
  virtual int32_t release() = 0;
  virtual IPluginResource* clone() = 0;
};

// What a library's setLoggerFinder() is given.
class ILoggerFinder {
 public:
  virtual ILogger* findLogger() = 0;
  virtual ~ILoggerFinder() = default;
};

// A process has one, which any thread may use, even during static initialisation. It borrows its creators.
class IPluginRegistry : public INoCopy {
 public:
  using PluginLibraryHandle = void*;

  // False if one of that name, version and namespace is there already. It may take the place of a built-in one.
  virtual bool registerCreator(IPluginCreatorInterface& creator, AsciiChar const* pluginNamespace) noexcept = 0;
  virtual bool deregisterCreator(IPluginCreatorInterface const& creator) noexcept = 0;
  virtual IPluginCreatorInterface* getCreator(AsciiChar const* pluginName, AsciiChar const* pluginVersion,
                                              AsciiChar const* pluginNamespace = "") noexcept = 0;
  // A list lasts until the thread asks for another of its kind.
  virtual IPluginCreatorInterface* const* getAllCreators(int32_t* numCreators) const noexcept = 0;
  IPluginCreatorInterface* const* getAllCreatorsRecursive(int32_t* numCreators) const noexcept {
    return getAllCreators(numCreators);
  }
  // These two pass over each IPluginCreatorV3One.
  virtual IPluginCreator* getPluginCreator(AsciiChar const* pluginName, AsciiChar const* pluginVersion,
                                           AsciiChar const* pluginNamespace = "") noexcept = 0;
  virtual IPluginCreator* const* getPluginCreatorList(int32_t* numCreators) const noexcept = 0;

  // Registers what the library's getCreators() or getPluginCreators() lists, if it has either.
  virtual PluginLibraryHandle loadLibrary(AsciiChar const* pluginPath) noexcept = 0;
  // Its code stays loaded, as engines may still use it.
  virtual void deregisterLibrary(PluginLibraryHandle handle) noexcept = 0;

  // The clone that was made for the key's first caller. The last release deletes it.
  virtual IPluginResource* acquirePluginResource(AsciiChar const* key, IPluginResource* resource) noexcept = 0;
  virtual int32_t releasePluginResource(AsciiChar const* key) noexcept = 0;

  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  // A hint: there is no other registry.
  virtual void setParentSearchEnabled(bool enabled) noexcept = 0;
  virtual bool isParentSearchEnabled() const noexcept = 0;
};

}  // namespace nvinfer1

extern "C" {
nvinfer1::IPluginRegistry* getPluginRegistry() noexcept;
// The one that initLibNvInferPlugins() was last given, or else one that writes warnings and errors to stderr.
nvinfer1::ILogger* getLogger() noexcept;
}

namespace nvinfer1 {

template <class Capability>
IPluginRegistry* getBuilderPluginRegistry(Capability) noexcept {
  return ::getPluginRegistry();
}

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { ::getPluginRegistry()->registerCreator(instance, ""); }
  PluginRegistrar(PluginRegistrar const&) = delete;
  PluginRegistrar& operator=(PluginRegistrar const&) = delete;
  ~PluginRegistrar() { ::getPluginRegistry()->deregisterCreator(instance); }

 private:
  Creator instance{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(name) \
  static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}
