// A phase's cached targets, by sample. It is filled in fixed blocks of consecutive samples, so that filling
// it again gives the same bits.
#pragma once

#include "baton/engine/model/cache_layout.h"
#include "baton/orchestrator/run/kept_caches.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

class TargetCache {
 public:
  /// It is full from the start if an earlier run has kept one that was filled with the same `arithmetic`, and
  /// then `answers` gets those that the teacher wrote. One that spills is a file in `folder` that has no
  /// name. The schedule, the segment and the answers must outlive it.
  TargetCache(const RunSchedule& schedule, const Segment& filling, std::string arithmetic,
              WrittenAnswers::Answers& answers, const std::filesystem::path& folder);

  const Segment& filling() const { return filling_; }
  /// The blocks before this one are whole.
  int64_t filled() const { return filled_; }
  bool is_full() const { return filled_ == filling_.end; }
  /// A cache that two kinds of arithmetic have filled is not kept, since no other run would fill it alike.
  void go_on_with(const std::string& arithmetic);
  /// Takes one result of a block. One that does not fit, or comes twice, changes nothing.
  void add(int64_t block, const TensorValue& result);
  /// What has happened to the kept file since the last call, for the user.
  std::string take_news() { return std::exchange(news_, {}); }

  bool has(const std::string& name) const { return layout_.columns.contains(name); }
  /// With zeros where the rows of tokens are padded up to that shape.
  Tensor gather(const std::string& name, std::span<const int64_t> rows, const Shape& shape) const;

 private:
  void keep();

  const Segment& filling_;
  CacheLayout layout_;
  std::string arithmetic_;
  WrittenAnswers::Answers& answers_;
  /// Empty if it is not to be kept.
  std::filesystem::path kept_file_;
  Tensor bytes_;
  int64_t filled_ = 0;
  std::map<int64_t, std::set<std::pair<int, std::string>>> arrived_;  ///< by block: micro-batches and names
  std::string news_;
};

}  // namespace baton
