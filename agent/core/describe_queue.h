// The orchestrator's requests to describe owned data. Reading the files can take minutes, and a request is
// repeated after a redial or a lost message, so the files are read once and the answer is kept. Pure logic.
#pragma once

#include <deque>
#include <optional>

#include "baton/protocol/messages/data_messages.h"

namespace baton {

/// Lives as long as the agent stays in a run, across connections and generations.
class DescribeQueue {
 public:
  /// Returns the answer if it is known. Otherwise the request waits for its job, unless it does already.
  /// Files may change between two starts of an orchestrator, so an answer counts only within its `run`.
  std::optional<Description> ask(uint64_t run, Describe request);

  /// The request to read for next, if there is one. Its outcome must come to finish() before the next call.
  std::optional<Describe> start_next();
  bool has_requests() const { return !waiting_.empty(); }
  bool is_reading() const { return reading_.has_value(); }
  /// Takes the description, or nothing if the reading failed. Returns whether the orchestrator waits for it.
  bool finish(std::optional<Description> description);

  /// The connection is gone, and its requests with it. A reading that has begun goes on, and its answer is
  /// kept for when the request comes again.
  void forget_requests() { waiting_.clear(); }

 private:
  struct Question {
    uint64_t run = 0;
    Describe request;

    bool operator==(const Question&) const = default;
  };
  struct Answer {
    Question question;
    Description description;
  };

  /// Asked on this connection and not answered yet. The one that is being read stays here until it is.
  std::deque<Question> waiting_;
  std::optional<Question> reading_;
  /// Only the last, since the worker holds the data of one request.
  std::optional<Answer> last_;
};

}  // namespace baton
