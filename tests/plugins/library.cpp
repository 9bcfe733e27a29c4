// One plugin of each interface, the older ones written as for version 7. They compute on the host; built by nvcc, they
// copy to and from the GPU. Each notes the calls that it gets.
#include <NvInferPlugin.h>

#include <cstring>
#include <string>
#include <vector>

using namespace nvinfer1;

namespace {

std::string calls;
int alive = 0;

void note(const std::string& call) { calls += call + '\n'; }

std::string spell(const Dims& dims) {
  std::string text = " ";
  for (int i = 0; i < dims.nbDims; ++i) text += (i > 0 ? "x" : "") + std::to_string(dims.d[i]);
  return text;
}

size_t volume(const Dims& dims) {
  size_t count = 1;
  for (int i = 0; i < dims.nbDims; ++i) count *= dims.d[i];
  return count;
}

void copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
#ifdef __NVCC__
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  cudaStreamSynchronize(stream);
#else
  static_cast<void>(stream);
  if (bytes > 0) std::memcpy(to, from, bytes);
#endif
}

std::vector<float> fetch(const void* memory, size_t count, cudaStream_t stream) {
  std::vector<float> values(count);
  copy(values.data(), memory, 4 * count, stream);
  return values;
}

struct Counted {
  Counted() { ++alive; }
  Counted(const Counted&) { ++alive; }
  ~Counted() { --alive; }
};

struct State {
  float factor = 1;
  int elements = 0, channels = 0;  // Of a member of the batch, once it is configured
};

// Multiplies by its factor, by way of its workspace.
template <class Self, class Base>
class Scale : public Base, Counted {
 public:
  const char* getPluginType() const override { return Self::name(); }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char* text) override { name_space_ = text; }
  const char* getPluginNamespace() const override { return name_space_; }
  int getNbOutputs() const override { return 1; }
  int initialize() override { return note("initialize"), state.factor == 13 ? 13 : 0; }
  void terminate() override { note("terminate"); }
  size_t getSerializationSize() const override { return sizeof state; }
  void serialize(void* buffer) const override { note("serialize"), std::memcpy(buffer, &state, sizeof state); }
  Base* clone() const override { return note("clone"), new Self(static_cast<const Self&>(*this)); }
  void destroy() override { note("destroy"), delete this; }

  State state;

 protected:
  int scale(size_t count, const void* input, void* output, void* workspace, cudaStream_t stream) {
    std::vector<float> values = fetch(input, count, stream);
    for (float& value : values) value *= state.factor;
    copy(workspace, values.data(), 4 * count, stream);
    copy(output, workspace, 4 * count, stream);
    return state.factor == 7 ? 7 : 0;
  }

 private:
  const char* name_space_ = nullptr;
};

template <class Self, class Base>
struct FixedScale : Scale<Self, Base> {
  Dims getOutputDimensions(int, const Dims* inputs, int) override { return inputs[0]; }
  size_t getWorkspaceSize(int maxBatchSize) const override { return 4 * this->state.elements * maxBatchSize; }
  int enqueue(int batchSize, const void* const* inputs, void** outputs, void* workspace, cudaStream_t stream) override {
    note("enqueue " + std::to_string(batchSize));
    return this->scale(batchSize * this->state.elements, inputs[0], outputs[0], workspace, stream);
  }
  void configure(const Dims& dims) { note("configure" + spell(dims)), this->state.elements = int(volume(dims)); }
};

struct Plain : FixedScale<Plain, IPluginV2> {
  static const char* name() { return "Plain"; }
  bool supportsFormat(DataType type, PluginFormat format) const override {
    return type == DataType::kFLOAT && format == PluginFormat::kNCHW;
  }
  void configureWithFormat(const Dims* in, int, const Dims*, int, DataType, PluginFormat, int) override {
    configure(in[0]);
  }
};

// Sums each channel. Like a detector's decoder, it gives three dimensions however many it is given.
struct Sums : FixedScale<Sums, IPluginV2> {
  static const char* name() { return "Sums"; }
  Dims getOutputDimensions(int, const Dims* inputs, int) override { return Dims3(inputs[0].d[0], 1, 1); }
  bool supportsFormat(DataType type, PluginFormat) const override { return type == DataType::kFLOAT; }
  void configureWithFormat(const Dims* in, int, const Dims*, int, DataType, PluginFormat, int) override {
    configure(in[0]), state.channels = int(in[0].d[0]);
  }
  int enqueue(int batchSize, const void* const* inputs, void** outputs, void*, cudaStream_t stream) override {
    const std::vector<float> values = fetch(inputs[0], batchSize * state.elements, stream);
    std::vector<float> sums(batchSize * state.channels);
    for (size_t i = 0; i < values.size(); ++i) sums[i * state.channels / state.elements] += values[i];
    return copy(outputs[0], sums.data(), 4 * sums.size(), stream), 0;
  }
};

struct Extended : FixedScale<Extended, IPluginV2Ext> {
  static const char* name() { return "Extended"; }
  DataType getOutputDataType(int, const DataType* types, int) const override { return types[0]; }
  bool isOutputBroadcastAcrossBatch(int, const bool*, int) const override { return false; }
  bool canBroadcastInputAcrossBatch(int) const override { return false; }
  bool supportsFormat(DataType type, PluginFormat) const override { return type == DataType::kFLOAT; }
  void configurePlugin(const Dims* in, int, const Dims*, int, const DataType*, const DataType*, const bool*,
                       const bool*, PluginFormat, int) override {
    configure(in[0]);
  }
};

// It overrides the newer enqueue.
struct WithFormats : Scale<WithFormats, IPluginV2IOExt> {
  static const char* name() { return "WithFormats"; }
  DataType getOutputDataType(int, const DataType* types, int) const noexcept override { return types[0]; }
  Dims getOutputDimensions(int, const Dims* inputs, int) noexcept override { return inputs[0]; }
  size_t getWorkspaceSize(int maxBatchSize) const noexcept override { return 4 * state.elements * maxBatchSize; }
  bool supportsFormatCombination(int pos, const PluginTensorDesc* inOut, int, int) const noexcept override {
    return inOut[pos].type == DataType::kFLOAT && inOut[pos].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const PluginTensorDesc* in, int, const PluginTensorDesc*, int) noexcept override {
    note("configure" + spell(in[0].dims)), state.elements = int(volume(in[0].dims));
  }
  int enqueue(int batchSize, const void* const* inputs, void* const* outputs, void* workspace,
              cudaStream_t stream) noexcept override {
    note("enqueue " + std::to_string(batchSize));
    return scale(batchSize * state.elements, inputs[0], outputs[0], workspace, stream);
  }
};

struct Dynamic : Scale<Dynamic, IPluginV2DynamicExt> {
  static const char* name() { return "Dynamic"; }
  DataType getOutputDataType(int, const DataType* types, int) const override { return types[0]; }
  DimsExprs getOutputDimensions(int, const DimsExprs* inputs, int, IExprBuilder&) override { return inputs[0]; }
  bool supportsFormatCombination(int pos, const PluginTensorDesc* inOut, int, int) override {
    return inOut[pos].type == DataType::kFLOAT && inOut[pos].format == TensorFormat::kLINEAR;
  }
  void configurePlugin(const DynamicPluginTensorDesc* in, int, const DynamicPluginTensorDesc*, int) override {
    note("configure" + spell(in[0].desc.dims) + spell(in[0].min) + spell(in[0].opt) + spell(in[0].max));
  }
  size_t getWorkspaceSize(const PluginTensorDesc* in, int, const PluginTensorDesc*, int) const override {
    return 4 * volume(in[0].dims);
  }
  void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator* allocator) override {
    void* const memory = allocator->allocate(100, 1024, 0);
    const bool is_aligned = memory != nullptr && reinterpret_cast<uintptr_t>(memory) % 1024 == 0;
    note(is_aligned && allocator->deallocate(memory) ? "attach" : "the allocator failed");
  }
  void detachFromContext() override { note("detach"); }
  int enqueue(const PluginTensorDesc* in, const PluginTensorDesc*, const void* const* inputs, void* const* outputs,
              void* workspace, cudaStream_t stream) override {
    note("enqueue" + spell(in[0].dims));
    return scale(volume(in[0].dims), inputs[0], outputs[0], workspace, stream);
  }

 protected:
  using IPluginV2DynamicExt::canBroadcastInputAcrossBatch;
  using IPluginV2DynamicExt::configurePlugin;
  using IPluginV2DynamicExt::enqueue;
  using IPluginV2DynamicExt::getOutputDimensions;
  using IPluginV2DynamicExt::getWorkspaceSize;
  using IPluginV2DynamicExt::supportsFormat;
};

const PluginField kFactor("factor", nullptr, PluginFieldType::kFLOAT32, 1);
const PluginFieldCollection kFields{1, &kFactor};

float factor_in(const PluginFieldCollection* fields) {
  return fields->nbFields > 0 ? *static_cast<const float*>(fields->fields[0].data) : 1;
}

template <class Plugin>
struct Creator : IPluginCreator {
  const char* getPluginName() const override { return Plugin::name(); }
  const char* getPluginVersion() const override { return "1"; }
  void setPluginNamespace(const char*) override {}
  const char* getPluginNamespace() const override { return "listed"; }
  const PluginFieldCollection* getFieldNames() override { return &kFields; }
  IPluginV2* createPlugin(const char*, const PluginFieldCollection* fields) override {
    if (factor_in(fields) == 0) return nullptr;
    auto* plugin = new Plugin;
    plugin->state.factor = factor_in(fields);
    return plugin;
  }
  IPluginV2* deserializePlugin(const char*, const void* data, size_t length) override {
    auto* plugin = new Plugin;
    note("deserialize"), std::memcpy(&plugin->state, data, length);
    return plugin;
  }
};

// The elements that are above its factor, and how many they are.
struct Above : IPluginV3, IPluginV3OneCore, IPluginV3OneBuild, IPluginV3OneRuntime, Counted {
  explicit Above(float given) : least(given) {}
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new Above(least); }
  const char* getPluginName() const noexcept override { return "Above"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }

  int32_t getNbOutputs() const noexcept override { return 2; }
  int32_t getOutputDataTypes(DataType* types, int32_t, const DataType*, int32_t) const noexcept override {
    return types[0] = DataType::kFLOAT, types[1] = DataType::kINT32, 0;
  }
  int32_t getOutputShapes(const DimsExprs* in, int32_t, const DimsExprs*, int32_t, DimsExprs* out, int32_t,
                          IExprBuilder& builder) noexcept override {
    const IDimensionExpr& all = *builder.operation(DimensionOperation::kPROD, *in[0].d[0], *in[0].d[1]);
    out[0] = {1, {builder.declareSizeTensor(1, *in[0].d[0], all)}};
    return out[1].nbDims = 0;
  }
  bool supportsFormatCombination(int32_t pos, const DynamicPluginTensorDesc* inOut, int32_t,
                                 int32_t) noexcept override {
    return inOut[pos].desc.type == (pos == 2 ? DataType::kINT32 : DataType::kFLOAT);
  }
  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    return 0;
  }
  int32_t getNbTactics() noexcept override { return 2; }
  int32_t getValidTactics(int32_t* tactics, int32_t) noexcept override { return tactics[0] = 5, tactics[1] = 6, 0; }

  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &saved; }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return note("attach"), clone(); }
  int32_t setTactic(int32_t tactic) noexcept override { return note("tactic " + std::to_string(tactic)), 0; }
  int32_t onShapeChange(const PluginTensorDesc* in, int32_t, const PluginTensorDesc*, int32_t) noexcept override {
    return note("shapes" + spell(in[0].dims)), 0;
  }
  int32_t enqueue(const PluginTensorDesc* in, const PluginTensorDesc*, const void* const* inputs, void* const* outputs,
                  void*, cudaStream_t stream) noexcept override {
    std::vector<float> values = fetch(inputs[0], volume(in[0].dims), stream);
    int32_t count = 0;
    for (const float value : values) {
      if (value > least) values[count++] = value;
    }
    copy(outputs[0], values.data(), 4 * count, stream);
    copy(outputs[1], &count, 4, stream);
    return 0;
  }

  float least;
  PluginField field{"factor", &least, PluginFieldType::kFLOAT32, 1};
  PluginFieldCollection saved{1, &field};
};

struct AboveCreator : IPluginCreatorV3One {
  const char* getPluginName() const noexcept override { return "Above"; }
  const char* getPluginVersion() const noexcept override { return "1"; }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &kFields; }
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* fields, TensorRTPhase phase) noexcept override {
    return note(phase == TensorRTPhase::kBUILD ? "create" : "create to run"), new Above(factor_in(fields));
  }
};

using PlainCreator = Creator<Plain>;
using SumsCreator = Creator<Sums>;
using ExtendedCreator = Creator<Extended>;
using WithFormatsCreator = Creator<WithFormats>;
using DynamicCreator = Creator<Dynamic>;
REGISTER_TENSORRT_PLUGIN(PlainCreator);
REGISTER_TENSORRT_PLUGIN(SumsCreator);
REGISTER_TENSORRT_PLUGIN(ExtendedCreator);
REGISTER_TENSORRT_PLUGIN(WithFormatsCreator);
REGISTER_TENSORRT_PLUGIN(DynamicCreator);

}  // namespace

extern "C" {

void setLoggerFinder(ILoggerFinder* finder) { finder->findLogger()->log(ILogger::Severity::kINFO, "found the logger"); }

IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static AboveCreator above;
  static DynamicCreator dynamic;
  static IPluginCreatorInterface* const all[] = {&above, &dynamic};
  return count = 2, all;
}

const char* take_calls() {
  static std::string taken;
  taken.swap(calls), calls.clear();
  return taken.c_str();
}

int count_alive() { return alive; }
}
