// Kernels that match priors to boxes, and pick the boxes that a detector has found. One thread takes a whole
// picture.
#include <utility>
#include "baton/engine/cpu/kernels.h"
#include "baton/engine/ops/boxes.h"

namespace baton::cpu {
namespace {

struct Ranked {
  float key = 0;
  std::int32_t prior = 0;

  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : prior < other.prior;
  }
};

/// One picture's rows of a detector's output.
struct Priors {
  const float* rows;
  int64_t count;
  int64_t width;

  Priors of(const float* batch, int64_t picture) const {
    return {batch + (picture * count * width), count, width};
  }
  const float* scores(int64_t prior) const { return rows + (prior * width); }
  const float* offsets(int64_t prior) const { return scores(prior + 1) - kPriorTail; }
  const float* edges(int64_t prior) const { return scores(prior + 1) - 4; }
  int64_t best_class(int64_t prior) const {
    return std::max_element(scores(prior) + 1, offsets(prior)) - scores(prior);
  }
  /// Never NaN, so that it can be sorted.
  float probability(int64_t prior, int64_t label) const {
    float sum = 0;
    for (const float* score = scores(prior); score < offsets(prior); ++score)
      sum += std::exp(*score - scores(prior)[label]);
    return sum >= 1 ? 1 / sum : 0;
  }
};

class Matcher {
 public:
  /// `matches` gets each prior's box, or -1. `best` has room for one for each box.
  Matcher(const Priors& priors, std::span<const float> boxes, int64_t* matches, Ranked* best)
      : priors_(priors), boxes_(boxes), matches_(matches), best_(best, boxes.size() / kBoxWidth) {}

  void match(float threshold) {
    std::fill_n(matches_, priors_.count, -1);
    for (size_t box = 0; box < best_.size(); ++box) find_best_prior(box);
    for (auto next = best_.begin();
         (next = std::min_element(best_.begin(), best_.end())) != best_.end() && next->key < 0;) {
      const Ranked taken = std::exchange(*next, {});
      matches_[taken.prior] = next - best_.begin();
      for (size_t box = 0; box < best_.size(); ++box) {
        if (best_[box].key < 0 && best_[box].prior == taken.prior) find_best_prior(box);
      }
    }
    for (size_t box = 0; box < best_.size(); ++box) {
      for (int64_t prior = 0; counts(box) && prior < priors_.count; ++prior) {
        // Those matched by their overlap alone are marked below -1 meanwhile, so that a better box can still
        // take them.
        const int64_t rival = -2 - matches_[prior];
        if (matches_[prior] < 0 && overlap(prior, box) > (rival < 0 ? threshold : overlap(prior, rival)))
          matches_[prior] = -2 - static_cast<int64_t>(box);
      }
    }
    std::transform(matches_, matches_ + priors_.count, matches_,
                   [](int64_t match) { return match < -1 ? -2 - match : match; });
  }

 private:
  bool counts(size_t box) const { return boxes_[box * kBoxWidth] >= 0 && boxes_[(box * kBoxWidth) + 1] == 0; }
  float overlap(int64_t prior, size_t box) const {
    return box_overlap(priors_.edges(prior), &boxes_[(box * kBoxWidth) + 2]);
  }

  void find_best_prior(size_t box) {
    best_[box] = {};
    for (std::int32_t prior = 0; counts(box) && prior < priors_.count; ++prior) {
      if (matches_[prior] < 0 && -overlap(prior, box) < best_[box].key)
        best_[box] = {-overlap(prior, box), prior};
    }
  }

  const Priors& priors_;
  std::span<const float> boxes_;
  int64_t* matches_;
  std::span<Ranked> best_;
};

/// Of the priors whose label is -1, makes background of the `wanted` that look least like it.
void mine_negatives(const Priors& priors, int64_t wanted, int64_t* labels, Ranked* order) {
  Ranked* end = order;
  for (std::int32_t prior = 0; wanted > 0 && prior < priors.count; ++prior) {
    if (labels[prior] < 0) *end++ = {priors.probability(prior, 0), prior};
  }
  Ranked* kept = order + std::min(wanted, end - order);
  std::nth_element(order, kept, end);
  for (const Ranked& negative : std::span(order, kept)) labels[negative.prior] = 0;
}

Kernel target(const KernelRequest& request, Machine machine) {
  const int64_t pictures = request.inputs[0].shape[0];
  const Priors shape{nullptr, request.inputs[0].shape[1], request.inputs[0].shape[2]};
  const int64_t most_boxes = request.inputs[1].shape[1];
  const int64_t room = std::max(shape.count, most_boxes);
  const float threshold = request.attributes.real("overlap");
  const float ratio = request.attributes.real("negatives");
  return {[=](const KernelCall& call) {
            machine.pool->for_each(pictures, [&](int64_t picture, int /*thread*/) {
              const Priors priors = shape.of(call.in(0), picture);
              const std::span boxes(call.in(1) + (picture * most_boxes * kBoxWidth), most_boxes * kBoxWidth);
              int64_t* labels = call.out<int64_t>(0) + (picture * priors.count);
              float* offsets = call.out(1) + (picture * priors.count * 4);
              Ranked* scratch = reinterpret_cast<Ranked*>(call.scratch) + (picture * room);
              Matcher(priors, boxes, labels, scratch).match(threshold);
              std::fill_n(offsets, priors.count * 4, 0.0F);
              float positives = 0;
              for (int64_t prior = 0; prior < priors.count; ++prior) {
                if (labels[prior] < 0) continue;
                const float* box = &boxes[labels[prior] * kBoxWidth];
                encode_offsets(priors.edges(prior), box + 2, offsets + (prior * 4));
                labels[prior] = convert_element<int64_t>(box[0]) + 1;
                ++positives;
              }
              mine_negatives(
                  priors,
                  ratio > 0 || positives == 0 ? static_cast<int64_t>(ratio * positives) : priors.count,
                  labels, scratch);
              call.out(2)[picture] = positives > 0 ? 1 / positives : 0;
            });
          },
          pictures * room * sizeof(Ranked)};
}

Kernel detection(const KernelRequest& request, Machine machine) {
  const int64_t pictures = request.inputs[0].shape[0];
  const Priors shape{nullptr, request.inputs[0].shape[1], request.inputs[0].shape[2]};
  const int64_t room = request.attributes.integer("most") * kBoxWidth;
  const float least_score = request.attributes.real("least_score");
  const float threshold = request.attributes.real("overlap");
  return {
      [=](const KernelCall& call) {
        machine.pool->for_each(pictures, [&](int64_t picture, int /*thread*/) {
          const Priors priors = shape.of(call.in(0), picture);
          Ranked* order = reinterpret_cast<Ranked*>(call.scratch) + (picture * priors.count);
          Ranked* end = order;
          for (std::int32_t prior = 0; prior < priors.count; ++prior) {
            if (const float score = priors.probability(prior, priors.best_class(prior)); score >= least_score)
              *end++ = {-score, prior};
          }
          std::sort(order, end);
          float* found = call.out() + (picture * room);
          float* next = found;
          for (const Ranked* candidate = order; candidate < end && next < found + room; ++candidate) {
            next[0] = static_cast<float>(priors.best_class(candidate->prior) - 1);
            next[1] = -candidate->key;
            decode_offsets(priors.edges(candidate->prior), priors.offsets(candidate->prior), next + 2);
            const float* better = found;
            while (better < next && (better[0] != next[0] || box_overlap(better + 2, next + 2) < threshold))
              better += kBoxWidth;
            if (better == next) next += kBoxWidth;
          }
          std::fill(next, found + room, -1.0F);
        });
      },
      pictures * shape.count * sizeof(Ranked)};
}

}  // namespace

KernelTable box_kernels() { return {{"MultiboxTarget", target}, {"MultiboxDetection", detection}}; }

}  // namespace baton::cpu
