// The shell that joins sockets, processes, checkpoint files and the clock to the coordinator.
#pragma once

#include <functional>
#include <memory>
#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/checkpoints/writer.h"
#include "baton/orchestrator/coordinator/coordinator.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/launch/launched_agents.h"
#include "baton/protocol/zmq_hub.h"

namespace baton {

/// Throws if another orchestrator has the folder.
std::unique_ptr<FileLock> lock_run_folder(const std::filesystem::path& folder);

class Session {
 public:
  /// Listens, and writes nothing yet. The program must outlive it.
  Session(const Program& program, const std::filesystem::path& folder, const Listening& listening);

  CheckpointStore& store() { return store_; }
  int64_t dropped_frames() const { return hub_->dropped_frames(); }

  /// It fills in what the options say of the run's identity. Throws if the checkpoint does not fit the model.
  void start_from(Coordinator::Options options);
  /// Writes the token, and returns the address in it.
  Address publish() const { return identity_.publish(hub_->address(), advertise_); }
  /// How to start the agents that join by hand.
  Names instructions() const;
  /// The same for one device; empty if Baton starts it.
  std::string instruction(const std::string& name) const;

  /// Launches the agents, and returns when the program has ended.
  Outcome run(const std::function<void(const Report&)>& record);
  /// The coordinator's clock, on which agents give their spans. It starts with `run`.
  double clock_s() const;

 private:
  Rendezvous rendezvous() const { return {folder_, identity_.token_file(), hub_->address()}; }
  void take(HubEvent& event);
  void handle(Coordinator::Event event);

  const Program& program_;
  const Experiment& experiment_;
  std::filesystem::path folder_;
  std::optional<Address> advertise_;
  double listening_ms_ = 0;
  RunIdentity identity_;
  FolderDisk disk_;
  CheckpointStore store_{disk_};
  CheckpointWriter writer_{store_};
  std::optional<ZmqHub> hub_;
  std::optional<Coordinator> coordinator_;
  std::optional<LaunchedAgents> agents_;
  std::function<void(const Report&)> record_;
  std::set<std::string> present_;
  std::optional<Outcome> outcome_;
};

/// Ends a command that has been interrupted.
struct Interruption : std::exception {};

/// Runs an evaluation, a prediction or only the measuring, and says on standard error whom it
/// waits for. Throws if it fails.
Outcome run_across_devices(const Program& program, const std::filesystem::path& folder,
                           const Listening& listening, const Coordinator::Options& start,
                           const std::function<void(const Report&)>& record);

}  // namespace baton
