// One end of a link: the orchestrator, or the agent of a named device.
#pragma once

#include <compare>
#include <optional>
#include <string>

namespace baton {

/// What users read where the orchestrator stands among devices. No device can have this name.
inline constexpr const char* kOrchestratorLabel = "(orchestrator)";

class Party {
 public:
  /// The orchestrator.
  Party() = default;
  static Party orchestrator() { return {}; }
  /// The name must not be empty.
  static Party device(std::string name);

  bool is_orchestrator() const { return !device_.has_value(); }
  /// Only a device has a name.
  const std::string& name() const;
  /// For tables, metrics and files: the device's name, or kOrchestratorLabel.
  std::string label() const;
  /// For sentences: the device's name in quotes, or "the orchestrator".
  std::string in_words() const;

  /// The orchestrator comes first, and then the devices by name.
  auto operator<=>(const Party&) const = default;

 private:
  std::optional<std::string> device_;
};

}  // namespace baton
