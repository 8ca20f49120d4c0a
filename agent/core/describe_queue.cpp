#include "baton/agent/core/describe_queue.h"

#include <algorithm>

namespace baton {

std::optional<Description> DescribeQueue::ask(uint64_t run, Describe request) {
  Question question{run, std::move(request)};
  if (last_ && last_->question == question) return last_->description;
  if (std::ranges::count(waiting_, question) == 0) waiting_.push_back(std::move(question));
  return std::nullopt;
}

std::optional<Describe> DescribeQueue::start_next() {
  BATON_CHECK(!reading_);
  if (waiting_.empty()) return std::nullopt;
  reading_ = waiting_.front();
  last_.reset();
  return reading_->request;
}

bool DescribeQueue::finish(std::optional<Description> description) {
  BATON_CHECK(reading_.has_value());
  const bool is_awaited = std::erase(waiting_, *reading_) > 0;
  if (description) last_ = Answer{*std::move(reading_), *std::move(description)};
  reading_.reset();
  return is_awaited;
}

}  // namespace baton
