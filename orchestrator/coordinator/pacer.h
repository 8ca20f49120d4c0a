// Spaces checkpoints so that they take a small, fixed share of the time.
#pragma once

#include <cstdint>
#include <optional>

namespace baton {

class Pacer {
 public:
  /// Whether to ask for the next checkpoint now.
  bool is_due() const { return !watch_ && trained_ms_ >= interval_ms(); }
  /// Of training, from one checkpoint to the next.
  double interval_ms() const;

  /// What sending a snapshot should take, by the speed of the links.
  void expect_upload(double upload_ms) { upload_ms_ = upload_ms; }
  void ordered(std::int64_t step);
  /// Each step that is done, replayed or not, with the time since the one before.
  void step_done(double now_ms, std::int64_t step, double took_ms);
  /// The write has ended, well or not.
  void stored(double now_ms);
  /// The plan has ended, so the checkpoint on its way tells nothing.
  void interrupt() { watch_.reset(); }

 private:
  /// One checkpoint, from its order to the first step after it is on disk.
  struct Watch {
    std::int64_t step = 0;
    std::optional<double> taken_ms;
    std::optional<double> stored_ms;
    double delay_ms = 0;  ///< what the steps meanwhile took beyond the usual
  };

  std::optional<Watch> watch_;
  double trained_ms_ = 0;
  double usual_step_ms_ = 0;
  double delay_ms_ = 0;
  double latency_ms_ = 0;
  double upload_ms_ = 0;
  int steps_ = 0;
  int checkpoints_ = 0;
};

}  // namespace baton
