// How a caller follows one of this folder's calls, none of which prints anything.
#pragma once

#include <functional>

#include "baton/orchestrator/launch/web_entrance.h"
#include "baton/orchestrator/records/run_status.h"
#include "baton/orchestrator/schedule/run_schedule.h"
#include "baton/protocol/transport/address.h"

namespace baton {

/// How to reach a run that has begun to listen.
struct Invitation {
  /// The address in the join token.
  Address address;
  /// That of the live page and the metrics, which only training has.
  std::optional<Address> page;
  /// What to type on each device that joins by hand, by its name.
  std::map<std::string, std::string> instructions;
  /// Empty unless the run listens where some of its devices may not reach it.
  std::string advice;
  /// Of the browsers, by their names.
  std::map<std::string, JoinLink> links;
  Names remarks;
};

/// A run of training whose experiment is fully read. The references hold until the call returns.
struct TrainingView {
  const RunSchedule& schedule;
  /// What earlier starts of the run have done.
  RunStatus status;
  /// Gives a line on each device, as it is now.
  std::function<Names()> device_lines;
};

/// Its functions are called on the thread that made the call, and never on the one that sends heartbeats. So
/// a slow observer falls behind, and the run goes on. If one throws, the run fails with that error.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void on_warning(const Warning& /*warning*/) {}
  virtual void on_download(const Download& /*download*/) {}
  /// The call is about to write to its folder and start agents. Until now, killing the process lost nothing.
  virtual void on_start() {}
  virtual void on_listening(const Invitation& /*invitation*/) {}
  /// It comes before on_listening(), unless owners must first describe their data.
  virtual void on_training(const TrainingView& /*view*/) {}
  virtual void on_report(const Report& /*report*/) {}
};

inline DownloadWatcher downloads_to(Observer& observer) {
  return [&observer](const Download& download) { observer.on_download(download); };
}

}  // namespace baton
