// Matches priors to true boxes, and picks the boxes that a detector has found, one picture at a time. Every
// back end runs this code.
#pragma once

#include <utility>
#include "baton/engine/base/attributes.h"
#include "baton/engine/primitives/boxes.h"
#include "baton/engine/primitives/formulas.h"
#include "baton/engine/primitives/sorting.h"

namespace baton {

struct Ranked {
  float key = 0;
  std::int32_t prior = 0;

  BATON_PORTABLE bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : prior < other.prior;
  }
};

/// One picture's rows of a detector's output.
struct Priors {
  const float* rows;
  int64_t count;
  int64_t width;

  BATON_PORTABLE Priors of(const float* batch, int64_t picture) const {
    return {batch + (picture * count * width), count, width};
  }
  BATON_PORTABLE const float* scores(int64_t prior) const { return rows + (prior * width); }
  BATON_PORTABLE const float* offsets(int64_t prior) const { return scores(prior + 1) - kPriorTail; }
  BATON_PORTABLE const float* edges(int64_t prior) const { return scores(prior + 1) - 4; }
  BATON_PORTABLE int64_t best_class(int64_t prior) const {
    return std::max_element(scores(prior) + 1, offsets(prior)) - scores(prior);
  }
  /// Never NaN, so that it can be sorted.
  BATON_PORTABLE float probability(int64_t prior, int64_t label) const {
    float sum = 0;
    for (const float* score = scores(prior); score < offsets(prior); ++score)
      sum += formula::rounded<elementary::exp>(*score - scores(prior)[label]);
    return sum >= 1 ? 1 / sum : 0;
  }
};

class Matcher {
 public:
  /// `matches` gets each prior's box, or -1. `best` has room for one for each box.
  BATON_PORTABLE Matcher(const Priors& priors, std::span<const float> boxes, int64_t* matches, Ranked* best)
      : priors_(priors), boxes_(boxes), matches_(matches), best_(best, boxes.size() / kBoxWidth) {}

  BATON_PORTABLE void match(float threshold) {
    for (int64_t prior = 0; prior < priors_.count; ++prior) matches_[prior] = -1;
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
    for (int64_t* match = matches_; match < matches_ + priors_.count; ++match)
      *match = *match < -1 ? -2 - *match : *match;
  }

 private:
  BATON_PORTABLE bool counts(size_t box) const {
    return boxes_[box * kBoxWidth] >= 0 && boxes_[(box * kBoxWidth) + 1] == 0;
  }
  BATON_PORTABLE float overlap(int64_t prior, size_t box) const {
    return box_overlap(priors_.edges(prior), &boxes_[(box * kBoxWidth) + 2]);
  }

  BATON_PORTABLE void find_best_prior(size_t box) {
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

struct ByRank {
  BATON_PORTABLE bool operator()(const Ranked& a, const Ranked& b) const { return a < b; }
};

/// MultiboxTarget.
struct TargetMaker {
  struct Buffers {
    const float* output;
    const float* boxes;
    int64_t* labels;
    float* offsets;
    float* scales;
    Ranked* scratch;
  };

  TargetMaker(const std::vector<TensorType>& inputs, const Attributes& attributes)
      : pictures(inputs[0].shape[0]),
        shape{nullptr, inputs[0].shape[1], inputs[0].shape[2]},
        most_boxes(inputs[1].shape[1]),
        room(std::max(shape.count, most_boxes)),
        threshold(attributes.real("overlap")),
        ratio(attributes.real("negatives")) {}

  size_t scratch_bytes() const { return pictures * room * sizeof(Ranked); }

  BATON_PORTABLE void operator()(const Buffers& all, int64_t picture) const {
    const Priors priors = shape.of(all.output, picture);
    const std::span boxes(all.boxes + (picture * most_boxes * kBoxWidth), most_boxes * kBoxWidth);
    int64_t* labels = all.labels + (picture * priors.count);
    float* offsets = all.offsets + (picture * priors.count * 4);
    Ranked* scratch = all.scratch + (picture * room);
    Matcher(priors, boxes, labels, scratch).match(threshold);
    for (int64_t i = 0; i < priors.count * 4; ++i) offsets[i] = 0;
    float positives = 0;
    for (int64_t prior = 0; prior < priors.count; ++prior) {
      if (labels[prior] < 0) continue;
      const float* box = &boxes[labels[prior] * kBoxWidth];
      encode_offsets(priors.edges(prior), box + 2, offsets + (prior * 4));
      labels[prior] = convert_element<int64_t>(box[0]) + 1;
      ++positives;
    }
    mine_negatives(priors,
                   ratio > 0 || positives == 0 ? static_cast<int64_t>(ratio * positives) : priors.count,
                   labels, scratch);
    all.scales[picture] = positives > 0 ? 1 / positives : 0;
  }

  /// Of the priors whose label is -1, makes background of the `wanted` that look least like it.
  BATON_PORTABLE static void mine_negatives(const Priors& priors, int64_t wanted, int64_t* labels,
                                            Ranked* order) {
    int64_t count = 0;
    for (std::int32_t prior = 0; wanted > 0 && prior < priors.count; ++prior) {
      if (labels[prior] < 0) order[count++] = {priors.probability(prior, 0), prior};
    }
    for (Heap<Ranked, ByRank> heap(order, count, {}); wanted > 0 && !heap.empty(); --wanted)
      labels[heap.take().prior] = 0;
  }

  int64_t pictures;
  Priors shape;
  int64_t most_boxes;
  int64_t room;
  float threshold;
  float ratio;
};

/// MultiboxDetection.
struct BoxFinder {
  BoxFinder(const std::vector<TensorType>& inputs, const Attributes& attributes)
      : pictures(inputs[0].shape[0]),
        shape{nullptr, inputs[0].shape[1], inputs[0].shape[2]},
        room(attributes.integer("most") * kBoxWidth),
        least_score(attributes.real("least_score")),
        threshold(attributes.real("overlap")) {}

  size_t scratch_bytes() const { return pictures * shape.count * sizeof(Ranked); }

  BATON_PORTABLE void operator()(const float* output, float* boxes, Ranked* scratch, int64_t picture) const {
    const Priors priors = shape.of(output, picture);
    Ranked* order = scratch + (picture * priors.count);
    int64_t count = 0;
    for (std::int32_t prior = 0; prior < priors.count; ++prior) {
      if (const float score = priors.probability(prior, priors.best_class(prior)); score >= least_score)
        order[count++] = {-score, prior};
    }
    float* found = boxes + (picture * room);
    float* next = found;
    for (Heap<Ranked, ByRank> heap(order, count, {}); !heap.empty() && next < found + room;) {
      const Ranked candidate = heap.take();
      next[0] = static_cast<float>(priors.best_class(candidate.prior) - 1);
      next[1] = -candidate.key;
      decode_offsets(priors.edges(candidate.prior), priors.offsets(candidate.prior), next + 2);
      const float* better = found;
      while (better < next && (better[0] != next[0] || box_overlap(better + 2, next + 2) < threshold))
        better += kBoxWidth;
      if (better == next) next += kBoxWidth;
    }
    while (next < found + room) *next++ = -1;
  }

  int64_t pictures;
  Priors shape;
  int64_t room;
  float least_score;
  float threshold;
};

}  // namespace baton
