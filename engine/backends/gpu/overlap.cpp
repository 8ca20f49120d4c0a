#include "baton/engine/backends/gpu/overlap.h"

#include <algorithm>

namespace baton::gpu {
namespace {

/// For each stream, how many of its commands.
using StreamCounts = std::array<size_t, kStreams>;

class Spreader {
 public:
  Spreader(std::span<const Command* const> commands, int streams) : commands_(commands), streams_(streams) {}

  GraphNode place(size_t index) {
    StreamCounts needed{};
    for (int stream = 0; stream < streams_; ++stream) needed[stream] = needed_of(stream, index);
    GraphNode node{.work = &commands_[index]->work, .stream = choose(needed)};
    StreamCounts done = members_[node.stream].empty() ? StreamCounts{} : done_[members_[node.stream].back()];
    for (int stream = 0; stream < streams_; ++stream) {
      if (needed[stream] <= done[stream]) continue;
      const size_t awaited = node.waits_for.emplace_back(members_[stream][needed[stream] - 1]);
      for (int other = 0; other < streams_; ++other)
        done[other] = std::max(done[other], done_[awaited][other]);
    }
    members_[node.stream].push_back(index);
    done[node.stream] = members_[node.stream].size();
    done_.push_back(done);
    return node;
  }

 private:
  /// How many of the stream's commands must be done before this one. Those that lie far back count without a
  /// look, which bounds the search.
  size_t needed_of(int stream, size_t index) const {
    constexpr size_t kFarthest = 48;
    const std::vector<size_t>& members = members_[stream];
    size_t count = members.size();
    while (count > 0 && index - members[count - 1] <= kFarthest &&
           !conflict(commands_[members[count - 1]]->touches, commands_[index]->touches))
      --count;
    return count;
  }

  /// A command follows the latest one that it needs, unless another has followed that already. Then it takes
  /// the stream that has been idle for longest.
  int choose(const StreamCounts& needed) const {
    const auto last_use = [&](int stream) {
      return members_[stream].empty() ? 0 : members_[stream].back() + 1;
    };
    std::optional<int> followed;
    int idlest = 0;
    for (int stream = 0; stream < streams_; ++stream) {
      const bool needs_last = needed[stream] > 0 && needed[stream] == members_[stream].size();
      if (needs_last && (!followed || last_use(stream) > last_use(*followed))) followed = stream;
      if (last_use(stream) < last_use(idlest)) idlest = stream;
    }
    return followed.value_or(idlest);
  }

  std::span<const Command* const> commands_;
  int streams_;
  std::array<std::vector<size_t>, kStreams> members_;
  /// By command: what is sure to be done when it is.
  std::vector<StreamCounts> done_;
};

}  // namespace

bool conflict(const std::vector<Touch>& first, const std::vector<Touch>& second) {
  if (first.empty() || second.empty()) return true;
  const std::less<const std::byte*> before;
  for (const Touch& a : first) {
    for (const Touch& b : second) {
      if ((a.writes || b.writes) && before(a.begin, b.begin + b.bytes) && before(b.begin, a.begin + a.bytes))
        return true;
    }
  }
  return false;
}

std::vector<GraphNode> spread(std::span<const Command* const> commands, int streams) {
  BATON_CHECK(streams >= 1 && streams <= kStreams);
  Spreader spreader(commands, streams);
  std::vector<GraphNode> nodes;
  for (size_t index = 0; index < commands.size(); ++index) nodes.push_back(spreader.place(index));
  return nodes;
}

}  // namespace baton::gpu
