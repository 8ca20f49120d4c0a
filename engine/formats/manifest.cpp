#include "baton/engine/formats/manifest.h"

#include <sstream>
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// The first line is the header. Each further one is a file's name, and perhaps a space and its writer.
constexpr std::string_view kHeaderPrefix = "baton-manifest-";
constexpr std::string_view kHeader = "baton-manifest-1";

}  // namespace

Manifest::Manifest(fs::path folder) : folder_(std::move(folder)) {
  const fs::path file = folder_ / kFileName;
  if (std::error_code ignored; !fs::exists(file, ignored)) return;
  std::istringstream lines(read_text_file(file, 1 << 24));
  std::string header;
  std::getline(lines, header);
  if (!header.starts_with(kHeaderPrefix)) return;
  if (header != kHeader) {
    throw error(Code::unsupported, "{} has the format '{}', and this Baton reads '{}'", file.string(), header,
                kHeader);
  }
  is_stored_ = true;
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    std::string writer;
    std::istringstream(line) >> name >> writer;
    const bool stays_in_folder = !name.empty() && name.find('/') == std::string::npos;
    if (stays_in_folder) files_[name] = writer;
  }
}

std::string Manifest::final_name(const std::string& name) {
  // A temporary file is called NAME.PID.partial.
  const fs::path with_pid = fs::path(name).stem();
  const std::string pid = with_pid.extension();
  const bool has_pid = pid.size() > 1 && pid.find_first_not_of("0123456789", 1) == std::string::npos;
  return name.ends_with(".partial") && has_pid ? with_pid.stem().string() : name;
}

void Manifest::announce(const std::string& name, const std::string& writer) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_, ignored)) {
    const std::string found = entry.path().filename();
    const std::string meant = final_name(found);
    if (meant != found && (files_.contains(meant) || meant == kFileName)) fs::remove(entry, ignored);
  }
  std::erase_if(files_, [&](const auto& file) { return !fs::exists(folder_ / file.first, ignored); });
  files_[name] = writer;
  store();
}

void Manifest::remove(const std::string& name) {
  if (!files_.contains(name)) return;
  std::error_code failure;
  fs::remove(folder_ / name, failure);
  if (failure) return;
  files_.erase(name);
  store();
}

void Manifest::store() {
  std::string text = fmt::format("{}\n", kHeader);
  for (const auto& [name, writer] : files_)
    text += fmt::format("{}{}{}\n", name, writer.empty() ? "" : " ", writer);
  write_text_file(folder_ / kFileName, text);
  is_stored_ = true;
}

}  // namespace baton
