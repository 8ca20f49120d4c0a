// Before a run with owned data can be planned, its owners must join and say what their data is like. This
// listens for them with the run's own token, and sends them back to dial the run itself when it ends.
#pragma once

#include <cstdio>
#include <memory>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/cli/session.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/protocol/hub.h"

namespace baton {

class Survey {
 public:
  /// It listens only from the first question on. `is_new` says that the folder must hold no run. It tells
  /// `out` whom it waits for.
  Survey(std::filesystem::path folder, bool is_new, Listening listening, std::FILE* out)
      : folder_(std::move(folder)), is_new_(is_new), listening_(std::move(listening)), out_(out) {}
  ~Survey();
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  /// Valid while this survey lasts.
  AskOwner asker() { return std::bind_front(&Survey::ask, this); }

 private:
  Description ask(const Experiment& experiment, const std::string& device, const Describe& request);

  void open(const Experiment& experiment);
  /// Returns whether the agent is admitted.
  bool greet(const Experiment& experiment, const Hub::Delivery& delivery, const Hello& hello);
  void send(const std::string& key, Message message) { hub_->send(key, {run_, 0, std::move(message)}); }

  std::filesystem::path folder_;
  bool is_new_;
  Listening listening_;
  std::FILE* out_;
  std::unique_ptr<FileLock> lock_;
  std::optional<RunIdentity> identity_;
  std::optional<Hub> hub_;
  uint64_t run_ = random_number();
  Bindings present_;
};

}  // namespace baton
