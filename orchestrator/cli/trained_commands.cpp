// `baton eval`, `predict` and `export`: what is done with the model of a run.
#include <nlohmann/json.hpp>

#include "baton/engine/base/units.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/orchestrator/monitor/result_tables.h"
#include "baton/orchestrator/monitor/table.h"
#include "baton/orchestrator/records/summary.h"
#include "baton/orchestrator/run/export.h"
#include "baton/orchestrator/run/unfinished.h"

namespace baton {

int eval_command(const EvaluationOptions& options, bool json) {
  QuietConsole console;
  const Evaluation evaluation = evaluate_run(options, console, signalled_stop());
  if (json) {
    fmt::print("{}\n", dump(to_json(evaluation), 2));
    return 0;
  }
  fmt::print("{}: {}, on {} samples\n", evaluation.model, describe(evaluation.scores, evaluation.source),
             format_count(evaluation.samples));
  if (!evaluation.missing_clients.empty())
    fmt::print("The scores are without {}\n", quoted_list(evaluation.missing_clients, 8));
  for (const std::string& line : class_table(evaluation.scores)) fmt::print("{}\n", line);
  return 0;
}

int predict_command(const PredictionOptions& options) {
  QuietConsole console;
  Prediction prediction = predict(options, console, signalled_stop());
  const std::string file = options.output.string();
  if (!prediction.keeper.empty())
    fmt::print("The answers have stayed with '{}', under its --state. Its agent's output names the file\n",
               prediction.keeper);
  if (std::vector<Names>& rows = prediction.table; !rows.empty()) {
    constexpr size_t kShownRows = 11;
    constexpr size_t kMostShownColumns = 10;
    const size_t count = rows.size() - 1;
    const size_t columns = rows[0].size();
    rows.resize(std::min(rows.size(), kShownRows));
    if (columns <= kMostShownColumns) print_table("ll" + std::string(columns - 2, 'r'), rows);
    fmt::print("Wrote {} row(s) for {} sample(s) to {}\n", count, prediction.samples, file);
    return 0;
  }
  for (const std::string& name : prediction.written)
    fmt::print("Wrote '{}', {}, to {}\n", name, to_string(prediction.outputs.at(name).type()), file);
  if (prediction.written.size() < prediction.outputs.size())
    fmt::print("The model has {} outputs; a .safetensors file would hold them all.\n",
               prediction.outputs.size());
  return 0;
}

int export_command(ExportOptions options) {
  Console console;
  options.run.on_download = downloads_to(console);
  warn_if_unfinished(options.run, console);
  const ExportedModel exported = export_run(options, signalled_stop());
  if (exported.format != "onnx") {
    fmt::print("Wrote {}, in the format '{}'\n", options.output.string(), exported.format);
    return 0;
  }
  fmt::print("Wrote {}, opset {}\n", options.output.string(), exported.opset);
  for (const ExportedModel::Input& input : exported.inputs)
    fmt::print("  input '{}': {}\n", input.name, input.type);
  for (const std::string& name : exported.outputs) fmt::print("  output '{}'\n", name);
  for (const ExportedModel::Preparation& preparation : exported.preparations)
    fmt::print("  it applies '{}' to '{}' itself\n", preparation.transform, preparation.field);
  fmt::print("  its metadata '{}' has the classes, and how files become inputs\n", kCardKey);
  return 0;
}

}  // namespace baton
