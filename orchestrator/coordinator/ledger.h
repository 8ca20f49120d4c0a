// Turns the devices' results for each order into reports on steps and evaluations.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "baton/orchestrator/coordinator/reports.h"
#include "baton/orchestrator/planner/program.h"

namespace baton {

class Ledger {
 public:
  /// The run goes on after `step`.
  explicit Ledger(const Program& program, int64_t step = 0) : program_(program), step_(step) { rewind(step); }

  /// Goes back to just after `step`, and forgets the orders that are out. What is then done again is not
  /// reported again.
  void rewind(int64_t step);
  /// The next step's time does not include what happens until its order goes out.
  void pause() { last_done_ms_.reset(); }
  /// Orders before this one have been reported.
  int64_t reported() const { return reported_; }

  /// Orders before this one are done on every device.
  int64_t done() const { return done_; }
  int64_t issued() const { return done_ + std::ssize(open_); }
  /// The last training step that has been reported.
  int64_t step() const { return step_; }

  /// Notes that the next order went out to these devices.
  void issue(double now_ms, const Names& devices, Sums counts, int64_t samples);
  /// Takes one device's result, and returns the reports that it completes. A repeated result changes nothing.
  std::vector<Report> record(double now_ms, const std::string& device, const OrderDone& result);
  /// An error, once the loss has stayed non-finite for too long.
  std::optional<Error> divergence() const;

 private:
  struct Open {
    std::set<std::string> awaited;
    Sums counts;
    int64_t samples = 0;
    Sums sums;
    double gradient_norm = 0;
  };

  std::optional<Report> close(double now_ms, const Open& order);
  Scores score(const Objective& objective, const std::string& model) const;

  const Program& program_;
  std::map<int64_t, Open> open_;
  int64_t done_ = 0;
  int64_t reported_ = 0;
  int64_t step_ = 0;
  std::optional<double> last_done_ms_;
  int64_t non_finite_steps_ = 0;
  Sums test_sums_;
  Sums test_counts_;
};

}  // namespace baton
