// A plugin that turns a YOLO head's output into boxes and scores, as a shared library. nvcc builds it for the GPU, and
// g++ -x c++ for TRIVET_DEVICE=cpu.
//
//   input   [batch, anchors * (5 + classes), rows, columns]
//   boxes   [batch, anchors * rows * columns, 4]: the centre and the size, in pixels
//   scores  [batch, anchors * rows * columns, classes]
#include <NvInfer.h>

#include <cmath>
#include <cstring>
#include <string>

#ifdef __CUDACC__
#define ANYWHERE __host__ __device__
#else
#define ANYWHERE
#endif

using namespace nvinfer1;

namespace {

constexpr char const* kName = "BoxDecoder";
constexpr char const* kVersion = "1";
constexpr int kMostAnchors = 8;

struct Settings {
  int classes;
  int stride;  // Of the head's cells, in pixels
  int anchors;
  float anchor_sizes[2 * kMostAnchors];
};

struct Job {
  Settings settings;
  float const* head;
  float* boxes;
  float* scores;
  int rows, columns, count;
};

ANYWHERE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

ANYWHERE void decode(Job const& job, int box) {
  Settings const& settings = job.settings;
  int const cells = job.rows * job.columns;
  int const cell = box % cells;
  int const anchor = box / cells % settings.anchors;
  float const* channels = job.head + box / cells * (5 + settings.classes) * cells + cell;
  int const place[2] = {cell % job.columns, cell / job.columns};
  for (int axis = 0; axis < 2; ++axis) {
    job.boxes[4 * box + axis] = (place[axis] + sigmoid(channels[axis * cells])) * settings.stride;
    job.boxes[4 * box + 2 + axis] =
        2 * sigmoid(channels[(2 + axis) * cells]) * settings.anchor_sizes[2 * anchor + axis];
  }
  for (int i = 0; i < settings.classes; ++i) {
    job.scores[box * settings.classes + i] = sigmoid(channels[4 * cells]) * sigmoid(channels[(5 + i) * cells]);
  }
}

#ifdef __CUDACC__
__global__ void decode_all(Job job) {
  int const box = blockIdx.x * blockDim.x + threadIdx.x;
  if (box < job.count) decode(job, box);
}

bool launch(Job const& job, cudaStream_t stream) {
  decode_all<<<(job.count + 127) / 128, 128, 0, stream>>>(job);
  return cudaGetLastError() == cudaSuccess;
}
#else
bool launch(Job const& job, cudaStream_t) {
  for (int box = 0; box < job.count; ++box) decode(job, box);
  return true;
}
#endif

class BoxDecoder : public IPluginV2DynamicExt {
 public:
  explicit BoxDecoder(Settings const& settings) : settings_(settings) {}

  char const* getPluginType() const noexcept override { return kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name; }

  int32_t getNbOutputs() const noexcept override { return 2; }
  DataType getOutputDataType(int32_t, DataType const*, int32_t) const noexcept override { return DataType::kFLOAT; }

  DimsExprs getOutputDimensions(int32_t index, DimsExprs const* inputs, int32_t,
                                IExprBuilder& builder) noexcept override {
    IDimensionExpr const* cells = builder.operation(DimensionOperation::kPROD, *inputs[0].d[2], *inputs[0].d[3]);
    return {3,
            {inputs[0].d[0], builder.operation(DimensionOperation::kPROD, *cells, *builder.constant(settings_.anchors)),
             builder.constant(index == 0 ? 4 : settings_.classes)}};
  }

  bool supportsFormatCombination(int32_t pos, PluginTensorDesc const* inOut, int32_t, int32_t) noexcept override {
    return inOut[pos].type == DataType::kFLOAT && inOut[pos].format == TensorFormat::kLINEAR;
  }

  void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                       int32_t) noexcept override {}

  size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*, int32_t) const noexcept override {
    return 0;
  }

  int32_t enqueue(PluginTensorDesc const* inputDesc, PluginTensorDesc const* outputDesc, void const* const* inputs,
                  void* const* outputs, void*, cudaStream_t stream) noexcept override {
    Dims const& head = inputDesc[0].dims;
    if (head.d[1] != settings_.anchors * (5 + settings_.classes)) return 1;
    Job const job{settings_,
                  static_cast<float const*>(inputs[0]),
                  static_cast<float*>(outputs[0]),
                  static_cast<float*>(outputs[1]),
                  static_cast<int>(head.d[2]),
                  static_cast<int>(head.d[3]),
                  static_cast<int>(head.d[0] * outputDesc[0].dims.d[1])};
    return launch(job, stream) ? 0 : 1;
  }

  size_t getSerializationSize() const noexcept override { return sizeof settings_; }
  void serialize(void* buffer) const noexcept override { std::memcpy(buffer, &settings_, sizeof settings_); }

  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}
  BoxDecoder* clone() const noexcept override { return new BoxDecoder(*this); }
  void destroy() noexcept override { delete this; }

 private:
  Settings settings_;
  std::string namespace_;
};

class BoxDecoderCreator : public IPluginCreator {
 public:
  char const* getPluginName() const noexcept override { return kName; }
  char const* getPluginVersion() const noexcept override { return kVersion; }
  char const* getPluginNamespace() const noexcept override { return namespace_.c_str(); }
  void setPluginNamespace(char const* name) noexcept override { namespace_ = name; }
  PluginFieldCollection const* getFieldNames() noexcept override { return &names_; }

  IPluginV2* createPlugin(char const*, PluginFieldCollection const* fields) noexcept override {
    Settings settings{};
    for (int32_t i = 0; i < fields->nbFields; ++i) {
      PluginField const& field = fields->fields[i];
      std::string const name = field.name;
      if (name == "classes") settings.classes = *static_cast<int32_t const*>(field.data);
      if (name == "stride") settings.stride = *static_cast<int32_t const*>(field.data);
      if (name == "anchors" && field.length <= 2 * kMostAnchors) {
        settings.anchors = field.length / 2;
        std::memcpy(settings.anchor_sizes, field.data, field.length * sizeof(float));
      }
    }
    return settings.classes > 0 && settings.anchors > 0 ? new BoxDecoder(settings) : nullptr;
  }

  IPluginV2* deserializePlugin(char const*, void const* data, size_t length) noexcept override {
    Settings settings{};
    if (length != sizeof settings) return nullptr;
    std::memcpy(&settings, data, length);
    return new BoxDecoder(settings);
  }

 private:
  PluginField fields_[3] = {{"classes", nullptr, PluginFieldType::kINT32, 1},
                            {"stride", nullptr, PluginFieldType::kINT32, 1},
                            {"anchors", nullptr, PluginFieldType::kFLOAT32, 2 * kMostAnchors}};
  PluginFieldCollection names_{3, fields_};
  std::string namespace_;
};

}  // namespace

REGISTER_TENSORRT_PLUGIN(BoxDecoderCreator);
