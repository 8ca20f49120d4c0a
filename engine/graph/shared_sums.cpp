#include "baton/engine/graph/shared_sums.h"

#include <algorithm>
#include <map>
#include <utility>

#include "baton/engine/graph/accumulation_order.h"
#include "baton/engine/graph/cut_name.h"
#include "baton/engine/graph/primitive.h"

namespace baton {
namespace {

// Nothing hides the last bucket's way, so the buckets get smaller towards it. Each costs messages, so there
// are never more than 14 in a lane.
void divide_into_buckets(const Graph& graph, std::vector<Output>& partials) {
  constexpr size_t kPartsOfTheRest = 4;
  const auto moment_of = [&](const Output& partial) {
    const Node& sum = graph.nodes.at(graph.tensors[partial.tensor].producer);
    return std::pair(sum.lane, sum.pass);
  };
  std::ranges::stable_sort(partials, {}, moment_of);
  int buckets = 0;
  for (int lane = 0; lane < std::ssize(graph.lanes); ++lane) {
    const auto own = std::ranges::equal_range(
        partials, lane, {}, [&](const Output& partial) { return moment_of(partial).first; });
    size_t rest = 0;
    for (const Output& partial : own) rest += graph.type(partial.tensor).bytes();
    const auto least = static_cast<size_t>(SumLayout::least_bucket_bytes(static_cast<double>(rest)));
    size_t room = 0;
    for (Output& partial : own) {
      if (room == 0) {
        ++buckets;
        room = std::max(least, rest / kPartsOfTheRest);
      }
      partial.bucket = buckets - 1;
      const size_t bytes = graph.type(partial.tensor).bytes();
      room -= std::min(room, bytes);
      rest -= bytes;
    }
  }
}

}  // namespace

Graph share_sums(Graph graph) {
  std::map<TensorId, TensorId> totals;
  std::vector<Output> partials;
  const auto read_total = [&](TensorId& id) {
    if (const auto total = totals.find(id); total != totals.end()) id = total->second;
  };
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, read_total);
    if (node.primitive->name != "Accumulate") continue;
    // Without a count it has no groups of its own, and so no second output.
    node.attributes.erase("count");
    node.outputs.resize(1);
    const TensorId sum = node.outputs[0];
    const std::string name = CutName{CutName::Kind::total, std::to_string(sum)}.text();
    totals[sum] =
        graph.add_tensor({.name = name, .type = graph.type(sum), .role = Role::input, .ready = Pass::finish});
    partials.push_back({.kind = OutputKind::partial, .name = name, .tensor = sum});
  }
  for (Output& output : graph.outputs) read_total(output.tensor);
  divide_into_buckets(graph, partials);
  graph.outputs.insert(graph.outputs.end(), partials.begin(), partials.end());
  return prune(graph);
}

std::string partial_slice_name(int portion, int bucket) {
  return CutName{CutName::Kind::partial, fmt::format("{}.{}", portion, bucket)}.text();
}

std::string total_slice_name(int bucket, int replica) {
  return CutName{CutName::Kind::total, fmt::format("{}.{}", bucket, replica)}.text();
}

double SumLayout::least_bucket_bytes(double all_bytes) {
  constexpr double kLeastBytes = 256 << 10;
  constexpr double kMostPartsOfAll = 64;
  return std::min(all_bytes, std::max(kLeastBytes, all_bytes / kMostPartsOfAll));
}

std::vector<SumLayout> SumLayout::all_of(const Graph& graph, int replicas) {
  std::vector<SumLayout> layouts;
  for (const Output& output : graph.outputs) {
    if (output.kind != OutputKind::partial) continue;
    const TensorInfo& tensor = graph.tensors[output.tensor];
    const Node& node = graph.nodes.at(tensor.producer);
    if (output.bucket == std::ssize(layouts)) layouts.push_back(SumLayout(node.lane, replicas));
    BATON_CHECK(node.primitive->name == "Accumulate" && output.bucket + 1 == std::ssize(layouts) &&
                node.lane == layouts.back().lane_);
    SumLayout& layout = layouts.back();
    layout.sums_.push_back({.name = output.name,
                            .shape = tensor.type.shape,
                            .decay = node.attributes.real("decay"),
                            .first = layout.slicing().elements,
                            .end = layout.slicing().elements + tensor.type.elements()});
    layout.slicing_.elements = layout.sums_.back().end;
  }
  return layouts;
}

void SumLayout::add(int replica, const Deal::Portion& portion, const Tensor& slice, Running& running) const {
  if (portion.begins_group()) {
    running.group = slice;
  } else {
    add_later(replica, running.group, slice, portion.count);
  }
  if (!portion.ends_group()) return;
  const Tensor group = std::exchange(running.group, {});
  if (running.total.defined()) {
    add_later(replica, running.total, group, portion.group_count);
  } else {
    running.total = group;
  }
}

void SumLayout::add_later(int replica, const Tensor& earlier, const Tensor& later, int micro_batches) const {
  const std::span<float> total = earlier.values<float>();
  const std::span<const float> group = later.values<float>();
  const int64_t start = slicing_.start(replica);
  BATON_CHECK(std::ssize(total) == slicing_.size(replica) && group.size() == total.size());
  for (const Sum& sum : sums_) {
    const float kept = decay_over_group(sum.decay, micro_batches);
    const int64_t end = std::min<int64_t>(sum.end - start, std::ssize(total));
    for (int64_t i = std::max<int64_t>(sum.first - start, 0); i < end; ++i)
      total[i] = (total[i] * kept) + group[i];
  }
}

}  // namespace baton
