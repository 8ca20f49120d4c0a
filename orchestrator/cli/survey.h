// Before a run with owned data can be planned, its owners must join and say what their data is like. This
// listens for them with the run's own token, and sends them back to dial the run itself when it ends.
#pragma once

#include <memory>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/protocol/hub.h"

namespace baton {

class Survey {
 public:
  /// It listens only from the first question on.
  explicit Survey(const RunArguments& arguments) : arguments_(arguments) {}
  ~Survey();
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  Description ask(const Experiment& experiment, const std::string& device, const Describe& request);

 private:
  void open(const Experiment& experiment);
  /// Returns whether the agent is admitted.
  bool greet(const Experiment& experiment, const Hub::Delivery& delivery, const Hello& hello);
  void send(const std::string& key, Message message) { hub_->send(key, {run_, 0, std::move(message)}); }

  const RunArguments& arguments_;
  std::unique_ptr<FileLock> lock_;
  std::optional<RunIdentity> identity_;
  std::optional<Hub> hub_;
  uint64_t run_ = random_number();
  Bindings present_;
};

}  // namespace baton
