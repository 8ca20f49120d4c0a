// Convolutions through cuDNN. Its heuristics choose the algorithm from the shapes, so runs repeat; timing
// the algorithms would not.
#include <cudnn.h>
#include "baton/engine/backends/cuda/cuda_device.h"

namespace baton::gpu {
namespace {

using Direction = LibraryConvolution::Direction;

bool works(cudnnStatus_t status) { return status == CUDNN_STATUS_SUCCESS; }

template <typename Struct>
std::shared_ptr<Struct> made(cudnnStatus_t (*create)(Struct**), cudnnStatus_t (*destroy)(Struct*)) {
  Struct* descriptor = nullptr;
  if (!works(create(&descriptor))) throw error(Code::lost, "the GPU failed in describing a convolution");
  return {descriptor, destroy};
}

struct Descriptors {
  /// Whether cuDNN takes them, and agrees on the output's size.
  bool set(const LibraryConvolution& c, cudnnMathType_t math) const {
    std::array<int, 4> size{};
    return works(cudnnSetTensor4dDescriptor(x.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, c.samples,
                                            c.channels, c.input[0], c.input[1])) &&
           works(cudnnSetTensor4dDescriptor(y.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, c.samples,
                                            c.filters, c.output[0], c.output[1])) &&
           works(cudnnSetFilter4dDescriptor(weights.get(), CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, c.filters,
                                            c.channels / c.groups, c.kernel[0], c.kernel[1])) &&
           works(cudnnSetConvolution2dDescriptor(window.get(), c.pads[0], c.pads[1], c.strides[0],
                                                 c.strides[1], c.dilations[0], c.dilations[1],
                                                 CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT)) &&
           works(cudnnSetConvolutionGroupCount(window.get(), c.groups)) &&
           works(cudnnSetConvolutionMathType(window.get(), math)) &&
           works(cudnnGetConvolution2dForwardOutputDim(window.get(), x.get(), weights.get(), &size[0],
                                                       &size[1], &size[2], &size[3])) &&
           size == std::array{c.samples, c.filters, c.output[0], c.output[1]};
  }

  size_t most_workspace_bytes;
  std::shared_ptr<cudnnTensorStruct> x = made(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnTensorStruct> y = made(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnFilterStruct> weights =
      made(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> window =
      made(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
};

/// The three directions have calls of one form: two tensors `a` and `b`, the window, and the result `c`.
/// `order` takes the addresses of x, the weights and y to theirs.
template <typename Performance, typename A, typename B, typename C, typename List, typename Size,
          typename Run>
std::optional<ConvolutionPlan> choose(cudnnHandle_t handle, const Descriptors& all, A* a, B* b, C* c,
                                      std::array<size_t, 3> order, List list, Size size_of_workspace,
                                      Run run) {
  std::array<Performance, 16> candidates{};
  int count = 0;
  if (!works(list(handle, a, b, all.window.get(), c, static_cast<int>(candidates.size()), &count,
                  candidates.data())))
    return std::nullopt;
  for (const Performance& candidate : std::span(candidates).first(count)) {
    size_t bytes = 0;
    if (!works(candidate.status) || candidate.determinism != CUDNN_DETERMINISTIC ||
        !works(size_of_workspace(handle, a, b, all.window.get(), c, candidate.algo, &bytes)) ||
        bytes > all.most_workspace_bytes)
      continue;
    return ConvolutionPlan{
        bytes, [=, algorithm = candidate.algo](std::byte* x, std::byte* weights, std::byte* y,
                                               std::byte* workspace) {
          const std::array data = {x, weights, y};
          const float one = 1;
          const float zero = 0;
          const cudnnStatus_t status =
              run(handle, &one, a, data.at(order[0]), b, data.at(order[1]), all.window.get(), algorithm,
                  workspace, bytes, &zero, c, data.at(order[2]));
          if (!works(status))
            throw error(Code::lost, "the GPU failed in a convolution: {}", cudnnGetErrorString(status));
        }};
  }
  return std::nullopt;
}

}  // namespace

// cuDNN's default is TF32. It has no bf16 for tensors of float32, so that precision takes TF32 here.
std::optional<ConvolutionPlan> plan_with_cudnn(cudnnContext* handle, const LibraryConvolution& convolution,
                                               Precision precision, size_t most_workspace_bytes) {
  const Descriptors all{most_workspace_bytes};
  if (!all.set(convolution, precision == Precision::fp32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH))
    return std::nullopt;
  if (convolution.direction == Direction::forward) {
    return choose<cudnnConvolutionFwdAlgoPerf_t>(handle, all, all.x.get(), all.weights.get(), all.y.get(),
                                                 {0, 1, 2}, cudnnGetConvolutionForwardAlgorithm_v7,
                                                 cudnnGetConvolutionForwardWorkspaceSize,
                                                 cudnnConvolutionForward);
  }
  if (convolution.direction == Direction::to_input) {
    return choose<cudnnConvolutionBwdDataAlgoPerf_t>(handle, all, all.weights.get(), all.y.get(), all.x.get(),
                                                     {1, 2, 0}, cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                     cudnnGetConvolutionBackwardDataWorkspaceSize,
                                                     cudnnConvolutionBackwardData);
  }
  return choose<cudnnConvolutionBwdFilterAlgoPerf_t>(handle, all, all.x.get(), all.y.get(), all.weights.get(),
                                                     {0, 2, 1}, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                     cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                     cudnnConvolutionBackwardFilter);
}

}  // namespace baton::gpu
