// The `losses` section.
#include <algorithm>
#include <cmath>

#include "baton/engine/losses/items.h"
#include "baton/engine/losses/meaning.h"
#include "baton/engine/model/answer_counts.h"
#include "baton/engine/model/initializer.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/sections.h"
#include "baton/orchestrator/experiment/term_checks.h"
#include "baton/orchestrator/experiment/term_keys.h"
#include "baton/orchestrator/experiment/term_tensors.h"

namespace baton {
namespace {

class TermReader {
 public:
  TermReader(Experiment& experiment, Phase& phase, int64_t top_k)
      : top_k_(top_k),
        experiment_(experiment),
        phase_(phase),
        objective_(phase.objective),
        builder_(split_batch(example_samples(experiment), 1)),
        lowering_(objective_.lower(builder_, Mode::evaluation, averages_)) {}

  void read(Setting& setting, const std::filesystem::path& folder) {
    Loss loss = read_loss(setting);
    const bool mixes_samples = read_term_tensors(experiment_, objective_, setting, loss, folder,
                                                 [&](const TensorName& name) { return type_of(name); });
    const std::string type = setting.at("type").text();
    loss.name =
        setting.get("name", is_taken(type) ? fmt::format("{}_{}", type, objective_.losses.size() + 1) : type)
            .text();
    if (is_taken(loss.name) || loss.name.find('/') != std::string::npos) {
      throw setting.fault(Code::value, "the loss name '{}' is taken, or holds a '/'", loss.name)
          .hint("give each term its own 'name'");
    }
    if (const Part* part = objective_.find_part(loss.prediction.model);
        part != nullptr && (!part->average_of.empty() || !part->control_of.empty())) {
      throw setting.fault(Code::value, "'{}' follows another model, so it cannot be a prediction",
                          part->name);
    }
    // choice() throws unless the data has the field that the term names.
    if (!loss.item_field.empty()) setting.at(loss.traits().item_key).choice(names_of(objective_.data.fields));
    const Field* field =
        loss.traits().regresses ? objective_.data.find(loss.targets[0].tensor.name) : nullptr;
    if (field != nullptr && !field->encoding.names.empty()) {
      throw setting
          .fault(Code::data, "{} needs numbers, but '{}' holds classes, such as {}", loss.traits().name,
                 field->name, quoted_list(field->encoding.names, 3))
          .hint(
              R"(if they are amounts, name their currency or unit in the source, as in units: {price: "$"})");
    }
    if (const Setting* blocks = setting.find("blocks"); blocks != nullptr && blocks->boolean())
      return add_for_blocks(loss, *blocks);
    add(loss, setting.where());
    Loss& added = objective_.losses.back();
    read_named_class_weights(objective_, setting, added);
    warn_of_term(experiment_, phase_, added, mixes_samples, setting.where());
  }

  /// A control gets its model's label terms, scaled to a total weight of 1, or else plain cross-entropy.
  void add_control(const Part& control) {
    const Part& original = *objective_.find_part(control.control_of);
    std::vector<Loss> terms;
    std::ranges::copy_if(objective_.losses, std::back_inserter(terms),
                         [&](const Loss& loss) { return loss.prediction.model == original.name; });
    if (terms.empty()) return;
    std::erase_if(terms, [](const Loss& loss) { return !loss.is_supervised() || loss.weight == 0; });
    const SourceLocation& where = experiment_.document.at("control").where();
    if (terms.empty()) {
      Loss usual = plain_cross_entropy(control);
      usual.name = control.prefix + usual.name;
      add_if_it_fits(usual);
      return;
    }
    double total = 0;
    for (const Loss& loss : terms) total += loss.weight;
    for (Loss& loss : terms) {
      loss.name = control.prefix + loss.name;
      loss.prediction = tensor_of(control, loss.prediction.name.substr(original.prefix.size()));
      for (TensorName& operand : loss.operands) {
        if (!operand.is_field) operand = tensor_of(control, operand.name.substr(original.prefix.size()));
      }
      loss.weight /= total;
      add(loss, where);
    }
  }

  /// Scores a model that has no label term, if the test labels fit its output.
  void add_probe(const Part& part) {
    const auto is_scored = [&](const Loss& loss) {
      return loss.prediction.model == part.name && loss.is_supervised();
    };
    if ((experiment_.test.find(kLabelField) == nullptr &&
         experiment_.validation.find(kLabelField) == nullptr) ||
        !part.other_classes.empty() || std::ranges::any_of(objective_.losses, is_scored))
      return;
    const Field* labels = objective_.data.find(kLabelField);
    if (labels != nullptr && !labels->encoding.headings.empty()) return;
    // An owner's text would have to go to the teacher a second time, as labels.
    if (is_on_chat() && is_teacher(experiment_, part) && !experiment_.owned.empty()) return;
    Loss probe = plain_cross_entropy(part);
    probe.name = part.name + "/probe";
    probe.is_probe = true;
    add_if_it_fits(probe);
  }

 private:
  /// One term for each pair of blocks, which share its weight.
  void add_for_blocks(const Loss& whole, const Setting& key) {
    const auto pairs = paired_blocks(objective_, whole, key);
    for (size_t block = 0; block < pairs.size(); ++block) {
      Loss loss = whole;
      loss.name = fmt::format("{}_block_{}", whole.name, block);
      if (is_taken(loss.name))
        throw key.fault(Code::value, "the loss name '{}' is taken", loss.name)
            .hint("give each term its own 'name'");
      loss.prediction = pairs[block].first;
      loss.targets = {{pairs[block].second}};
      loss.weight /= static_cast<double>(pairs.size());
      add(loss, key.where());
    }
  }

  /// For a term that the user did not write: the model may be no classifier of these labels.
  void add_if_it_fits(const Loss& loss) {
    try {
      if (objective_.data.find(kLabelField) != nullptr) add(loss, {});
    } catch (const Error&) {
      return;
    }
  }

  static Loss plain_cross_entropy(const Part& part) {
    return {.name = "cross_entropy",
            .prediction = tensor_of(part, part.model.outputs[0]),
            .targets = {{{kLabelField, true}}}};
  }

  bool is_taken(const std::string& name) const {
    return std::ranges::count(objective_.losses, name, &Loss::name) > 0;
  }

  Value value_of(const TensorName& name) {
    return name.is_field ? objective_.field(builder_, name.name, objective_.transforms)
                         : lowering_.value(name.name);
  }

  TensorType type_of(const TensorName& name) { return value_of(name).type(); }

  void add(Loss loss, const SourceLocation& where) {
    leave_out_padding(loss);
    if (auto* kd = std::get_if<KdOptions>(&loss.options); kd != nullptr && chat_format() != nullptr)
      kd->tokens = std::ssize(chat_format()->tokenizer().tokens());
    if (loss.targets.empty()) fit_without_target(loss, where);
    for (const Loss::Target& target : loss.targets) {
      try {
        fit_loss(loss, type_of(loss.prediction), type_of(target.tensor));
        if (type_of(target.tensor) != type_of(loss.targets[0].tensor))
          throw error(Code::shape, "the ensemble's first tensor is {}",
                      to_string(type_of(loss.targets[0].tensor)));
      } catch (const Error& failure) {
        throw failure
            .within(fmt::format("loss '{}' of {} against {}", loss.name,
                                describe_tensor(objective_, loss.prediction),
                                describe_tensor(objective_, target.tensor)))
            .at(where);
      }
    }
    if (is_on_chat()) check_counts_answers(loss, where);
    check_counts_tokens(loss, where);
    check_same_classes(objective_, loss, where);
    for (const Source source : kSources)
      check_labels(loss, experiment_.data(source), describe_tensor(objective_, loss.prediction));
    choose_scores(loss);
    find_meanings(loss);
    warn_of_correction(experiment_, loss);
    if (loss.adapter() != nullptr) add_adapter(loss);
    objective_.losses.push_back(std::move(loss));
  }

  void fit_without_target(Loss& loss, const SourceLocation& where) {
    try {
      Values operands;
      for (const TensorName& operand : loss.operands) operands.push_back(value_of(operand));
      const auto* file = std::get_if<FileLossOptions>(&loss.options);
      const TensorType samples{DType::f32, {builder_.graph().lanes[0].samples}};
      fit_loss(loss, file == nullptr ? type_of(loss.prediction) : file->apply(operands).type(),
               loss.kind == Loss::Kind::contrastive ? operands[0].type() : samples);
    } catch (const Error& failure) {
      throw failure
          .within(fmt::format("loss '{}' of {}", loss.name, describe_tensor(objective_, loss.prediction)))
          .at(where);
    }
  }

  /// Null unless the input is made by a tokenizer.
  const ChatFormat* chat_format() {
    const Field* input = objective_.data.find(kInputField);
    if (!chat_format_ && input != nullptr && input->encoding.tokenizer)
      chat_format_.emplace(*input->encoding.tokenizer);
    return chat_format_ ? &*chat_format_ : nullptr;
  }

  /// Whether the data is sentences, and the prediction has a row for each of their tokens.
  bool has_row_for_each_token(const Loss& loss) {
    const Field* input = objective_.data.find(kInputField);
    if (input == nullptr || input->encoding.kind != Encoding::Kind::sentences) return false;
    const Shape shape = type_of(loss.prediction).shape;
    return shape.size() == 3 && shape[1] == input->values.shape()[1];
  }

  void leave_out_padding(Loss& loss) {
    if (!loss.item_field.empty() || loss.couples_samples()) return;
    if (is_on_chat()) {
      loss.item_field = kLabelField;
      loss.skipped_value = kNoLabel;
    } else if (has_row_for_each_token(loss) && loss.traits().item_key != nullptr) {
      loss.item_field = kInputField;
      loss.skipped_value = objective_.data.find(kInputField)->encoding.padding_id.value_or(0);
    }
  }

  /// Batches of sentences are cut to several lengths, so a term that counted their padding would be wrong.
  void check_counts_tokens(const Loss& loss, const SourceLocation& where) {
    if (!has_row_for_each_token(loss) || loss.item_field == kInputField || loss.items_per_sample == 1) return;
    throw error(Code::value, "the loss '{}' would count the padding after each sentence", loss.name)
        .at(where)
        .hint("compare tokens with 'mse', 'cosine', 'hint' or 'kd', and leave out 'mask'");
  }

  bool is_on_chat() const {
    const Field* labels = objective_.data.find(kLabelField);
    return labels != nullptr && labels->encoding.kind == Encoding::Kind::chat;
  }

  /// On `chat` data, every term is the mean over the answers' tokens.
  void check_counts_answers(const Loss& loss, const SourceLocation& where) const {
    const Field* labels = objective_.data.find(kLabelField);
    if (loss.item_field != kLabelField || loss.skipped_value != kNoLabel ||
        loss.items_per_sample != labels->values.shape()[1])
      throw error(Code::value, "on 'chat' data a loss is a mean over the answers' tokens, which '{}' is not",
                  loss.name)
          .at(where)
          .hint("use a term with a value for each token, and leave out 'mask' and 'ignore_label'");
  }

  void choose_scores(Loss& loss) const {
    constexpr int64_t kMostListedClasses = 1000;
    const bool classifies = loss.is_supervised() && loss.takes_labels && loss.classes > 0;
    auto* cross_entropy = std::get_if<CrossEntropyOptions>(&loss.options);
    if (classifies && cross_entropy != nullptr && loss.classes > top_k_) cross_entropy->scored_top = top_k_;
    const bool has_several_labels = classifies && loss.is_binary &&
                                    objective_.data.find(loss.item_field)->values.shape().size() == 2 &&
                                    !objective_.data.find(loss.item_field)->is_padded();
    const int64_t questions = has_several_labels ? loss.items_per_sample : loss.classes;
    const bool has_few_answers =
        classifies && (loss.items_per_sample == 1 || has_several_labels) && questions <= kMostListedClasses;
    // Answers go to the orchestrator with their labels, which an owner's must not.
    const bool has_owners = !experiment_.owned.empty();
    loss.counts_answers =
        has_owners && experiment_.clients && has_few_answers && questions <= AnswerCounts::kMostClasses;
    loss.lists_answers =
        has_owners ? loss.counts_answers : loss.kind == Loss::Kind::multibox || has_few_answers;
    // For the ROC AUC of single answers, the orchestrator holds every score of an evaluation.
    constexpr int64_t kMostScores = 1 << 22;
    const int64_t samples = std::max(experiment_.test.samples(), experiment_.validation.samples());
    const bool has_room =
        has_owners ? questions <= AnswerCounts::kMostRankedQuestions : samples * questions <= kMostScores;
    if (loss.lists_answers && has_few_answers && has_room)
      loss.listed_scores = loss.classes == 2 ? 1 : loss.classes;
  }

  /// A loss's adapter starts as a dense layer does, and trains with the prediction's model.
  void add_adapter(Loss& loss) {
    const Part* part = objective_.find_part(loss.prediction.model);
    const std::string stem =
        fmt::format("{}adapter/{}/{}.", (part == nullptr ? objective_.parts[0] : *part).prefix,
                    &phase_ - experiment_.phases.data(), loss.name);
    LossAdapter& adapter = *loss.adapter();
    const Distribution spread{Distribution::Kind::uniform,
                              1 / std::sqrt(static_cast<double>(adapter.shape[1]))};
    adapter.weights = {stem + "weight", stem + "bias"};
    objective_.model.weights[adapter.weights[0]] = {
        draw(spread, adapter.shape, experiment_.seed, adapter.weights[0])};
    objective_.model.weights[adapter.weights[1]] = {
        draw(spread, {adapter.shape[0]}, experiment_.seed, adapter.weights[1])};
  }

  /// Looks at one sample, since a large output may have to be computed.
  Meaning meaning_of_tensor(const TensorName& name, int64_t class_axis) {
    if (name.is_field) {
      const auto says_so = [&](const OwnedBlock& owned) {
        return owned.fields_of_probabilities.contains(name.name);
      };
      return std::ranges::any_of(experiment_.owned, says_so) ? Meaning::probabilities
                                                             : meaning_of(*objective_.data.find(name.name));
    }
    if (!one_sample_)
      one_sample_.emplace(objective_.lower(one_sample_builder_, Mode::evaluation, one_sample_averages_));
    return meaning_of(one_sample_->value(name.name), class_axis);
  }

  void find_meanings(Loss& loss) {
    if (loss.classes == 0) return;
    loss.prediction.meaning = meaning_of_tensor(loss.prediction, class_axis_of(loss));
    for (Loss::Target& target : loss.targets) {
      if (!target.tensor.is_field || loss.is_distillation())
        target.tensor.meaning = meaning_of_tensor(target.tensor, class_axis_of(loss));
    }
  }

  int64_t top_k_;
  Experiment& experiment_;
  Phase& phase_;
  Objective& objective_;
  Builder builder_;
  std::map<std::string, Value> averages_;
  Lowering lowering_;
  Builder one_sample_builder_;
  std::map<std::string, Value> one_sample_averages_;
  std::optional<Lowering> one_sample_;
  std::optional<ChatFormat> chat_format_;
};

/// Such as -1 and 1, which are more likely two classes than amounts.
void warn_of_two_values(Experiment& experiment, Setting& usual_term) {
  if (usual_term.at("type").text() != "mse") return;
  const Field& labels = *experiment.objective.data.find(kLabelField);
  std::set<double> values;
  labels.for_each_value([&](double label, int64_t /*sample*/) {
    if (values.size() < 3) values.insert(label);
  });
  if (values.size() == 2)
    experiment.warnings.push_back({labels.where,
                                   "the labels have only two values, and are taken as amounts. If they are "
                                   "classes, list their column under 'categories'"});
}

}  // namespace

std::string usual_loss(const Experiment& experiment) {
  const Dataset& data = experiment.objective.data;
  if (data.find(kBoxesField) != nullptr) return "multibox";
  const Field* labels = data.find(kLabelField);
  const Field* input = data.find(kInputField);
  if (labels == nullptr) return "cross_entropy";
  bool are_whole = true;
  bool are_shares = true;
  const bool are_several = !labels->encoding.headings.empty();
  if (are_several || (input != nullptr && input->encoding.kind == Encoding::Kind::sentences))
    labels->for_each_value([&](double label, int64_t /*sample*/) {
      are_whole &= label == kNoLabel || (label >= 0 && label == std::floor(label));
      are_shares &= label == kNoLabel || (label >= 0 && label <= 1);
    });
  if (are_several) return are_shares ? "binary_cross_entropy" : "mse";
  return are_whole ? "cross_entropy" : "mse";
}

void read_losses(Experiment& experiment, Phase& phase, Setting& setting,
                 const std::filesystem::path& folder) {
  Objective& objective = phase.objective;
  const bool stated = setting.find("losses") != nullptr;
  Setting& losses = setting.get("losses", Setting::list());
  if (!stated) {
    // Errors of the default term point at the end of the model, which is what they are about.
    Setting term = Setting::map();
    term.locate(objective.model.operations.back().where);
    term.set("type", usual_loss(experiment));
    losses.append(term);
    warn_of_two_values(experiment, term);
  }
  if (losses.items().empty()) throw losses.fault(Code::value, "'losses' has no term");
  TermReader reader(experiment, phase, setting.at("train").get("top_k", 5).integer());
  for (Setting& term : losses.items()) reader.read(term, folder);
  for (const Part& part : objective.parts) {
    if (!part.control_of.empty()) reader.add_control(part);
  }
  for (const Part& part : objective.parts) {
    const auto is_read = [&](const Loss& loss) {
      return std::ranges::count(loss.tensors(), part.name, &TensorName::model) > 0;
    };
    if (&phase == &experiment.phases.back() || std::ranges::any_of(objective.losses, is_read))
      reader.add_probe(part);
  }
}

}  // namespace baton
