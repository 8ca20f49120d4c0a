// Primitives that exist only in the graphs that the GPU back end makes for itself.
#pragma once

#include "baton/engine/backends/gpu/device.h"
#include "baton/engine/graph/primitive.h"

namespace baton::gpu {

// These three are left when lowering is done.

/// As MatMul, in float32 or bf16, with an optional bias and the attribute `epilogue`.
extern const Primitive kLibraryProduct;
/// The convolution or gradient that the attribute `of` names, without a bias. Its weights have channels last.
extern const Primitive kLibraryConvolution;
/// A kernel that is compiled at run time. Its attributes are a Launch.
extern const Primitive kGenerated;

/// A MatMul of two matrices, plus a bias, and with the attribute `relu` that too. A rule always replaces it.
extern const Primitive kAffine;

// The others exist only within generated kernels.

/// Along each axis, place p of the result is place (p * multiply + shift) / divide of the input. Where that
/// is no place, the result is `fill`. It `repeats` if other Shifts read the same values.
extern const Primitive kShift;
/// a * b + c, rounded once.
extern const Primitive kMulAdd;
/// Its input, which is then stored and not computed anew by each reader.
extern const Primitive kKeep;
/// Labels [rows] -> bool [rows, classes]. A label that is no class and not `ignore` is a Fault.
extern const Primitive kOneHot;
/// [rows, channels] -> the mean and the biased variance of each channel, in one pass.
extern const Primitive kMoments;

/// The attribute of a product in bf16 whose result needs all its bits. A logit of 20 in bf16 would be off by
/// up to 0.06, and its probability by 6%.
inline constexpr const char* kWideResult = "wide";

/// The attributes with the types of a node's outputs added, which is how those primitives know them.
Attributes with_types(Attributes attributes, const std::vector<TensorType>& outputs);
Values add_own(const Primitive& primitive, const Values& inputs, const Attributes& attributes,
               const std::vector<TensorType>& outputs);

/// A generated kernel's arguments are the Clock, the Fault, its tickets, its scratch, its inputs, its
/// outputs, and for each random stream the key and the words of a sample.
struct Launch {
  static constexpr size_t kFirstTensor = 4;

  Source source;
  int64_t blocks = 0;
  int64_t scratch_bytes = 0;
  /// Counters that are zero between its runs.
  int64_t tickets = 0;
  /// Each has a name, and the number of values that a micro-batch draws.
  std::vector<std::pair<std::string, int64_t>> random_streams;
};
Attributes attributes_of(const Launch& launch);
Launch launch_of(const Attributes& attributes);

BlasCall library_call_of(const KernelRequest& request);
LibraryConvolution library_convolution_of(const KernelRequest& request);

}  // namespace baton::gpu
