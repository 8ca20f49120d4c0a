#include "baton/engine/backends/gpu/lowering/own_primitives.h"

namespace baton::gpu {
namespace {

std::vector<TensorType> stated_types(const Signature& node) {
  std::vector<TensorType> types;
  for (const int64_t dtype : node.attributes.ints("dtypes"))
    types.push_back({static_cast<DType>(dtype), node.attributes.ints(fmt::format("shape {}", types.size()))});
  return types;
}

double stated_cost(const Signature& node, const TensorType& /*output*/) {
  return node.attributes.real("operations", 0);
}

constexpr Primitive own(std::string_view name) {
  return {.name = name, .min_inputs = 0, .max_inputs = SIZE_MAX, .infer = stated_types, .cost = stated_cost};
}

}  // namespace

constexpr Primitive kLibraryProduct = own("LibraryProduct");
constexpr Primitive kLibraryConvolution = own("LibraryConvolution");
constexpr Primitive kGenerated = own("Generated");
constexpr Primitive kAffine = own("Affine");
constexpr Primitive kShift = own("Shift");
constexpr Primitive kMulAdd = own("MulAdd");
constexpr Primitive kKeep = own("Keep");
constexpr Primitive kOneHot = own("OneHot");
constexpr Primitive kMoments = own("Moments");

Attributes with_types(Attributes attributes, const std::vector<TensorType>& outputs) {
  Ints dtypes;
  for (const TensorType& type : outputs) {
    attributes.set(fmt::format("shape {}", dtypes.size()), type.shape);
    dtypes.push_back(static_cast<int64_t>(type.dtype));
  }
  attributes.set("dtypes", dtypes);
  return attributes;
}

Values add_own(const Primitive& primitive, const Values& inputs, const Attributes& attributes,
               const std::vector<TensorType>& outputs) {
  return inputs.at(0).builder().add(primitive, inputs, with_types(attributes, outputs));
}

Attributes attributes_of(const Launch& launch) {
  Names streams;
  Ints draws;
  for (const auto& [name, count] : launch.random_streams) {
    streams.push_back(name);
    draws.push_back(count);
  }
  return {{"function", launch.source.name},
          {"text", launch.source.text},
          {"threads", int64_t{launch.source.threads}},
          {"shared_bytes", launch.source.shared_bytes},
          {"blocks", launch.blocks},
          {"scratch_bytes", launch.scratch_bytes},
          {"tickets", launch.tickets},
          {"streams", streams},
          {"draws", draws}};
}

Launch launch_of(const Attributes& attributes) {
  Launch launch{.source = {.name = attributes.get<std::string>("function"),
                           .text = attributes.get<std::string>("text"),
                           .threads = static_cast<int>(attributes.integer("threads")),
                           .shared_bytes = attributes.integer("shared_bytes")},
                .blocks = attributes.integer("blocks"),
                .scratch_bytes = attributes.integer("scratch_bytes"),
                .tickets = attributes.integer("tickets")};
  for (const std::string& name : attributes.get<Names>("streams"))
    launch.random_streams.emplace_back(name, attributes.ints("draws").at(launch.random_streams.size()));
  return launch;
}

BlasCall library_call_of(const KernelRequest& request) {
  BlasCall call = blas_call(product_of(request));
  call.factors = request.inputs[0].dtype;
  call.result = request.outputs[0].dtype;
  call.epilogue = static_cast<Epilogue>(request.attributes.integer("epilogue"));
  return call;
}

LibraryConvolution library_convolution_of(const KernelRequest& request) {
  const KernelRequest plain{request.attributes.get<std::string>("of"), request.attributes, request.inputs,
                            request.outputs};
  return {ConvolutionShape(plain), request.inputs[0].dtype};
}

}  // namespace baton::gpu
