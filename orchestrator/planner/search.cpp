#include "baton/orchestrator/planner/search.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

namespace baton {
namespace {

using Slices = std::vector<Slice>;

/// Tries every placement if there are few, and else searches by simulated annealing.
class Annealer {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed)
  Annealer(Estimator& estimator, int pieces, std::vector<int> candidates, const std::vector<Pin>& pins,
           int frozen_pieces)
      : estimator_(estimator),
        pieces_(pieces),
        frozen_pieces_(frozen_pieces),
        candidates_(std::move(candidates)),
        pins_(pins) {
    std::ranges::stable_sort(candidates_, {},
                             [&](int device) { return estimator.work_before(device, pieces); });
  }

  const Slices& best() const { return best_; }

  /// With one device for each stage.
  void search_cuts() {
    if (count_choices() <= kMostMoves) {
      Slices slices;
      try_all(slices);
      return;
    }
    std::vector<std::pair<double, Slices>> starts;
    Slices fastest;
    for (const int device : candidates_) {
      fastest.push_back({device, pieces_});
      for (Slices start : {Slices{{device, pieces_}}, fastest}) {
        share_by_speed(start);
        starts.emplace_back(weigh(start), start);
      }
    }

    const int64_t devices = std::ssize(candidates_);
    const int64_t moves = usual_moves();
    anneal(std::ranges::min(starts, {}, [](const auto& start) { return start.first; }).second, moves, 0.1);
    // With unequal links, another order of the devices can be far from any small change.
    const int64_t walks = std::min(devices * devices * (devices - 1) / 2, kMostMoves / moves);
    for (int64_t walk = 0; walk < walks; ++walk) {
      share_by_speed(fastest);
      anneal(fastest, moves, 0.2);
      for (size_t index = 1; index < fastest.size(); ++index)
        std::swap(fastest[index], fastest[below(index + 1)]);
    }
    anneal(best_free_, moves, 0.01);
  }

  /// It starts from the fastest devices in every number of equal teams, and from the best placement so far.
  void search_replicas(int most_replicas) {
    std::vector<int> able = candidates_;
    std::erase_if(able, [&](int device) { return estimator_.owns_data(device); });
    if (most_replicas < 2 || able.size() < 2) return;
    most_replicas_ = most_replicas;
    std::pair<double, Slices> best_start{INFINITY, {}};
    for (int used = 2; used <= std::ssize(able); used += 1 + (used / 16)) {
      for (auto stages = static_cast<int>(ceil_div(used, most_replicas));
           stages <= std::min(used / 2, pieces_); stages += 1 + (stages / 8)) {
        Slices start;
        for (int index = 0; index < stages; ++index) start.push_back({able[index]});
        for (int index = stages; index < used; ++index) start[index % stages].others.push_back(able[index]);
        share_by_speed(start);
        if (const double value = weigh(start); value < best_start.first) best_start = {value, start};
      }
    }
    // A few devices have few placements.
    const int64_t moves = std::min(usual_moves(), 100 * std::ssize(able) * std::ssize(able));
    if (!best_start.second.empty()) anneal(best_start.second, moves, 0.1);
    anneal(best_free_, moves, 0.03);
  }

 private:
  static constexpr int64_t kMostMoves = 50'000;

  int64_t usual_moves() const {
    return std::min(kMostMoves, 10 * std::ssize(candidates_) * (pieces_ + std::ssize(candidates_)));
  }
  size_t below(size_t count) { return random_() % count; }
  double uniform() { return static_cast<double>(random_() >> 11U) * 0x1p-53; }
  double work_before(int end) const { return estimator_.work_before(candidates_[0], end); }

  double count_choices() const {
    double total = 0;
    double orders = 1;
    double cuts = 1;
    for (int stages = 1; stages <= std::min<int64_t>(pieces_, std::ssize(candidates_)); ++stages) {
      orders *= static_cast<double>(std::ssize(candidates_) - stages + 1);
      total += orders * cuts;
      cuts *= static_cast<double>(pieces_ - stages) / stages;
    }
    return total;
  }

  void try_all(Slices& slices) {
    const int begin = slices.empty() ? 0 : slices.back().end;
    if (begin == pieces_) {
      weigh(slices);
      return;
    }
    // The last device must take all the pieces that are left.
    const bool is_last_device = slices.size() + 1 == candidates_.size();
    const int least_end = is_last_device ? pieces_ : begin + 1;
    for (const int device : candidates_) {
      if (std::ranges::count(slices, device, &Slice::device) > 0) continue;
      for (int end = pieces_; end >= least_end; --end) {
        slices.push_back({device, end});
        try_all(slices);
        slices.pop_back();
      }
    }
  }

  /// The cut that comes nearest to this much work.
  int cut_at(double work_s) const {
    const auto ends = std::views::iota(0, pieces_);
    const auto above = static_cast<int>(
        std::ranges::lower_bound(ends, work_s, {}, [&](int end) { return work_before(end); }) - ends.begin());
    return above > 0 && work_s - work_before(above - 1) < work_before(above) - work_s ? above - 1 : above;
  }

  void share_by_speed(Slices& slices) const {
    const auto speed_of = [&](const Slice& slice) {
      double speed = 0;
      for (int replica = 0; replica < slice.replicas(); ++replica)
        speed += 1 / std::max(estimator_.work_before(slice.replica(replica), pieces_), 1e-12);
      return speed;
    };
    double total = 0;
    for (const Slice& slice : slices) total += speed_of(slice);
    double before = 0;
    for (Slice& slice : slices) {
      before += speed_of(slice);
      slice.end = cut_at(before / total * work_before(pieces_));
    }
    slices.back().end = pieces_;
  }

  /// Scores a placement, and remembers it if it is the best so far. The step time is flat while a stage that
  /// is not the slowest changes, so the score also follows the sum of all loads' squares.
  double weigh(const Slices& free) {
    overlay(free, pins_, placed_);
    const double whole = weigh_placed(free, 1);
    // Frozen layers can work on the next step while their device waits, but only as a stage of their own.
    // That takes memory, so it must gain something.
    constexpr double kHandicap = 1.02;
    const auto both = std::ranges::lower_bound(placed_, frozen_pieces_, {}, &Slice::end);
    if (frozen_pieces_ == 0 || both->end == frozen_pieces_) return whole;
    placed_.insert(both, Slice(*both))->end = frozen_pieces_;
    return std::min(whole, weigh_placed(free, kHandicap));
  }

  double weigh_placed(const Slices& free, double handicap) {
    const Estimate& estimate = estimator_.estimate(placed_);
    const double value = handicap * score(estimate);
    if (value < best_score_) {
      best_score_ = value;
      best_ = placed_;
      best_free_ = free;
    }
    double squares = 0;
    for (const Estimate::Load& load : estimate.devices) squares += load.busy_s * load.busy_s;
    return std::log(value + (0.1 * std::sqrt(squares)));
  }

  /// Moves one cut, or a run of them by the same amount of work.
  void shift(Slices& slices) {
    const size_t first = below(slices.size() - 1);
    const double reach = static_cast<double>(pieces_) / static_cast<double>(slices.size());
    const int step = static_cast<int>(std::pow(2 * reach, uniform())) * (below(2) == 0 ? 1 : -1);
    const int moved = std::clamp(slices[first].end + (step == 0 ? 1 : step), 0, pieces_);
    const double by_s = work_before(moved) - work_before(slices[first].end);
    slices[first].end = moved;
    const size_t last = below(3) == 0 ? first + below(slices.size() - 1 - first) : first;
    for (size_t index = first + 1; index <= last; ++index)
      slices[index].end = cut_at(work_before(slices[index].end) + by_s);
  }

  /// Takes the device from the stage `used`, if it has one, and gives it a new stage or a part in that `at`.
  void change_teams(Slices& slices, Slices::iterator at, Slices::iterator used, int device) {
    const bool may_join = used != at && at->replicas() < most_replicas_ && !estimator_.owns_data(device) &&
                          !estimator_.owns_data(at->device);
    const bool joins = may_join && below(4) > 0;
    if (used != slices.end() && used->others.empty()) {
      if (!joins) return;
      at->others.push_back(device);
      slices.erase(used);
      return;
    }
    if (used != slices.end()) {
      if (used->device == device) std::swap(used->device, used->others.back());
      std::erase(used->others, device);
    }
    if (joins) {
      at->others.push_back(device);
    } else if (below(2) == 0) {
      const int begin = at == slices.begin() ? 0 : (at - 1)->end;
      const int cut = begin + static_cast<int>(below(at->end - begin + 1));
      // The new stage takes either half.
      if (below(2) == 0) {
        slices.insert(at, {device, cut});
      } else {
        const int end = std::exchange(at->end, cut);
        slices.insert(at + 1, {device, end});
      }
    }
  }

  /// Drops a stage, swaps two devices, replaces a device, or splits a stage with an unused device.
  void regroup(Slices& slices) {
    const auto at = slices.begin() + static_cast<int64_t>(below(slices.size()));
    const int device = candidates_[below(candidates_.size())];
    const auto used = std::ranges::find_if(slices, [&](const Slice& slice) { return slice.has(device); });
    const bool has_team = !at->others.empty() || (used != slices.end() && !used->others.empty());
    if (has_team || (most_replicas_ > 1 && below(2) == 0)) {
      change_teams(slices, at, used, device);
    } else if (used == at && slices.size() > 1) {
      slices.erase(at);
    } else if (used != slices.end()) {
      std::swap(used->device, at->device);
    } else if (below(2) == 0) {
      at->device = device;
    } else {
      const int begin = at == slices.begin() ? 0 : (at - 1)->end;
      Slice added{.device = device};
      // The new device takes either half of the stage.
      if (below(2) != 0) std::swap(added.device, at->device);
      added.end = begin + static_cast<int>(below(at->end - begin + 1));
      slices.insert(at, added);
    }
    if (below(2) == 0) share_by_speed(slices);
  }

  /// Removes the stages that a move has left without a piece.
  void tidy(Slices& slices) const {
    slices.back().end = pieces_;
    int before = 0;
    std::erase_if(slices, [&](const Slice& slice) {
      const bool is_empty = slice.end <= before;
      before = std::max(before, slice.end);
      return is_empty;
    });
  }

  void anneal(Slices current, int64_t moves, double heat) {
    constexpr double kCoolest = 0.001;
    tidy(current);
    double value = weigh(current);
    Slices next;
    for (int64_t move = 0; move < moves; ++move) {
      next = current;
      if (next.size() > 1 && below(4) > 0) {
        shift(next);
      } else {
        regroup(next);
      }
      tidy(next);
      const double tried = weigh(next);
      const double temperature =
          heat * std::pow(kCoolest / heat, static_cast<double>(move) / static_cast<double>(moves));
      if (tried > value - (temperature * std::log(1 - uniform()))) continue;
      value = tried;
      current.swap(next);
    }
  }

  Estimator& estimator_;
  int pieces_;
  int frozen_pieces_;
  /// The fastest first.
  std::vector<int> candidates_;
  const std::vector<Pin>& pins_;
  int most_replicas_ = 1;
  // Its seed is fixed, because plans must repeat.
  std::mt19937_64 random_;
  Slices placed_;
  Slices best_;
  Slices best_free_;
  double best_score_ = INFINITY;
};

}  // namespace

void overlay(std::span<const Slice> free, const std::vector<Pin>& pins, std::vector<Slice>& result) {
  result.clear();
  auto pin = pins.begin();
  auto slice = free.begin();
  for (int at = 0; at < free.back().end; at = result.back().end) {
    while (slice->end <= at) ++slice;
    Slice next = *slice;
    if (pin != pins.end() && pin->begin <= at) {
      next = pin->slice;
      ++pin;
    } else if (pin != pins.end()) {
      next.end = std::min(next.end, pin->begin);
    }
    // Neighbours on one device become one stage.
    if (!result.empty() && result.back().has_devices_of(next)) result.pop_back();
    result.push_back(next);
  }
}

double score(const Estimate& estimate) {
  constexpr double kEachDevice = 0.01;
  constexpr double kUnfitS = 1e4;
  const auto used =
      std::ranges::count_if(estimate.devices, [](const Estimate::Load& load) { return load.bytes > 0; });
  const double misfit = estimate.excess + estimate.lacking;
  return (estimate.step_s * (1 + (kEachDevice * static_cast<double>(used)))) +
         (misfit > 0 ? kUnfitS * (0.1 + misfit) : 0);
}

std::vector<Slice> search(Estimator& estimator, int pieces, const std::vector<int>& candidates,
                          const std::vector<Pin>& pins, const Freedom& freedom) {
  Annealer annealer(estimator, pieces, candidates, pins, freedom.frozen_pieces);
  annealer.search_cuts();
  annealer.search_replicas(freedom.most_replicas);
  return annealer.best();
}

}  // namespace baton
