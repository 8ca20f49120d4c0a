// What every command that follows a call does: it prints warnings, and turns signals into stop requests.
#pragma once

#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

/// SIGINT and SIGTERM become its requests, once a Console has heard that its call starts. Until then they end
/// the process, which is quicker and loses nothing.
const StopSource& signalled_stop();

class Console : public Observer {
 public:
  void on_warning(const Warning& warning) override;
  /// A bar on a terminal, and else a line at each quarter.
  void on_download(const Download& download) override;
  void on_start() override;

 private:
  std::string shown_download_;
};

/// For commands whose standard output is their result. It says on standard error whom the call waits for.
class QuietConsole final : public Console {
 public:
  void on_listening(const Invitation& invitation) override;
  void on_report(const Report& report) override;
};

}  // namespace baton
