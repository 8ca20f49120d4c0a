#include "baton/engine/backends/gpu/fusion/groups.h"

#include <algorithm>
#include <utility>
#include "baton/engine/backends/gpu/fusion/storing.h"

namespace baton::gpu {
namespace {

/// The domain of a kernel that does the work of both, if there is one.
std::optional<Domain> united(const Domain& a, const Domain& b) {
  if (a == b) return a;
  if (a.kind != Domain::Kind::map && b.kind != Domain::Kind::map) return std::nullopt;
  const Domain& map = a.kind == Domain::Kind::map ? a : b;
  const Domain& other = a.kind == Domain::Kind::map ? b : a;
  // With one element to sum, nothing would tell the sums from their terms.
  const bool reduces = other.kind != Domain::Kind::map && other.axes.length > 1;
  if (reduces && (map.elements() == other.elements() || map.elements() == other.results())) return other;
  return std::nullopt;
}

/// Goes through the nodes in order. A group is open until something outside it reads one of its results.
/// Until then it can move to a later place, and so take in any node or any other open group without making a
/// cycle. A sealed group can still take a node whose other inputs are ready before it.
class Grouper {
 public:
  explicit Grouper(const FusibleNodes& nodes)
      : nodes_(nodes),
        graph_(nodes.graph()),
        group_of_(graph_.nodes.size(), -1),
        last_reader_(graph_.tensors.size(), -1) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const bool launches = nodes.kind(index) == FusibleNodes::Kind::opaque;
      launches_before_.push_back((index == 0 ? 0 : launches_before_.back()) + (launches ? 1 : 0));
      if (nodes.kind(index) == FusibleNodes::Kind::member) place(index);
      if (!launches) continue;
      for (const TensorId id : node.inputs) seal(group_giving(before_renaming(graph_, id), node));
    }
  }

  /// Some have no members, since they were merged into others.
  std::vector<Group> groups() const {
    std::vector<Group> all;
    for (const Growing& growing : groups_) {
      Group& group = all.emplace_back(growing.group);
      std::ranges::sort(group.members);
    }
    return all;
  }

 private:
  /// Bounds a kernel's arguments and registers.
  struct Size {
    size_t operands = 0;
    int64_t sum_floats = 0;

    Size operator+(const Size& other) const {
      return {operands + other.operands, sum_floats + other.sum_floats};
    }
    bool is_allowed() const { return operands <= 320 && sum_floats <= 49; }
  };
  struct Growing {
    Group group;
    Size size;
    bool is_sealed = false;
  };

  int group_giving(TensorId id, const Node& reader) const {
    const int producer = nodes_.local_producer(id, reader);
    return producer < 0 ? -1 : group_of_[producer];
  }

  void seal(int group) {
    if (group >= 0) groups_[group].is_sealed = true;
  }

  /// The domain with the group's added, if the node can read that group's results within one kernel.
  std::optional<Domain> joined_domain(int node, const Growing& joining, int group) const {
    const std::optional<Domain> domain = united(joining.group.domain, groups_[group].group.domain);
    if (!domain || !(joining.size + groups_[group].size).is_allowed()) return std::nullopt;
    const int64_t elements = nodes_.domain(node).elements();
    for (const Read& read : nodes_.reads(node)) {
      if (group_giving(read.tensor, graph_.nodes[node]) != group || read.kind == Read::Kind::same) continue;
      const bool is_own_row = read.kind == Read::Kind::row && domain->kind == Domain::Kind::rows &&
                              read.row_length == domain->axes.length && elements == domain->elements();
      if (!is_own_row) return std::nullopt;
    }
    return domain;
  }

  bool can_run_with(int node, int group) const {
    if (!groups_[group].is_sealed) return true;
    return std::ranges::all_of(nodes_.reads(node), [&](const Read& read) {
      const int giver = group_giving(read.tensor, graph_.nodes[node]);
      const int ready =
          giver >= 0 ? groups_[giver].group.position : nodes_.local_producer(read.tensor, graph_.nodes[node]);
      return giver == group || ready < groups_[group].group.position;
    });
  }

  /// The groups that compute the node's inputs, the latest first.
  std::vector<int> givers_of(int node) const {
    std::vector<int> givers;
    for (const Read& read : nodes_.reads(node)) {
      const int giver = group_giving(read.tensor, graph_.nodes[node]);
      if (giver >= 0 && std::ranges::count(givers, giver) == 0) givers.push_back(giver);
    }
    std::ranges::sort(givers, std::greater{}, [&](int giver) { return groups_[giver].group.position; });
    return givers;
  }

  /// Whether the member's group is in the node's task, and so near that joining it keeps nothing alive for
  /// long.
  bool is_nearby(int member, int node) const {
    constexpr int kMostLaunchesBetween = 3;
    const int position = groups_[group_of_[member]].group.position;
    return graph_.nodes[member].pass == graph_.nodes[node].pass &&
           graph_.nodes[member].lane == graph_.nodes[node].lane &&
           launches_before_[node] - launches_before_[position] <= kMostLaunchesBetween;
  }

  /// The gradients of a layer's scale and biases are sums over the same rows, which can share a launch.
  std::optional<int> same_sums_before(int node) const {
    if (last_column_sum_ < 0 || nodes_.domain(last_column_sum_) != nodes_.domain(node) ||
        !is_nearby(last_column_sum_, node))
      return std::nullopt;
    return group_of_[last_column_sum_];
  }

  /// The groups nearby that read a large input of the node too. Together they read it once.
  std::vector<int> other_readers_of(int node) const {
    const int64_t elements = nodes_.domain(node).elements();
    std::vector<int> readers;
    for (const Read& read : nodes_.reads(node)) {
      const int reader = last_reader_[read.tensor];
      if (reader < 0 || graph_.type(read.tensor).elements() < elements || read.kind == Read::Kind::repeated)
        continue;
      if (is_nearby(reader, node) && groups_[group_of_[reader]].group.domain.elements() == elements)
        readers.push_back(group_of_[reader]);
    }
    return readers;
  }

  void place(int index) {
    const Node& node = graph_.nodes[index];
    Growing joined{.group = {.domain = nodes_.domain(index), .members = {index}, .position = index},
                   .size = {node.inputs.size() + node.outputs.size(),
                            reducer_of(node).empty() ? 0 : reducer_floats(node)}};
    const std::vector<int> givers = givers_of(index);
    std::vector<int> candidates = givers;
    std::ranges::copy(other_readers_of(index), std::back_inserter(candidates));
    if (const std::optional<int> sums = same_sums_before(index)) candidates.push_back(*sums);
    std::set<int> taken;
    for (const int candidate : candidates) {
      Growing& other = groups_[candidate];
      // A sealed group stays where it is, so it merges with nothing else.
      const bool may_merge = taken.empty() || !(joined.is_sealed || other.is_sealed);
      if (taken.contains(candidate) || !may_merge || !can_run_with(index, candidate)) continue;
      const std::optional<Domain> domain = joined_domain(index, joined, candidate);
      if (!domain) continue;
      taken.insert(candidate);
      joined.group.domain = *domain;
      joined.size = joined.size + other.size;
      joined.is_sealed = other.is_sealed;
      if (other.is_sealed) joined.group.position = other.group.position;
    }
    for (const int giver : givers) {
      if (!taken.contains(giver)) seal(giver);
    }
    for (const int group : taken)
      std::ranges::copy(std::exchange(groups_[group].group.members, {}),
                        std::back_inserter(joined.group.members));
    for (const int member : joined.group.members) group_of_[member] = static_cast<int>(groups_.size());
    groups_.push_back(std::move(joined));
    for (const Read& read : nodes_.reads(index)) last_reader_[read.tensor] = index;
    if (nodes_.domain(index).kind == Domain::Kind::columns) last_column_sum_ = index;
  }

  const FusibleNodes& nodes_;
  const Graph& graph_;
  std::vector<Growing> groups_;
  /// By node.
  std::vector<int> group_of_;
  std::vector<int> launches_before_;
  /// By tensor: a member.
  std::vector<int> last_reader_;
  int last_column_sum_ = -1;
};

}  // namespace

Grouping group_members(const FusibleNodes& nodes) { return choose_stored(nodes, Grouper(nodes).groups()); }

}  // namespace baton::gpu
