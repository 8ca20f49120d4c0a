#include "baton/engine/cpu/evaluate.h"

#include "baton/engine/cpu/cpu_backend.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

std::vector<Tensor> evaluate(const Primitive& primitive, const Attributes& attributes,
                             const std::vector<Tensor>& inputs) {
  thread_local const std::unique_ptr<Backend> backend = cpu::make_eigen_backend(1);
  KernelRequest request{primitive.name, attributes};
  std::vector<std::byte*> input_data;
  for (const Tensor& input : inputs) {
    request.inputs.push_back(input.type());
    input_data.push_back(input.data());
  }
  request.outputs = primitive.infer({request.inputs, attributes});
  std::vector<Tensor> outputs;
  std::vector<std::byte*> output_data;
  for (const TensorType& type : request.outputs) output_data.push_back(outputs.emplace_back(type).data());

  const Kernel kernel = backend->prepare(request);
  const Tensor scratch({DType::u8, {static_cast<int64_t>(kernel.scratch_bytes)}});
  kernel.run({input_data, output_data, scratch.data(), Moment{}});
  return outputs;
}

}  // namespace baton
