// An owner's own record of a run: what its agent has read, what it has sent and to whom, and when. One JSON
// object is on each line. docs/federation.md lists the events.
#pragma once

#include <filesystem>
#include <fstream>

#include "baton/agent/shell/line_printer.h"
#include "baton/agent/worker/permissions.h"

namespace baton {

/// It writes on a thread of its own, so no call waits for the disk.
class OwnerLog {
 public:
  /// Adds to the file. Throws if that cannot be opened.
  explicit OwnerLog(const std::filesystem::path& file);

  /// Any thread may call it.
  void note(const std::string& event, const Permissions& what);
  /// For the shell's thread. Tensors are counted, and written soon after a new kind first goes, and then
  /// every few seconds.
  void note_sent(const Party& to, const Message& message);
  void write_counts();

 private:
  void write(const std::string& line);

  std::filesystem::path file_;
  std::ofstream stream_;
  bool has_failed_ = false;
  Crossings unwritten_;
  /// How often each sum or norm has gone to each party since the last line.
  std::map<Party, std::map<std::string, int64_t>> figures_;
  std::set<Crossings::key_type> seen_;
  double written_ms_ = 0;
  /// Last, so that it has written all before the file closes.
  LinePrinter printer_{[this](const std::string& line) { write(line); }};
};

}  // namespace baton
