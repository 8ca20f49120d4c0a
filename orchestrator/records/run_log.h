// A file of JSON lines that a run appends to. A crash or a full disk may leave its last line incomplete.
#pragma once

#include <filesystem>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

namespace baton {

using Json = nlohmann::ordered_json;

/// Names come from users and peers, and need not be valid UTF-8. A number that is not finite becomes null.
std::string dump(const Json& json, int indent = -1);

Json or_null(const std::optional<double>& value);

/// Calls `visit` with each whole line in turn, until it returns false. Returns the bytes up to the line at
/// which it stopped. A missing file has no lines.
std::uintmax_t read_log(const std::filesystem::path& file, const std::function<bool(const Json&)>& visit);

class RunLog {
 public:
  /// Keeps the file's first `kept_bytes`.
  RunLog(std::filesystem::path file, std::uintmax_t kept_bytes);
  ~RunLog();
  RunLog(const RunLog&) = delete;
  RunLog& operator=(const RunLog&) = delete;

  /// What the disk does not take is kept, and goes out before the next line.
  void append(const Json& line);
  /// Throws if some lines still cannot be written.
  void flush();

 private:
  std::filesystem::path file_;
  int descriptor_;
  std::string unwritten_;
};

}  // namespace baton
