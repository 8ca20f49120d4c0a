// `baton audit`.
#include <nlohmann/json.hpp>

#include "baton/engine/base/units.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/monitor/table.h"

namespace baton {
namespace {

/// What the decoder achieves, and what guessing does.
std::array<std::string, 2> cells_of_input(const Json& input) {
  if (input.is_null()) return {"not measured", ""};
  const auto number = [&](const char* key) { return input.at(key).get<double>(); };
  if (input.contains("tokens_recovered"))
    return {fmt::format("{:.1f}% of tokens", 100 * number("tokens_recovered")),
            fmt::format("{:.1f}%", 100 * number("tokens_guessed"))};
  if (input.contains("psnr_db"))
    return {fmt::format("{:.1f} dB", number("psnr_db")), fmt::format("{:.1f} dB", number("guess_psnr_db"))};
  return {fmt::format("error {:.3g}", number("error")), fmt::format("{:.3g}", number("guess_error"))};
}

}  // namespace

int audit_command(const AuditOptions& options, bool json) {
  QuietConsole console;
  const auto [figures, report] = audit_run(options, console, signalled_stop());
  if (json) {
    fmt::print("{}\n", dump(figures, 2));
    return 0;
  }
  std::vector<Names> rows = {
      {"cut after", "field", "rebuilt", "by guessing", "label AUC by norm", "by direction", ""}};
  for (const Json& cut : figures.at("cuts")) {
    const Json& labels = cut.at("labels");
    const auto area = [&](const char* key) {
      return labels.is_null() ? "not measured" : fmt::format("{:.2f}", labels.at(key).get<double>());
    };
    for (const auto& [field, input] : cut.at("inputs").items()) {
      const auto [rebuilt, guessed] = cells_of_input(input);
      rows.push_back(
          {cut.at("after").get<std::string>() + (cut.at("is_used") ? " (the run's)" : ""), field, rebuilt,
           guessed, area("auc_by_norm"), area("auc_by_direction"),
           input.contains("weak_because") ? "weak: " + input.at("weak_because").get<std::string>() : ""});
    }
  }
  print_table("llrrrrl", rows);
  fmt::print(
      "\nThe decoders knew {} samples, and were tested on {} others. An AUC of 0.5 is guessing.\n"
      "These figures are a lower bound: a better attack may learn more.\n"
      "{} shows samples beside what was rebuilt of them, so keep it with the data.\n",
      format_count(figures.at("known_samples")), format_count(figures.at("tested_samples")), report.string());
  return 0;
}

}  // namespace baton
