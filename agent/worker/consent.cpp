#include "baton/agent/worker/consent.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <sstream>

#include "baton/agent/worker/tell.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr std::string_view kPolicyHeader = "baton-policy-1";

/// The orchestrator chooses some of the words, and must not be able to redraw the owner's screen with them,
/// or to add a line to its file.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::iscntrl(c) != 0; }, '?');
  return text;
}

/// As a policy has it.
std::string line_of(const std::string& action, const std::string& object) {
  return printable(object.empty() ? action : action + ": " + object);
}

/// An action without objects has one that is empty.
std::set<std::string> objects_of(const std::set<std::string>& objects) {
  return objects.empty() ? std::set<std::string>{""} : objects;
}

/// Patterns that match just these permissions.
std::string as_policy(const Permissions& permissions) {
  std::string text;
  for (const auto& [action, objects] : permissions) {
    for (const std::string& object : objects_of(objects)) {
      for (const char character : line_of(action, object)) {
        if (std::string_view("*?[\\").find(character) != std::string_view::npos) text += '\\';
        text += character;
      }
      text += '\n';
    }
  }
  return text;
}

std::string as_question(const Permissions& permissions) {
  std::string text = "The run asks this device to:\n";
  for (const auto& [action, objects] : permissions) {
    text += fmt::format("  {}\n", printable(action));
    for (const std::string& object : objects) text += fmt::format("    {}\n", printable(object));
  }
  return text + "Allow that? [yes/no] ";
}

}  // namespace

Names read_policy(const std::filesystem::path& file) {
  std::istringstream lines(read_text_file(file, 1 << 24));
  Names patterns;
  for (std::string line; std::getline(lines >> std::ws, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (!line.starts_with('#')) patterns.push_back(line);
  }
  if (patterns.empty() || patterns[0] != kPolicyHeader)
    throw error(Code::data, "{} is no policy that this Baton reads: its first line must be '{}'",
                file.string(), kPolicyHeader);
  patterns.erase(patterns.begin());
  for (const std::string& pattern : patterns) {
    if (!pattern.starts_with("read ") && !pattern.starts_with("send "))
      throw error(Code::data, "{} has the line '{}', but each must begin with 'read' or 'send'",
                  file.string(), printable(pattern));
  }
  return patterns;
}

// The files are read each time, so that the owner of a service can change its policy without a restart.
Permissions Consent::not_yet_allowed(const Permissions& wanted) const {
  const OwnerRules& rules = limits_.owner;
  Names patterns = rules.policy.empty() ? Names{} : read_policy(rules.policy);
  if (std::error_code ignored; rules.ask && std::filesystem::exists(answers_file(), ignored))
    std::ranges::move(read_policy(answers_file()), std::back_inserter(patterns));
  Permissions lacking;
  for (const auto& [action, objects] : wanted) {
    for (const std::string& object : objects_of(objects)) {
      const std::string line = line_of(action, object);
      const auto matches = [&](const std::string& pattern) {
        return fnmatch(pattern.c_str(), line.c_str(), 0) == 0;
      };
      if (std::ranges::any_of(patterns, matches)) continue;
      std::set<std::string>& listed = lacking[action];
      if (!object.empty()) listed.insert(object);
    }
  }
  return lacking;
}

void Consent::remember(const Permissions& allowed) const {
  std::error_code ignored;
  const bool has_answers = std::filesystem::exists(answers_file(), ignored);
  const std::string earlier =
      has_answers ? read_text_file(answers_file(), 1 << 24) : std::string(kPolicyHeader);
  make_folder(limits_.record);
  write_text_file(answers_file(), earlier + (earlier.ends_with('\n') ? "" : "\n") + as_policy(allowed),
                  Readers::owner);
}

void Consent::require(const Permissions& wanted) {
  if (!is_needed()) return;
  const std::scoped_lock lock(mutex_);
  const Permissions lacking = not_yet_allowed(wanted);
  if (lacking.empty()) return;
  const OwnerRules& rules = limits_.owner;
  is_asking_ = rules.ask != nullptr;
  const bool is_allowed = rules.ask && rules.ask(as_question(lacking));
  is_asking_ = false;
  limits_.note(is_allowed ? "approved" : "refused", lacking);
  if (is_allowed) return remember(lacking);
  // What the owner has refused names its files and columns, so it stays here.
  if (rules.ask) throw error(Code::placement, "its owner has not approved of what the run asks (--approve)");
  tell(fmt::format("{} lacks these lines:\n{}", rules.policy.string(), as_policy(lacking)));
  throw error(Code::placement,
              "its owner's policy does not allow all that the run asks; its agent's output says what");
}

}  // namespace baton
