#include "baton/engine/graph/evaluate.h"

#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/graph/primitive.h"

namespace baton {

std::vector<Tensor> evaluate(const Primitive& primitive, const Attributes& attributes,
                             const std::vector<Tensor>& inputs) {
  thread_local const std::unique_ptr<Backend> backend = cpu::make_cpu_backend(1);
  return run_primitive(*backend, primitive, attributes, inputs, {});
}

}  // namespace baton
