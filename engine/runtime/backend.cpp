#include "baton/engine/runtime/backend.h"

#include "baton/engine/graph/primitive.h"

namespace baton {

KernelRequest request_of(const Graph& graph, const Node& node) {
  return {node.primitive->name, node.attributes, graph.types(node.inputs), graph.types(node.outputs)};
}

Tensor Backend::pack(const Tensor& values, const Packing& packing) {
  return packing.applies_to(values.type()) ? baton::pack(values.moved_to(nullptr), packing) : values.clone();
}

void Backend::unpack(const Tensor& packed, const Tensor& target) {
  target.assign(baton::unpack(packed, target.type()));
}

std::vector<Digest> Backend::decide_update(const DeviceUpdate& /*update*/) {
  throw error(Code::internal, "back end '{}' does not decide on updates", name());
}

std::vector<Tensor> run_primitive(Backend& backend, const Primitive& primitive, const Attributes& attributes,
                                  const std::vector<Tensor>& inputs, const Moment& moment) {
  KernelRequest request{primitive.name, attributes};
  std::vector<Tensor> placed;
  std::vector<std::byte*> input_data;
  for (const Tensor& input : inputs) {
    request.inputs.push_back(input.type());
    input_data.push_back(placed.emplace_back(input.moved_to(backend.memory())).data());
  }
  request.outputs = primitive.infer({request.inputs, attributes});
  std::vector<Tensor> outputs;
  std::vector<std::byte*> output_data;
  for (const TensorType& type : request.outputs)
    output_data.push_back(outputs.emplace_back(Tensor::in(backend.memory(), type)).data());

  const Kernel kernel = backend.prepare(request);
  const Tensor scratch =
      Tensor::in(backend.memory(), {DType::u8, {static_cast<int64_t>(kernel.scratch_bytes)}});
  Recording once;
  backend.run(moment, once, [&] { kernel.run({input_data, output_data, scratch.data(), moment}); });
  for (Tensor& output : outputs) output = output.moved_to(nullptr);
  return outputs;
}

}  // namespace baton
