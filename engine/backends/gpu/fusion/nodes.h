// What fusion knows about each node of a graph: whether a generated kernel can compute it, and how it reads
// its inputs.
#pragma once

#include "baton/engine/backends/gpu/lowering/own_primitives.h"

namespace baton::gpu {

/// Over what a kernel runs.
struct Domain {
  enum class Kind : uint8_t {
    map,      ///< one thread for a few elements
    rows,     ///< some threads for each row. They can use the row's sums again
    columns,  ///< any other reduction, which several blocks may share
  };

  int64_t elements() const { return axes.outer * axes.length * axes.inner; }
  int64_t results() const { return axes.outer * axes.inner; }
  bool operator==(const Domain& other) const {
    return kind == other.kind && axes.outer == other.axes.outer && axes.length == other.axes.length &&
           axes.inner == other.axes.inner;
  }

  Kind kind = Kind::map;
  Middle axes{};
};

/// How a node reads a tensor, through any views between them.
struct Read {
  enum class Kind : uint8_t {
    same,       ///< each element reads the one with its own index
    row,        ///< each row of `row_length` elements reads one
    elsewhere,  ///< each reads another, and none is read twice
    repeated,
  };

  TensorId tensor = 0;
  Kind kind = Kind::same;
  int64_t row_length = 0;
};

class FusibleNodes {
 public:
  enum class Kind : uint8_t {
    opaque,  ///< it has a kernel of its own
    view,    ///< it costs nothing, so each reader does it for itself
    member,  ///< it belongs to one generated kernel
  };

  /// The graph must outlive it.
  FusibleNodes(const Graph& graph, bool takes_all_as_large);

  const Graph& graph() const { return graph_; }
  /// Whether a kernel on so many elements is shaped as one on at most `limit`.
  bool counts_as_within(int64_t elements, int64_t limit) const {
    return !takes_all_as_large_ && elements <= limit;
  }
  Kind kind(int node) const { return kinds_[node]; }
  /// Whether it must be in memory: for an opaque node, another task, or the caller.
  bool is_required(TensorId id) const { return is_required_[id]; }
  /// The node that computes the tensor in the same task as `reader`, or -1.
  int local_producer(TensorId id, const Node& reader) const;
  /// Of a member.
  const std::vector<Read>& reads(int node) const { return reads_[node]; }
  Domain domain(int node) const;

 private:
  Read read_of(const Node& reader, size_t input) const;

  const Graph& graph_;
  bool takes_all_as_large_;
  std::vector<Kind> kinds_;
  std::vector<bool> is_required_;
  std::vector<std::vector<Read>> reads_;
};

/// The device's type that takes the sums of this node, or nothing if it is no reduction.
std::string_view reducer_of(const Node& node);
/// How many floats that holds.
inline int64_t reducer_floats(const Node& node) { return node.primitive == &kMoments ? 4 : 1; }

}  // namespace baton::gpu
