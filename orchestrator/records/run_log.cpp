#include "baton/orchestrator/records/run_log.h"

#include <fcntl.h>
#include <unistd.h>
#include <fstream>
#include <nlohmann/json.hpp>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

std::uintmax_t read_log(const std::filesystem::path& file, const std::function<bool(const Json&)>& visit) {
  std::ifstream lines(file);
  std::uintmax_t bytes = 0;
  for (std::string line; std::getline(lines, line); bytes += line.size() + 1) {
    // A last line without its newline was cut off, or is still being written.
    if (lines.eof()) break;
    try {
      if (const Json json = Json::parse(line); json.is_object() && !visit(json)) break;
    } catch (const Json::exception&) {
      continue;
    }
  }
  return bytes;
}

RunLog::RunLog(std::filesystem::path file, std::uintmax_t kept_bytes)
    : file_(std::move(file)),
      descriptor_(open(file_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (descriptor_ >= 0 && ftruncate(descriptor_, static_cast<off_t>(kept_bytes)) == 0) return;
  const std::string reason = errno_text();
  if (descriptor_ >= 0) close(descriptor_);
  throw error(Code::write, "cannot write {}: {}", file_.string(), reason);
}

RunLog::~RunLog() { close(descriptor_); }

void RunLog::append(const Json& line) {
  unwritten_ += dump(line) + "\n";
  // What a full disk does not take is kept for the next line, or for flush().
  const ssize_t written = write(descriptor_, unwritten_.data(), unwritten_.size());
  if (written > 0) unwritten_.erase(0, written);
}

void RunLog::flush() {
  while (!unwritten_.empty()) {
    const ssize_t written = write(descriptor_, unwritten_.data(), unwritten_.size());
    if (written <= 0) throw error(Code::write, "cannot write {}: {}", file_.string(), errno_text());
    unwritten_.erase(0, written);
  }
}

}  // namespace baton
