// One stay of a browser's tab in a run. The page's worker calls turn() again and again, and lets the browser
// deliver messages in between, since nothing here may wait.
#pragma once

#include "baton/agent/shell/run_state_folder.h"
#include "baton/agent/shell/shell.h"
#include "baton/agent/web/tab_engine.h"
#include "baton/protocol/transport/link_mesh.h"
#include "baton/protocol/transport/web_carrier.h"

namespace baton {

struct TabOptions {
  std::string name;
  std::string token;
  std::filesystem::path state;
  /// The folders that its owner has picked.
  std::vector<std::filesystem::path> data;
  bool has_common_arithmetic = false;
  std::function<std::unique_ptr<WebSocket>()> open_socket;
  std::function<void(const Usage&, bool is_admitted)> on_usage;
  std::function<void(const Standing&)> on_standing;
};

class Tab {
 public:
  /// What the worker does before the next turn.
  struct Next {
    /// It first stores the state folder.
    bool stores = false;
    /// A message ends the wait.
    double wait_ms = 0;
  };

  explicit Tab(const TabOptions& options);
  ~Tab();
  Tab(const Tab&) = delete;
  Tab& operator=(const Tab&) = delete;

  Next turn();
  /// Between turns, while the state folder is being stored. It passes no result on.
  void keep_alive();
  /// As a signal does for a native agent: it hands its stages over, and ends.
  void stop() { stop_.ring(); }
  std::optional<Ending> ending() const { return shell_.ending(); }

 private:
  void send_heartbeats();

  KeyPair keys_;
  Token token_;
  RunSetup setup_;
  Doorbell stop_;
  LinkMesh mesh_;
  TabEngine* engine_ = nullptr;
  Driver driver_;
  Shell shell_;
  /// It is set while a job runs, but not while that has given way to the shell.
  bool may_share_thread_ = false;
  double next_share_ms_ = 0;
  bool has_begun_ = false;
};

}  // namespace baton
