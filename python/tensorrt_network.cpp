// Networks, their tensors and layers, and the ONNX parser. One class serves all layers: settings go by name.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <variant>
#include <vector>

#include "tensorrt_conversions.h"
#include "trivet/tensorrt/NvOnnxParser.h"

namespace trivet::tensorrt {
namespace {

using namespace nvinfer1;
using namespace nvonnxparser;
using nvinfer1::detail::Setting;
using nvinfer1::detail::Value;
using Kind = Value::Kind;

// A Value crosses as its kind and its content.
using Tagged = std::pair<Kind, nb::object>;

// Holds what the Values that it reads point to.
class ValueReader {
 public:
  Value read(const Tagged& tagged) {
    const nb::object& content = tagged.second;
    switch (tagged.first) {
      case Kind::kINTEGER: return nb::cast<int64_t>(content);
      case Kind::kREAL: return nb::cast<double>(content);
      case Kind::kTEXT: return nb::borrow<nb::bytes>(content).c_str();
      case Kind::kINTEGERS: return keep<Dims>(content);
      case Kind::kPERMUTATION: return keep<Permutation>(content);
      case Kind::kWEIGHTS: return nb::cast<Weights>(content);
      case Kind::kREALS: {
        const auto& reals = keep<std::vector<float>>(content);
        return {reals.data(), std::ssize(reals)};
      }
      default: return {};
    }
  }

 private:
  template <class T>
  const T& keep(nb::handle content) {
    return std::get<T>(kept_.emplace_back(nb::cast<T>(content)));
  }

  std::deque<std::variant<Dims, Permutation, std::vector<float>>> kept_;
};

template <class T>
nb::object list_of(const Value& value) {
  const auto* first = static_cast<const T*>(value.values);
  return nb::cast(std::vector<T>(first, first + value.count));
}

nb::object content_of(const Value& value) {
  switch (value.kind) {
    case Kind::kINTEGER: return nb::cast(value.integer);
    case Kind::kREAL: return nb::cast(value.real);
    case Kind::kTEXT: return nb::cast(Text(static_cast<const char*>(value.values)));
    case Kind::kINTEGERS: return list_of<int64_t>(value);
    case Kind::kREALS: return list_of<float>(value);
    case Kind::kWEIGHTS: return nb::cast(Weights{value.type, value.values, value.count});
    default: return nb::none();
  }
}

ILayer* add_layer(INetworkDefinition& network, const char* kind, const nb::list& inputs,
                  const std::vector<std::pair<nb::str, Tagged>>& named) {
  std::vector<ITensor*> tensors;
  tensors.reserve(inputs.size());
  for (const nb::handle input : inputs) tensors.push_back(input.is_none() ? nullptr : nb::cast<ITensor*>(input));
  ValueReader reader;
  std::vector<Setting> settings;
  settings.reserve(named.size());
  for (const auto& [name, tagged] : named) settings.push_back({name.c_str(), reader.read(tagged)});
  return network.addLayer(kind, tensors.data(), static_cast<int32_t>(tensors.size()), settings.data(),
                          static_cast<int32_t>(settings.size()));
}

#define METHOD(name, ...) TRIVET_METHOD(Bound, name __VA_OPT__(, ) __VA_ARGS__)
#define SET_AND_GET(name) METHOD(set##name).METHOD(get##name)

void bind_tensor(nb::module_& module) {
  using Bound = ITensor;
  Interface<Bound>(module, "ITensor")
      .SET_AND_GET(Name)
      .SET_AND_GET(Dimensions)
      .SET_AND_GET(DimensionName)
      .SET_AND_GET(Type)
      .SET_AND_GET(AllowedFormats)
      .SET_AND_GET(Location)
      .SET_AND_GET(BroadcastAcrossBatch)
      .METHOD(setDynamicRange)
      .METHOD(dynamicRangeIsSet)
      .METHOD(resetDynamicRange)
      .METHOD(getDynamicRangeMin)
      .METHOD(getDynamicRangeMax)
      .METHOD(isNetworkInput)
      .METHOD(isNetworkOutput)
      .METHOD(isShapeTensor)
      .METHOD(isExecutionTensor);
}

void bind_layer(nb::module_& module) {
  using Bound = ILayer;
  Interface<Bound>(module, "ILayer")
      .METHOD(getType)
      .SET_AND_GET(Name)
      .SET_AND_GET(Metadata)
      .METHOD(getNbInputs)
      .METHOD(getNbOutputs)
      .SET_AND_GET(Input)
      .METHOD(getOutput)
      .SET_AND_GET(Precision)
      .METHOD(precisionIsSet)
      .METHOD(resetPrecision)
      .SET_AND_GET(OutputType)
      .METHOD(outputTypeIsSet)
      .METHOD(resetOutputType)
      .def("get", [](ILayer& layer, const char* name) { return content_of(layer.state().get(name)); })
      .def("set", [](ILayer& layer, const char* name,
                     const Tagged& value) { return layer.state().set(name, ValueReader().read(value)); })
      .def("getLoop", [](ILayer& layer) { return static_cast<ILoop*>(layer.state().companion()); })
      .def("getConditional", [](ILayer& layer) { return static_cast<IIfConditional*>(layer.state().companion()); });
}

void bind_control_flow(nb::module_& module) {
  using If = IIfConditional;
  Interface<ILoop>(module, "ILoop")
      .TRIVET_METHOD(ILoop, setName)
      .TRIVET_METHOD(ILoop, getName)
      .def("addTripLimit",
           [](ILoop& loop, ITensor& x, TripLimit kind) -> ILayer* { return loop.addTripLimit(x, kind); })
      .def("addRecurrence", [](ILoop& loop, ITensor& x) -> ILayer* { return loop.addRecurrence(x); })
      .def("addIterator",
           [](ILoop& loop, ITensor& x, int32_t axis, bool back) -> ILayer* { return loop.addIterator(x, axis, back); })
      .def("addLoopOutput", [](ILoop& loop, ITensor& x, LoopOutput kind, int32_t axis) -> ILayer* {
        return loop.addLoopOutput(x, kind, axis);
      });
  Interface<If>(module, "IIfConditional")
      .TRIVET_METHOD(If, setName)
      .TRIVET_METHOD(If, getName)
      .def("setCondition", [](If& self, ITensor& x) -> ILayer* { return self.setCondition(x); })
      .def("addInput", [](If& self, ITensor& x) -> ILayer* { return self.addInput(x); })
      .def("addOutput", [](If& self, ITensor& a, ITensor& b) -> ILayer* { return self.addOutput(a, b); });
}

void bind_definition(nb::module_& module) {
  using Bound = INetworkDefinition;
  Interface<Bound>(module, "INetworkDefinition")
      .METHOD(addInput)
      .METHOD(markOutput)
      .METHOD(unmarkOutput)
      .METHOD(markOutputForShapes)
      .METHOD(unmarkOutputForShapes)
      .METHOD(removeTensor)
      .METHOD(addLoop)
      .METHOD(addIfConditional)
      .METHOD(getNbInputs)
      .METHOD(getNbOutputs)
      .METHOD(getNbLayers)
      .METHOD(getInput)
      .METHOD(getOutput)
      .METHOD(getLayer)
      .SET_AND_GET(Name)
      .METHOD(getFlags)
      .METHOD(hasImplicitBatchDimension)
      .METHOD(hasExplicitPrecision)
      .METHOD(setWeightsName)
      .METHOD(markWeightsRefittable)
      .METHOD(unmarkWeightsRefittable)
      .METHOD(areWeightsMarkedRefittable)
      .METHOD(markDebug)
      .METHOD(setErrorRecorder)
      .def("addLayer", add_layer);
}

template <class Keeper>
nb::object error_fields(const Keeper& keeper, int32_t index) {
  const IParserError* error = keeper.getError(index);
  if (error == nullptr) return nb::none();
  return nb::make_tuple(error->code(), Text(error->desc()), Text(error->file()), Text(error->func()), error->node(),
                        Text(error->nodeName()), Text(error->nodeOperator()));
}

template <class Class, bool (Class::*Call)(const void*, size_t, const char*) noexcept>
bool with_model(Class& self, nb::handle model, nb::handle path) {
  const Buffer bytes(model);
  const char* text = path.is_none() ? nullptr : nb::borrow<nb::bytes>(path).c_str();
  const GilReleased release;
  return (self.*Call)(bytes.data(), bytes.size(), text);
}

void bind_parser(nb::module_& module) {
  using Bound = IParser;
  module.def(
      "createParser", [](INetworkDefinition& network, ILogger& logger) { return createParser(network, logger); },
      kOwned);
  Interface<Bound>(module, "IParser")
      .def("parse", with_model<Bound, &Bound::parse>, nb::arg(), nb::arg().none())
      .def("loadModelProto", with_model<Bound, &Bound::loadModelProto>, nb::arg(), nb::arg().none())
      .def("loadInitializer",
           [](Bound& parser, Text name, Address data, size_t size) { return parser.loadInitializer(name, data, size); })
      .METHOD(parseFromFile, WithoutGil())
      .METHOD(parseModelProto, WithoutGil())
      .METHOD(supportsOperator)
      .METHOD(getNbSubgraphs)
      .METHOD(isSubgraphSupported)
      .def("getSubgraphNodes",
           [](Bound& parser, int64_t index) {
             int64_t length = 0;
             const int64_t* nodes = parser.getSubgraphNodes(index, length);
             return std::vector<int64_t>(nodes, nodes + length);
           })
      .METHOD(getLayerOutputTensor)
      .SET_AND_GET(Flags)
      .METHOD(clearErrors)
      .METHOD(getNbErrors)
      .def("getError", error_fields<Bound>);
}

void bind_parser_refitter(nb::module_& module) {
  using Bound = IParserRefitter;
  module.def(
      "createParserRefitter",
      [](IRefitter& refitter, ILogger& logger) { return createParserRefitter(refitter, logger); }, kOwned);
  Interface<Bound>(module, "IParserRefitter")
      .def("refitFromBytes", with_model<Bound, &Bound::refitFromBytes>, nb::arg(), nb::arg().none())
      .METHOD(refitFromFile, WithoutGil())
      .METHOD(clearErrors)
      .METHOD(getNbErrors)
      .def("getError", error_fields<Bound>);
}

}  // namespace

void bind_network(nb::module_& module) {
  bind_tensor(module);
  bind_layer(module);
  bind_control_flow(module);
  bind_definition(module);
  bind_parser(module);
  bind_parser_refitter(module);
}

}  // namespace trivet::tensorrt
