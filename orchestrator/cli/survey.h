// Before a run with owned data can be planned, its owners must join and say what their data is like. This
// listens for them with the run's own token, and sends them back to dial the run itself when it ends.
#pragma once

#include <cstdio>
#include <memory>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/cli/session.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/protocol/zmq_hub.h"

namespace baton {

class Survey {
 public:
  /// A new run needs a folder without one. It and a resumed run store the answers. A resumed run and an
  /// evaluation use stored ones. A prediction's files are new, so it always asks.
  enum class Occasion : uint8_t { new_run, resumed_run, evaluation, prediction };

  /// It listens only from the first question on, and tells `out` whom it waits for.
  Survey(std::filesystem::path folder, Occasion occasion, Listening listening, std::FILE* out);
  ~Survey();
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  /// Valid while this survey lasts.
  AskOwner asker() { return std::bind_front(&Survey::ask, this); }

 private:
  Description ask(const Experiment& experiment, const std::string& device, const Describe& request);

  Description wait_for_answer(const Experiment& experiment, const std::string& device,
                              const Describe& request);
  void open();
  Rendezvous rendezvous() const { return {folder_, identity_->token_file(), hub_->address()}; }
  void announce(const Experiment& experiment, const std::string& device);
  /// Returns whether the agent is admitted.
  bool greet(const Experiment& experiment, const AgentMessage& delivery, const Hello& hello);
  void send(const std::string& key, Message message) {
    hub_->send(key, {run_, 0, std::move(message), sessions_[key]});
  }

  std::filesystem::path folder_;
  Occasion occasion_;
  Listening listening_;
  std::FILE* out_;
  std::unique_ptr<FileLock> lock_;
  std::optional<RunIdentity> identity_;
  std::optional<ZmqHub> hub_;
  /// The run launches them again, with the same keys.
  std::optional<LaunchedAgents> agents_;
  std::set<std::string> launched_;
  uint64_t run_ = random_number();
  Bindings present_;
  std::map<std::string, uint64_t> sessions_;  ///< by key
  std::set<std::string> announced_;
};

}  // namespace baton
