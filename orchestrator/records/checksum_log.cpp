#include "baton/orchestrator/records/checksum_log.h"

#include <fmt/ranges.h>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

namespace baton {
namespace {

constexpr int kChecksumLogVersion = 1;
/// Sixteen bits for each tensor keep the log of a long run small. A wrong value soon spreads to many tensors.
constexpr size_t kHexDigits = 4;

uint64_t shortened(uint64_t checksum) { return (checksum * 0x9e3779b97f4a7c15U) >> (64 - (4 * kHexDigits)); }

/// Gives the steps that follow it their stages and their tensors' names.
LoggedStep read_heading(const Json& line, const std::filesystem::path& file) {
  if (line.at("version") > kChecksumLogVersion) {
    throw error(Code::unsupported, "{} has format version {}, and this Baton reads up to version {}",
                file.string(), line["version"].dump(), kChecksumLogVersion);
  }
  LoggedStep heading;
  for (const Json& stage : line.at("stages"))
    heading.placement.push_back({stage.at("device"), stage.at("end")});
  for (const auto& entry : line.at("tensors").items()) heading.checksums[entry.key()].device = entry.value();
  return heading;
}

/// Nothing if the line does not fit its heading.
std::optional<LoggedStep> read_step(const Json& line, LoggedStep step) {
  step.step = line.at("step");
  if (line.at("loss").is_number()) step.loss = line["loss"];
  const std::string digits = line.at("checksums");
  if (digits.size() != kHexDigits * step.checksums.size()) return std::nullopt;
  const char* next = digits.data();
  for (auto& entry : step.checksums) {
    if (std::from_chars(next, next + kHexDigits, entry.second.value, 16).ptr != next + kHexDigits)
      return std::nullopt;
    next += kHexDigits;
  }
  return step;
}

}  // namespace

LoggedStep logged_form(const StepReport& report, const Placement& placement) {
  LoggedStep step{.step = report.step, .checksums = report.checksums};
  for (const PlacedStage& stage : placement) {
    // A replay has one device for all replicas of a stage, and any of them may have computed a wrong value.
    const std::string all = fmt::format("{}", fmt::join(stage.devices(), "+"));
    step.placement.push_back({all, stage.end});
    for (auto& entry : step.checksums) {
      if (stage.runs_on(entry.second.device)) entry.second.device = all;
    }
  }
  if (std::isfinite(report.loss)) step.loss = report.loss;
  for (auto& entry : step.checksums) entry.second.value = shortened(entry.second.value);
  return step;
}

ChecksumLog::ChecksumLog(const std::filesystem::path& folder, int64_t step)
    : log_(folder / kChecksumFile, read_log(folder / kChecksumFile, [=](const Json& line) {
             return step > 0 && line.value("step", int64_t{0}) <= step;
           })) {}

void ChecksumLog::append(const LoggedStep& step) {
  std::string names;
  std::string digits;
  for (const PlacedStage& stage : step.placement) names += fmt::format("{} {} ", stage.device, stage.end);
  for (const auto& [name, checksum] : step.checksums) {
    names.append(name).append(" ").append(checksum.device).append(" ");
    digits += fmt::format("{:0{}x}", checksum.value, kHexDigits);
  }
  if (names != heading_) {
    Json heading = {{"version", kChecksumLogVersion}, {"stages", Json::array()}, {"tensors", Json::object()}};
    for (const PlacedStage& stage : step.placement)
      heading["stages"].push_back({{"device", stage.device}, {"end", stage.end}});
    for (const auto& [name, checksum] : step.checksums) heading["tensors"][name] = checksum.device;
    log_.append(heading);
    heading_ = std::move(names);
  }
  log_.append({{"step", step.step}, {"loss", or_null(step.loss)}, {"checksums", digits}});
}

std::map<int64_t, LoggedStep> read_logged_steps(const std::filesystem::path& folder, int64_t after,
                                                int64_t last) {
  std::map<int64_t, LoggedStep> steps;
  LoggedStep heading;
  read_log(folder / kChecksumFile, [&](const Json& line) {
    if (line.contains("version")) {
      heading = read_heading(line, folder / kChecksumFile);
    } else if (line.at("step") > after && line["step"] <= last) {
      if (std::optional<LoggedStep> step = read_step(line, heading)) steps[step->step] = *step;
    }
    return true;
  });
  return steps;
}

}  // namespace baton
