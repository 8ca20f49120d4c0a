// `baton generate`, and what `baton check` shows of text.
#include <cstdio>

#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/cli/commands.h"
#include "baton/orchestrator/cli/console.h"
#include "baton/orchestrator/records/summary.h"
#include "baton/protocol/contracts/ownership.h"

namespace baton {
namespace {

/// The first row's tokens, with those that are trained in double brackets.
std::string marked_text(const Dataset& data, const Tokenizer& tokenizer) {
  const Ints first_row = {0};
  const auto row_of = [&](const char* name) { return data.find(name)->gather(first_row); };
  const Tensor inputs = row_of(kInputField);
  const Tensor labels = row_of(kLabelField);
  const Tensor positions = data.find(kPositionField) == nullptr ? Tensor() : row_of(kPositionField);
  Ints ids = {inputs.values<int64_t>()[0]};
  std::string text;
  bool is_open = false;
  size_t shown = 0;
  const auto switch_to = [&](bool is_trained) {
    const std::string all = tokenizer.decode(ids);
    text += all.substr(std::min(shown, all.size()));
    shown = all.size();
    if (is_trained != is_open) text += is_trained ? "\u27E6" : "\u27E7";
    is_open = is_trained;
  };
  const std::span<const int64_t> wanted = labels.values<int64_t>();
  const int64_t length = wanted.rend() - std::find_if(wanted.rbegin(), wanted.rend(),
                                                      [](int64_t label) { return label != kNoLabel; });
  // Of a packed row, only the first sample is shown.
  for (int64_t at = 0; at < length && (!positions.defined() || positions.values<int64_t>()[at] == at); ++at) {
    const int64_t label = labels.values<int64_t>()[at];
    if ((label != kNoLabel) != is_open) switch_to(!is_open);
    if (is_open && !data.lacks_answer.empty() && data.lacks_answer[0])
      return text::repaired(text) + "what the teacher writes\u27E7";
    ids.push_back(label != kNoLabel ? label
                                    : inputs.values<int64_t>()[std::min(at + 1, inputs.elements() - 1)]);
  }
  switch_to(false);
  return text::repaired(text);
}

}  // namespace

void print_chat_sample(const Experiment& experiment) {
  Dataset data = experiment.objective.data;
  const Field* tokens = data.find(kInputField);
  if (tokens == nullptr || tokens->encoding.kind != Encoding::Kind::chat) return;
  const ChatFormat format(*tokens->encoding.tokenizer);
  if (!experiment.owned.empty()) {
    if (!experiment.device(experiment.owned[0].device).is_local()) return;
    std::vector<Warning> told_already;
    data = read_request(experiment.owned[0].request,
                        {[](const std::string& name) { return name; }, told_already})[kTraining];
    if (data.samples() == 0) return;
  }
  fmt::print("\nA sample as the model sees it. It learns what is in \u27E6 \u27E7:\n  {}\n",
             text::replace_all(marked_text(data, format.tokenizer()), "\n", "\n  "));
}

int generate_command(GenerationOptions options, bool json) {
  QuietConsole console;
  options.source.on_download = downloads_to(console);
  if (!json) {
    options.on_text = [](std::string_view text) {
      fmt::print("{}", text);
      std::fflush(stdout);
    };
  }
  const Answer answer = generate_answer(options, console, signalled_stop());
  fmt::print("{}\n", json ? dump(to_json(answer)) : "");
  return 0;
}

}  // namespace baton
