// Who writes answers during a run: a teacher, with its key `answers`, and the student of a term with
// `on_policy`.
#include <algorithm>

#include "baton/engine/pretrained/decoder.h"
#include "baton/engine/samples/lengths.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

bool lacks_answers(const Dataset& data) { return std::ranges::count(data.lacks_answer, true) > 0; }

/// `labelled` leaves the labels in memory, without those of the other samples.
bool has_hidden_labels(const Experiment& experiment) {
  return !experiment.objective.data.find(kLabelField)->load;
}

/// Lengthens each row that may be written to what its answer may come to. Returns the longest of them.
int64_t make_room(Dataset& data, int64_t most_tokens, bool is_for_all_rows) {
  int64_t longest = 0;
  for (int64_t row = 0; row < data.samples(); ++row) {
    if (!is_for_all_rows && (data.lacks_answer.empty() || !data.lacks_answer[row])) continue;
    const Tensor labels = data.find(kLabelField)->gather({&row, 1});
    const int64_t length =
        std::min(labels.elements(), prompt_length(labels.values<int64_t>()) + most_tokens - 1);
    data.lengths[row] = std::max(data.lengths[row], length);
    longest = std::max(longest, length);
  }
  return longest;
}

std::shared_ptr<const AnswerWriter> writer_of(const Phase& phase, const std::string& model,
                                              AnswerWriter writer) {
  std::vector<Part> parts = phase.objective.parts;
  Part& part = *std::ranges::find(parts, model, &Part::name);
  keep_keys_and_values(part.model, writer.positions);
  part.input_fields[kPositionField] = kPositionField;
  writer.model = join_parts(parts);
  writer.part = part;
  writer.rows = phase.training.batching.size_of(1);
  const ChatFormat format(*phase.objective.data.find(kInputField)->encoding.tokenizer);
  writer.tokens = std::ssize(format.tokenizer().tokens());
  writer.end_ids = format.end_ids();
  return std::make_shared<const AnswerWriter>(std::move(writer));
}

const Part& choose_writing_teacher(Experiment& experiment) {
  std::vector<const Part*> able;
  std::vector<const Part*> chosen;
  for (const Part& part : experiment.objective.parts) {
    Setting* setting = experiment.document.at("models").find(part.name);
    const bool is_able = !part.changes() && is_whole_decoder(part.model);
    if (is_able) able.push_back(&part);
    const Setting* stated = setting == nullptr ? nullptr : setting->find("answers");
    if (stated != nullptr && !is_able)
      throw stated->fault(Code::key,
                          "only a whole 'pretrained' language model that stays frozen can write 'answers'");
    if (stated != nullptr) chosen.push_back(&part);
  }
  if (chosen.empty()) chosen = able;
  if (chosen.size() == 1) return *chosen[0];
  throw error(Code::data, "the data has prompts without answers, and {} teachers could write those",
              chosen.size())
      .at(experiment.objective.data.fields[0].where)
      .hint(
          "give one frozen 'pretrained' language model the key 'answers', as in answers: {max_tokens: 128}");
}

void plan_teacher_writing(Experiment& experiment) {
  if (std::ranges::none_of(kSources, [&](Source source) { return lacks_answers(experiment.data(source)); })) {
    for (Setting& model : experiment.document.at("models").entries()) {
      if (const Setting* idle = model.find("answers"))
        experiment.warnings.push_back(
            {idle->where(), "every sample has its answer, so the teacher writes none"});
    }
    return;
  }
  const Part& teacher = choose_writing_teacher(experiment);
  Setting& model = experiment.document.at("models").at(teacher.name);
  if (has_hidden_labels(experiment))
    throw model.fault(Code::value,
                      "'labelled' takes answers away, so it cannot go with a teacher that writes them");
  for (const Source source : kSources) {
    const Dataset& data = experiment.data(source);
    if (!lacks_answers(data) || model.find("answers") != nullptr) continue;
    experiment.warnings.push_back(
        {data.fields[0].where,
         fmt::format("{} of the {} samples have no answer, so '{}' writes theirs. If that is meant, give "
                     "that model the key 'answers'",
                     std::ranges::count(data.lacks_answer, true), data.samples(), teacher.name)});
  }
  Setting& setting = model.get("answers", Setting::map());
  setting.allow({"max_tokens", "temperature"});
  AnswerWriter writer{.most_tokens = setting.get("max_tokens", 128).integer({.low = 1, .high = 1 << 16}),
                      .temperature = setting.get("temperature", 0).number({.low = 0, .high = 100})};
  for (const Source source : kSources)
    writer.positions =
        std::max(writer.positions, make_room(experiment.data(source), writer.most_tokens, false));
  for (Phase& phase : experiment.phases) phase.teacher_writer = writer_of(phase, teacher.name, writer);
}

/// Why the student of this term cannot write the answers, if it cannot.
std::optional<std::string> obstacle_to_on_policy(const Experiment& experiment, const Phase& phase,
                                                 const Loss& loss) {
  const Dataset& data = experiment.objective.data;
  const Field* input = data.find(kInputField);
  const Part* student = phase.objective.find_part(loss.prediction.model);
  if (input == nullptr || input->encoding.kind != Encoding::Kind::chat) return "needs 'chat' data";
  if (data.find(kPositionField) != nullptr) return "writes one answer in a row, so leave 'pack' out";
  if (student == nullptr || !is_whole_decoder(student->model))
    return "needs a whole 'pretrained' language model as student";
  if (!experiment.owned.empty() || experiment.clients)
    return "passes prompts and answers through the orchestrator, so the data can have no owner, and the run "
           "no clients";
  if (has_hidden_labels(experiment)) return "needs to know where each answer begins, so leave 'labelled' out";
  if (phase.students.size() > 1)
    return "would have the other models that train learn from this student's answers too";
  if (phase.training.is_async)
    return "writes with the weights of the last step, which the asynchronous pipeline does not wait for";
  const auto is_control = [](const Part& part) { return !part.control_of.empty(); };
  if (std::ranges::any_of(phase.objective.parts, is_control))
    return "would train the control on the student's answers too. Run the control as an experiment of its "
           "own";
  if (phase.student_writer)
    return "can be given for one term only. All other terms of the teacher score those answers too";
  return std::nullopt;
}

void plan_student_writing(Experiment& experiment, Phase& phase, Setting& setting) {
  for (const Loss& loss : phase.objective.losses) {
    const auto* kd = std::get_if<KdOptions>(&loss.options);
    if (kd == nullptr || !kd->on_policy || kd->on_policy->share == 0) continue;
    if (const std::optional<std::string> obstacle = obstacle_to_on_policy(experiment, phase, loss))
      throw setting.at("losses").fault(Code::value, "'on_policy' {}", *obstacle);
    const OnPolicy& policy = *kd->on_policy;
    if (policy.share == 1 && std::ranges::any_of(phase.objective.losses, [](const Loss& other) {
          return !other.is_probe && other.is_supervised();
        }))
      experiment.warnings.push_back(
          {setting.at("losses").where(),
           "with 'share: 1' the student writes every answer, so the terms on the labels never train"});
    phase.on_policy_share = policy.share;
    phase.student_writer =
        writer_of(phase, loss.prediction.model,
                  {.positions = make_room(experiment.objective.data, policy.most_tokens, true),
                   .most_tokens = policy.most_tokens,
                   .temperature = policy.temperature});
  }
}

}  // namespace

bool may_have_writer(Experiment& experiment) {
  Setting* models = experiment.document.find("models");
  if (models == nullptr || models->entries().size() < 2 || experiment.clients) return false;
  return std::ranges::any_of(models->entries(), [](Setting& model) {
    return is_stated_frozen(model) && (model.find("pretrained") != nullptr || model.find("run") != nullptr);
  });
}

void plan_writing(Experiment& experiment) {
  plan_teacher_writing(experiment);
  for (size_t index = 0; index < experiment.phases.size(); ++index)
    plan_student_writing(experiment, experiment.phases[index], phase_setting(experiment, index));
  for (Phase& phase : experiment.phases) phase.objective.data.lengths = experiment.objective.data.lengths;
}

}  // namespace baton
