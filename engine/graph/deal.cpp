#include "baton/engine/graph/deal.h"

#include <algorithm>
#include <numeric>

#include "baton/engine/graph/accumulation_order.h"

namespace baton {
namespace {

/// How many micro-batches each replica has taken. Times are compared as whole numbers, so that no processor's
/// rounding has a say.
class Loads {
 public:
  explicit Loads(const Ints& speeds) : speeds_(speeds.empty() ? Ints{1} : speeds), taken_(speeds_.size()) {}

  /// The replica that would be done first with so many more.
  int soonest(int64_t more) const {
    int best = 0;
    for (int other = 1; other < std::ssize(speeds_); ++other) {
      if ((taken_[other] + more) * speeds_[best] < (taken_[best] + more) * speeds_[other]) best = other;
    }
    return best;
  }
  void give(int replica, int64_t more) { taken_[replica] += more; }

  /// Finds when the last replica would be done if all micro-batches were dealt singly.
  void aim_at(int64_t micro_batches) {
    Loads best(speeds_);
    const int64_t together = std::accumulate(speeds_.begin(), speeds_.end(), int64_t{0});
    int64_t left = micro_batches;
    // One less than all leaves at least one to be dealt, and that one is the last to be done.
    for (int replica = 0; replica < std::ssize(speeds_); ++replica) {
      best.give(replica, (micro_batches - 1) * speeds_[replica] / together);
      left -= best.taken_[replica];
    }
    for (; left > 0; --left) {
      const int replica = best.soonest(1);
      best.give(replica, 1);
      aim_ = {best.taken_[replica], speeds_[replica]};
    }
  }
  /// Whether it would be done at most an eighth later than that.
  bool is_in_time(int replica, int64_t more) const {
    return 8 * (taken_[replica] + more) * aim_.speed <= 9 * aim_.micro_batches * speeds_[replica];
  }

 private:
  struct Time {
    int64_t micro_batches = 0;
    int64_t speed = 1;
  };

  Ints speeds_;
  Ints taken_;
  Time aim_;
};

}  // namespace

// Each portion goes to the replica that would be done with it first. So the replicas take turns, which keeps
// a pipeline's other stages fed in order.
Deal::Deal(const std::vector<Lane>& lanes, const Ints& speeds) {
  Loads loads(speeds);
  int all = 0;
  for (const Lane& lane : lanes) all += lane.micro_batches;
  loads.aim_at(all);
  int first = 0;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    const int end = first + lanes[lane].micro_batches;
    const auto size = static_cast<int>(accumulation_group(lanes[lane].micro_batches));
    for (; first < end; first = portions_.back().end()) {
      const int count = std::min(size, end - first);
      const int each = loads.is_in_time(loads.soonest(count), count) ? count : 1;
      for (int place = 0; place < count; place += each) {
        const int replica = loads.soonest(each);
        loads.give(replica, each);
        add({.lane = lane,
             .first = first + place,
             .count = each,
             .replica = replica,
             .group_first = first,
             .group_count = count});
      }
    }
  }
}

void Deal::add(const Portion& portion) {
  const bool continues = !portion.begins_group() && portions_.back().begins_group() &&
                         portions_.back().replica == portion.replica;
  if (continues) {
    portions_.back().count += portion.count;
  } else {
    portions_.push_back(portion);
  }
}

int Deal::index_of(int micro_batch) const {
  return static_cast<int>(std::ranges::upper_bound(portions_, micro_batch, {}, &Portion::first) -
                          portions_.begin()) -
         1;
}

std::vector<int> Deal::micro_batches_of(int replica) const {
  std::vector<int> own;
  for (const Portion& portion : portions_) {
    for (int place = 0; portion.replica == replica && place < portion.count; ++place)
      own.push_back(portion.first + place);
  }
  return own;
}

}  // namespace baton
