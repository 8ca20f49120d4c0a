#include "baton/engine/backends/cuda/convolutions.h"

#include <cudnn.h>
#include <dlfcn.h>
#include <algorithm>

namespace baton::gpu {
namespace {

using Direction = LibraryConvolution::Direction;
using Attribute = cudnnBackendAttributeName_t;

/// Throws Code::unsupported, since another engine or another kernel may still do.
void accepted(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw error(Code::unsupported, "cuDNN says {}", cudnnGetErrorString(status));
}

/// It keeps alive the descriptors that it refers to.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t made = nullptr;
    accepted(cudnnBackendCreateDescriptor(type, &made));
    raw_.reset(made, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  template <typename T>
  Descriptor& set(Attribute name, cudnnBackendAttributeType_t type, const T& value) {
    accepted(cudnnBackendSetAttribute(raw(), name, type, 1, static_cast<const void*>(&value)));
    return *this;
  }
  Descriptor& set(Attribute name, const Ints& values) {
    accepted(cudnnBackendSetAttribute(raw(), name, CUDNN_TYPE_INT64, std::ssize(values), values.data()));
    return *this;
  }
  Descriptor& set(Attribute name, const Descriptor& part) {
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts_.emplace_back(part).raw());
  }
  Descriptor& finish() {
    accepted(cudnnBackendFinalize(raw()));
    return *this;
  }

  /// Up to as many values as `values` has room for.
  template <typename T>
  std::vector<T> get(Attribute name, cudnnBackendAttributeType_t type, std::vector<T> values) const {
    int64_t count = 0;
    accepted(cudnnBackendGetAttribute(raw(), name, type, std::ssize(values), &count,
                                      static_cast<void*>(values.data())));
    values.resize(std::min(count, std::ssize(values)));
    return values;
  }
  int64_t number(Attribute name) const { return get(name, CUDNN_TYPE_INT64, Ints(1)).at(0); }
  std::vector<Descriptor> descriptors(Attribute name, cudnnBackendDescriptorType_t type, size_t most) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> raws;
    while (found.size() < most) raws.push_back(found.emplace_back(type).raw());
    found.erase(found.begin() + std::ssize(get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws)), found.end());
    for (Descriptor& one : found) one.parts_.push_back(*this);
    return found;
  }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
};

/// cuDNN names the channels second, wherever they lie. The id is the tensor's place in a plan's arguments.
Descriptor tensor_of(Shape shape, DType dtype, int64_t id) {
  Ints strides = strides_of(shape);
  for (Ints* values : {&shape, &strides}) std::rotate(values->begin() + 1, values->end() - 1, values->end());
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
           dtype == DType::bf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Ints{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Ints{32})
      .finish();
}

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  /// Of x, the weights and y.
  std::array<Attribute, 3> tensors;
  Attribute window, alpha, beta;
};

OperationNames names_for(Direction direction) {
#define BATON_NAME(direction, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##name
#define BATON_NAMES(direction, x, w, y)                                           \
  {BATON_NAME(direction, x), BATON_NAME(direction, w), BATON_NAME(direction, y)}, \
      BATON_NAME(direction, CONV_DESC), BATON_NAME(direction, ALPHA), BATON_NAME(direction, BETA)
  if (direction == Direction::forward)
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, BATON_NAMES(FORWARD, X, W, Y)};
  if (direction == Direction::to_input)
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR, BATON_NAMES(BWD_DATA, DX, W, DY)};
  return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, BATON_NAMES(BWD_FILTER, X, DW, DY)};
}

Descriptor graph_of(cudnnHandle_t handle, const LibraryConvolution& c) {
  const Descriptor window =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Ints{std::ssize(c.input)})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, c.pads_begin)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, c.pads_end)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, c.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, c.strides)
          .finish();
  const OperationNames names = names_for(c.direction);
  Descriptor operation(names.type);
  for (int64_t id = 0; id < 3; ++id)
    operation.set(names.tensors.at(id), tensor_of(c.shapes().at(id), c.dtype, id));
  operation.set(names.window, window)
      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
      .finish();
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .finish();
}

/// The best first.
std::vector<Descriptor> configurations_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  const Descriptor heuristics = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                    .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                    .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                    .finish();
  int64_t count = 0;
  accepted(cudnnBackendGetAttribute(heuristics.raw(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                    CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr));
  return heuristics.descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count);
}

/// It must repeat its bits, keep the precision that was asked for, and not take seconds to compile.
bool is_fit(const Descriptor& engine, bool needs_all_bits) {
  const auto notes = engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                std::vector<cudnnBackendNumericalNote_t>(CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
  const auto habits = engine.get(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                 std::vector<cudnnBackendBehaviorNote_t>(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
  const auto has = [&](cudnnBackendNumericalNote_t note) { return std::ranges::count(notes, note) > 0; };
  // An engine that converts its inputs takes them to fp16, in which small gradients vanish.
  return !has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) &&
         !has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION) &&
         !has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) &&
         !(needs_all_bits && has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE)) &&
         std::ranges::count(habits, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

void execute(cudnnHandle_t handle, cudaStream_t stream, const Descriptor& plan,
             const std::array<std::byte*, 4>& tensors, std::byte* workspace) {
  try {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    accepted(cudnnBackendSetAttribute(pack.raw(), CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                                      3, static_cast<const void*>(tensors.data())));
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Ints{0, 1, 2})
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
        .finish();
    accepted(cudnnSetStream(handle, stream));
    accepted(cudnnBackendExecute(handle, plan.raw(), pack.raw()));
  } catch (const Error& failure) {
    throw error(Code::lost, "the GPU failed in a convolution: {}", failure.what());
  }
}

/// Nothing if the engine is not fit. Throws if cuDNN refuses it.
std::optional<LibraryPlan> plan_with(const Descriptor& configuration, cudnnHandle_t handle,
                                     CudaDevice& device, bool needs_all_bits) {
  const Descriptor engine =
      configuration.descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  if (!is_fit(engine, needs_all_bits)) return std::nullopt;
  const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                              .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                              .finish();
  const auto bytes = static_cast<size_t>(plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
  if (bytes > device.most_workspace_bytes()) return std::nullopt;
  return LibraryPlan{
      .name = fmt::format("cuDNN's engine {}", engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)),
      .workspace_bytes = bytes,
      .start = [handle, &device, plan](const std::array<std::byte*, 4>& tensors, std::byte* workspace) {
        execute(handle, device.stream(), plan, tensors, workspace);
      }};
}

}  // namespace

// cuDNN loads its parts when they are first needed, and ends the process if one is missing.
std::string Convolutions::version() {
  for (const char* part : {"graph", "heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    if (dlopen(fmt::format("libcudnn_{}.so.{}", part, CUDNN_MAJOR).c_str(), RTLD_LAZY) == nullptr)
      throw error(Code::unsupported, "a part of cuDNN cannot be loaded: {}", dlerror());
  }
  return std::to_string(cudnnGetVersion());
}

Convolutions::Convolutions(CudaDevice& device) : device_(device) {
  cudnnHandle_t handle = nullptr;
  if (const cudnnStatus_t status = cudnnCreate(&handle); status != CUDNN_STATUS_SUCCESS)
    throw error(Code::lost, "the GPU failed in starting cuDNN: {}", cudnnGetErrorString(status));
  handle_.reset(handle, cudnnDestroy);
}

std::optional<LibraryPlan> Convolutions::plan(const LibraryConvolution& convolution) const {
  if (convolution.dtype == DType::bf16 && !device_.features().has_tensor_cores) return std::nullopt;
  const auto refused_as_empty = [](const auto& attempt) -> decltype(attempt()) {
    try {
      return attempt();
    } catch (const Error& failure) {
      if (failure.code() == Code::lost) throw;
      return {};
    }
  };
  std::array<size_t, 4> bytes{};
  for (size_t id = 0; id < 3; ++id)
    bytes.at(id) = TensorType{convolution.dtype, convolution.shapes().at(id)}.bytes();
  const bool needs_all_bits = convolution.dtype == DType::f32 && !device_.features().allows_tf32;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    const auto list = [&] { return configurations_for(graph_of(handle_.get(), convolution), mode); };
    for (const Descriptor& configuration : refused_as_empty(list)) {
      std::optional<LibraryPlan> plan =
          refused_as_empty([&] { return plan_with(configuration, handle_.get(), device_, needs_all_bits); });
      if (plan && device_.works(*plan, bytes)) return plan;
    }
  }
  return std::nullopt;
}

}  // namespace baton::gpu
