// Turns a stage's graph into the one that a GPU runs. Rules replace each node by library calls and by simpler
// primitives, and fusion then makes generated kernels of those. What neither takes keeps its plain kernel.
#pragma once

#include <set>
#include "baton/engine/backends/gpu/device.h"

namespace baton::gpu {

/// What lowering may use.
struct Target {
  Device& device;
  bool library_products = false;
  bool library_convolutions = false;
  bool fuses = false;
  bool blocks_attention = false;
  bool tiles_products = false;
  /// All products are in bf16, whatever their nodes say.
  bool is_all_bf16 = false;
  /// As in fuse().
  bool takes_all_as_large = false;
  /// Takes what the user should know: where a slow kernel stands in for a fast one, and why.
  std::set<std::string>& notices;
  const std::function<void()>& still_working;
};

/// No task needs an input sooner or later than before, and each gives the same outputs. The generated kernels
/// are compiled when it returns. It throws Code::unsupported if one does not compile.
Graph lower(const Graph& graph, const Target& target);

}  // namespace baton::gpu
