#include "baton/engine/backends/gpu/fusion/storing.h"

#include <algorithm>

namespace baton::gpu {
namespace {

/// What it takes to compute a result again, from what its own kernel reads.
class Recomputing {
 public:
  Recomputing(const FusibleNodes& nodes, const std::vector<int>& group_of, int node)
      : nodes_(nodes), group_of_(group_of), elements_(nodes.domain(node).elements()) {
    add(node);
  }

  /// Memory is what limits these kernels, so it compares the bytes: one writing and each reading of the
  /// result, with each reading of what it is made from.
  bool pays(size_t result_bytes, size_t readers) const {
    return is_possible_ && bytes_ * readers <= result_bytes * (1 + readers);
  }

 private:
  void add(int index) {
    constexpr size_t kMostNodes = 12;
    const Node& node = nodes_.graph().nodes[index];
    if (!seen_nodes_.insert(index).second) return;
    if (seen_nodes_.size() > kMostNodes || !reducer_of(node).empty() || node.primitive->name == "Dropout")
      is_possible_ = false;
    for (const Read& read : nodes_.reads(index)) {
      if (!is_possible_) return;
      const TensorType& type = nodes_.graph().type(read.tensor);
      const int producer = nodes_.local_producer(read.tensor, node);
      const bool is_inner =
          producer >= 0 && group_of_[producer] == group_of_[index] && read.kind == Read::Kind::same;
      if (is_inner && !nodes_.is_required(read.tensor)) {
        add(producer);
        continue;
      }
      // What is broadcast stays in the cache.
      const bool is_small = 4 * type.elements() < elements_;
      if (!is_small && (read.kind != Read::Kind::same || seen_tensors_.insert(read.tensor).second))
        bytes_ += TensorType{type.dtype, {std::min(type.elements(), elements_)}}.bytes();
    }
  }

  const FusibleNodes& nodes_;
  const std::vector<int>& group_of_;
  int64_t elements_;
  std::set<int> seen_nodes_;
  std::set<TensorId> seen_tensors_;
  size_t bytes_ = 0;
  bool is_possible_ = true;
};

/// A kernel on so few elements takes about as long as its launch. So a chain of them, as in a recurrent cell,
/// had better repeat some work and start all at once.
class SmallWork {
 public:
  explicit SmallWork(const FusibleNodes& nodes) : nodes_(nodes), work_(nodes.graph().nodes.size(), kTooMuch) {
    for (int index = 0; index < std::ssize(work_); ++index) {
      std::set<int> seen;
      if (is_plain(index)) work_[index] = work_of(index, seen);
    }
  }

  bool is_small(const Domain& domain) const {
    constexpr int64_t kMostElements = 1 << 17;
    return domain.kind == Domain::Kind::map && nodes_.counts_as_within(domain.elements(), kMostElements);
  }
  bool is_cheap(int node) const { return work_[node] < kTooMuch; }
  /// Of computing it anew for each element.
  int work(int node) const { return is_cheap(node) ? work_[node] : 0; }

 private:
  /// In nodes for each element.
  static constexpr int kTooMuch = 48;

  bool is_plain(int index) const {
    const Node& node = nodes_.graph().nodes[index];
    return nodes_.kind(index) == FusibleNodes::Kind::member && is_small(nodes_.domain(index)) &&
           !leaves_lane(node) && node.primitive != &kKeep && node.primitive->name != "Dropout";
  }

  /// What is read at the same index is computed once.
  int work_of(int index, std::set<int>& seen) const {
    if (!seen.insert(index).second) return 0;
    int work = 1;
    for (const Read& read : nodes_.reads(index)) {
      const int producer = nodes_.local_producer(read.tensor, nodes_.graph().nodes[index]);
      if (producer >= 0 && is_cheap(producer))
        work += read.kind == Read::Kind::same ? work_of(producer, seen) : work_[producer];
    }
    return work;
  }

  const FusibleNodes& nodes_;
  std::vector<int> work_;
};

/// The kernels that need a tensor.
struct Demand {
  std::set<int> groups;
  /// Some kernel other than its own reads its elements several times.
  bool is_repeated = false;
};

}  // namespace

Grouping choose_stored(const FusibleNodes& nodes, std::vector<Group> groups) {
  const Graph& graph = nodes.graph();
  std::vector<int> group_of(graph.nodes.size(), -1);
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const int member : groups[group].members) group_of[member] = static_cast<int>(group);
  }
  Grouping result{.is_stored = std::vector<bool>(graph.tensors.size()),
                  .is_recomputed = std::vector<bool>(graph.tensors.size())};
  const SmallWork small(nodes);
  // A Concat of many parts would compute them all for each element.
  constexpr int kMostRepeatedWork = 256;
  std::vector<int> repeated_work(groups.size());
  const auto is_small = [&](int group) {
    return small.is_small(groups[group].domain) && repeated_work[group] <= kMostRepeatedWork;
  };
  std::vector<Demand> demands(graph.tensors.size());
  std::vector<bool> is_in_own_kernel(graph.nodes.size());
  for (int index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    const int own = group_of[index];
    if (own < 0) continue;
    std::set<int> computing;
    for (const TensorId id : graph.nodes[index].outputs) {
      const Demand& demand = demands[id];
      const size_t others = demand.groups.size() - demand.groups.count(own);
      result.is_recomputed[id] =
          small.is_cheap(index) && !demand.is_repeated && std::ranges::all_of(demand.groups, is_small);
      result.is_stored[id] =
          nodes.is_required(id) ||
          (others > 0 && !result.is_recomputed[id] &&
           (demand.is_repeated || !Recomputing(nodes, group_of, index).pays(graph.type(id).bytes(), others)));
      if (result.is_stored[id]) computing.insert(own);
      if (!result.is_stored[id] || result.is_recomputed[id])
        computing.insert(demand.groups.begin(), demand.groups.end());
    }
    is_in_own_kernel[index] = computing.contains(own);
    for (const Read& read : nodes.reads(index)) {
      const int producer = nodes.local_producer(read.tensor, graph.nodes[index]);
      if (producer < 0 || computing.empty()) continue;
      Demand& demand = demands[read.tensor];
      demand.groups.insert(computing.begin(), computing.end());
      for (const int group : computing)
        repeated_work[group] += read.kind == Read::Kind::elsewhere ? small.work(producer) : 0;
      const bool repeats = read.kind == Read::Kind::row || read.kind == Read::Kind::repeated;
      demand.is_repeated |= repeats && computing != std::set{group_of[producer]};
    }
  }
  for (Group& group : groups) {
    std::erase_if(group.members, [&](int member) { return !is_in_own_kernel[member]; });
    if (!group.members.empty()) result.groups.push_back(std::move(group));
  }
  return result;
}

}  // namespace baton::gpu
