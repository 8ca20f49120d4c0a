#include "baton/orchestrator/experiment/pretrained.h"

#include <algorithm>

#include "baton/engine/formats/safetensors.h"
#include "baton/engine/pretrained/decoder.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/experiment/encoders.h"
#include "baton/orchestrator/experiment/sections.h"

namespace baton {
namespace {

void fetch_weights(hub::Repository& repository) {
  const std::string index = "model.safetensors.index.json";
  if (repository.fetch("model.safetensors", true)) return;
  if (!repository.fetch(index, true))
    throw error(Code::file, "there are no safetensors files of {}", repository.name())
        .hint("pickled weights can run code, and are not read. If HF_HUB_OFFLINE is set, unset it");
  for (const auto& [tensor, shard] : read_shard_index(repository.folder() / index)) {
    if (!repository.fetch(shard.filename()))
      throw error(Code::file, "the model {} lacks its shard {}", repository.name(),
                  shard.filename().string());
  }
}

void fetch_files(hub::Repository& repository, NeededFiles needed) {
  // The first file shows whether the model is there, and whether its weights are worth their download.
  const std::string first = needed == NeededFiles::all ? "config.json" : "tokenizer.json";
  const auto fetch_tokenizer = [&] {
    return repository.fetch("tokenizer.json", true) || repository.fetch("vocab.txt", true);
  };
  const bool has_tokenizer = needed != NeededFiles::all && fetch_tokenizer();
  if (!has_tokenizer && !repository.fetch(first))
    throw error(Code::file, "the model {} has no {}", repository.name(), first);
  if (needed == NeededFiles::all) {
    const std::optional<EncoderOutline> encoder = outline_encoder(repository.folder());
    if (!encoder) check_decoder_family(repository.folder() / first);
    if (encoder && encoder->takes_pictures) repository.fetch("preprocessor_config.json", true);
    if (encoder && !encoder->takes_pictures) fetch_tokenizer();
  }
  for (const std::string& file : chat_format_files()) repository.fetch(file, true);
  if (needed == NeededFiles::all) fetch_weights(repository);
}

/// The first source that needs a tokenizer, if the run has one. Null if there is none.
Setting* source_of_words(Setting& block) {
  Setting& source = block.at("train");
  const Setting* unit = source.find("unit");
  const bool is_text = source.find("text") != nullptr && (unit == nullptr || unit->text() == "tokens");
  return is_text || source.find("chat") != nullptr ? &source : nullptr;
}

/// A list, or a number of blocks that are evenly apart, from the first to the last.
Ints read_kept_blocks(Setting& setting, int64_t blocks) {
  Ints kept;
  if (setting.is_list()) {
    for (const Setting& block : setting.items()) {
      kept.push_back(block.integer({.low = 0, .high = static_cast<double>(blocks - 1)}));
      if (kept.size() > 1 && kept.back() <= kept[kept.size() - 2])
        throw block.fault(Code::value, "'keep_layers' must list its blocks in rising order, each once");
    }
    if (kept.empty()) throw setting.fault(Code::value, "'keep_layers' keeps no block");
    return kept;
  }
  const int64_t count = setting.integer({.low = 1, .high = static_cast<double>(blocks)});
  const int64_t gaps = std::max<int64_t>(count - 1, 1);
  for (int64_t index = 0; index < count; ++index)
    kept.push_back(((index * (blocks - 1)) + (gaps / 2)) / gaps);
  return kept;
}

PretrainedModel open_pretrained(Experiment& experiment, Part& part, Setting& setting) {
  PretrainedOrigin& origin = *part.pretrained;
  if (std::error_code ignored; std::filesystem::exists(origin.folder / "adapter_config.json", ignored))
    throw error(Code::data, "{} holds a PEFT adapter, and no whole model", origin.folder.string())
        .hint("name its run, or export that with --format transformers");
  const std::optional<EncoderOutline> outline = outline_encoder(origin.folder);
  if (Setting* kept = setting.find("keep_layers"))
    origin.kept_blocks = read_kept_blocks(*kept, count_blocks(origin.folder));
  if (outline) return read_encoder(experiment, part, setting, *outline);
  if (const Setting* outputs = setting.find("outputs"))
    throw outputs->fault(Code::key, "'outputs' is for the head of an encoder");
  return open_decoder(origin.folder, origin.kept_blocks);
}

std::string format_of(Experiment& experiment, Setting& named, const std::filesystem::path& folder) {
  const PretrainedOrigin origin = locate_pretrained(named, folder, NeededFiles::tokenizer,
                                                    experiment.agreement.revisions, experiment.on_download);
  try {
    return read_chat_format(origin.folder);
  } catch (const Error& failure) {
    throw failure.at(named.where());
  }
}

/// A model that numbers its tokens otherwise would read nonsense, and nothing would show it.
void check_same_tokens(const Experiment& experiment, const Part& part, const Setting& named) {
  const auto agreed = experiment.agreement.fields.find(kInputField);
  if (agreed == experiment.agreement.fields.end() || !agreed->second.tokenizer ||
      experiment.agreement.is_stored || !has_tokenizer(part.pretrained->folder))
    return;
  std::string own;
  try {
    own = read_chat_format(part.pretrained->folder);
  } catch (const Error&) {
    // That may be why the experiment names another.
    return;
  }
  if (own == *agreed->second.tokenizer) return;
  const Names theirs = ChatFormat(own).tokenizer().tokens();
  const Names used = ChatFormat(*agreed->second.tokenizer).tokenizer().tokens();
  const auto [their_token, used_token] = std::ranges::mismatch(theirs, used);
  if (their_token == theirs.end() || used_token == used.end()) return;
  throw named
      .fault(Code::data, "the model '{}' has '{}' as its token {}, but the data's tokenizer has '{}'",
             part.name, *their_token, their_token - theirs.begin(), *used_token)
      .hint("all models of a run must number their tokens alike");
}

void end_model_after(Model& model, const Setting& until) {
  const std::optional<Layer> last = model.locate(until.text());
  if (!last)
    throw until.fault(Code::value, "the model has no module '{}'", until.text())
        .hint(suggest(until.text(), model.place_names()));
  model.operations.resize(last->end);
  std::erase_if(model.layers, [&](const Layer& layer) { return layer.end >= last->end; });
  std::erase_if(model.inner_layers,
                [&](const Layer& layer) { return layer.end > last->end || layer.name == last->name; });
  model.layers.push_back(*last);
  model.outputs = {last->output};
  model.drop_unread_weights();
}

}  // namespace

PretrainedOrigin locate_pretrained(Setting& setting, const std::filesystem::path& folder, NeededFiles needed,
                                   std::map<std::string, std::string>& revisions,
                                   const DownloadWatcher& watcher) {
  const std::string written = setting.text();
  if (std::error_code ignored; std::filesystem::is_directory(folder / written, ignored)) {
    const std::filesystem::path path = read_path(setting, folder);
    return {.folder = path, .name = path.string()};
  }
  if (!hub::Repository::is_name(written))
    throw setting.fault(Code::file, "'{}' is no folder, and no name of the form OWNER/NAME", written)
        .hint("name the folder that has config.json, or a model such as HuggingFaceTB/SmolLM2-135M-Instruct");
  try {
    const auto known = revisions.find(written);
    hub::Repository repository(
        known == revisions.end() ? written : written.substr(0, written.find('@')) + "@" + known->second,
        watcher);
    fetch_files(repository, needed);
    revisions[written] = repository.commit();
    setting.assign(repository.name() + "@" + repository.commit());
    return {.folder = repository.folder(), .name = repository.name(), .commit = repository.commit()};
  } catch (const Error& failure) {
    throw failure.at(setting.where());
  } catch (const std::filesystem::filesystem_error& failure) {
    throw setting.fault(Code::write, "the Hugging Face cache cannot be written: {}", failure.what());
  }
}

Setting* main_pretrained(Experiment& experiment) {
  Setting* of_teacher = nullptr;
  for (Setting& model : experiment.document.at("models").entries()) {
    if (!model.is_map() || model.find("pretrained") == nullptr) continue;
    if (!is_stated_frozen(model)) return &model;
    if (of_teacher == nullptr) of_teacher = &model;
  }
  return of_teacher;
}

void agree_on_tokenizer(Experiment& experiment, const std::filesystem::path& folder) {
  const std::vector<Setting*> blocks = data_blocks(experiment);
  const auto with_words =
      std::ranges::find_if(blocks, [](Setting* own) { return source_of_words(*own) != nullptr; });
  Setting& block = with_words == blocks.end() ? *blocks[0] : **with_words;
  Setting* source = source_of_words(block);
  Setting* named = block.find("tokenizer");
  Preparation& agreed = experiment.agreement.fields;
  if (experiment.agreement.is_stored) {
    // It is only pinned, as it was in the stored experiment.
    if (named != nullptr)
      locate_pretrained(*named, folder, NeededFiles::tokenizer, experiment.agreement.revisions,
                        experiment.on_download);
    return;
  }
  if (source == nullptr) {
    if (named != nullptr) format_of(experiment, *named, folder);
    return;
  }
  if (Setting* model = main_pretrained(experiment);
      model != nullptr && named == nullptr && !agreed.contains(kInputField))
    named = &model->at("pretrained");
  if (named != nullptr)
    agreed[kInputField] = {
        .kind = Encoding::Kind::text,
        .tokenizer = std::make_shared<const std::string>(format_of(experiment, *named, folder))};
  const bool is_agreed = agreed.contains(kInputField) && agreed.at(kInputField).tokenizer;
  if (!is_agreed && (source->find("chat") != nullptr || source->find("unit") != nullptr))
    throw source->fault(Code::key, "this source needs a tokenizer")
        .hint("give a model 'pretrained', or name a Hugging Face folder or model as data.tokenizer");
}

void read_pretrained(Experiment& experiment, Part& part, Setting& setting,
                     const std::filesystem::path& folder) {
  Setting& named = setting.at("pretrained");
  PretrainedOrigin& origin = part.pretrained.emplace(locate_pretrained(
      named, folder, NeededFiles::all, experiment.agreement.revisions, experiment.on_download));
  part.input_fields["input"] = kInputField;
  PretrainedModel opened;
  try {
    opened = open_pretrained(experiment, part, setting);
  } catch (const Error& failure) {
    throw failure.within(fmt::format("the model '{}'", part.name)).at(named.where());
  }
  if (!opened.unknown_keys.empty())
    experiment.warnings.push_back(
        {named.where(), fmt::format("its config.json has {}, which Baton does not know and leaves aside",
                                    quoted_list(opened.unknown_keys, 8))});
  origin.outer_weights = opened.outer_weights;
  origin.most_tokens = opened.shape.rotation.frequencies.empty() ? opened.shape.context : 0;
  part.model = std::move(opened.model);
  for (Operation& operation : part.model.operations) operation.where = named.where();
  if (const Setting* until = setting.find("until")) end_model_after(part.model, *until);
  std::ranges::copy_if(opened.new_weights, std::inserter(origin.new_weights, origin.new_weights.end()),
                       [&](const std::string& name) { return part.model.weights.contains(name); });
  const bool takes_pictures = opened.shape.vocabulary == 0;
  if (takes_pictures) return;
  const Field* tokens = experiment.objective.data.find(kInputField);
  if (tokens == nullptr || tokens->values.shape().size() != 2 || tokens->values.dtype() == DType::f32)
    throw named.fault(Code::data, "a language model takes rows of tokens as the field 'input'")
        .hint("use the source 'chat', 'text' or 'tokens'");
  if (!origin.is_encoder && tokens->encoding.kind == Encoding::Kind::sentences)
    throw named
        .fault(Code::data, "a language model continues text, and does not classify the sentences of a table")
        .hint(
            "take an encoder such as distilbert/distilbert-base-uncased, or write the table as 'chat' data");
  if (origin.most_tokens > 0 && tokens->values.shape()[1] > origin.most_tokens)
    throw named
        .fault(Code::value, "the model has {} positions, but the data's rows have {}", origin.most_tokens,
               tokens->values.shape()[1])
        .hint("lower 'sequence_length'");
  Setting& source = data_blocks(experiment)[0]->at("train");
  if (source.find("text") != nullptr && source_of_words(*data_blocks(experiment)[0]) == nullptr)
    throw source.at("unit").fault(Code::value, "a pretrained model needs 'unit: tokens'");
  check_same_tokens(experiment, part, named);
}

void fit_to_packing(const Experiment& experiment, Part& part, const Setting& setting) {
  const Field* positions = experiment.objective.data.find(kPositionField);
  const bool is_packed = positions != nullptr && positions->encoding.kind == Encoding::Kind::chat;
  if (is_packed && is_decoder(part.model)) {
    take_positions(part.model);
    part.input_fields[kPositionField] = kPositionField;
  }
  const auto takes_positions = [](const auto& entry) { return entry.second == kPositionField; };
  if (is_packed && std::ranges::none_of(part.input_fields, takes_positions))
    throw error(Code::value,
                "the model '{}' does not read the field 'position', so it would mix packed samples",
                part.name)
        .at(setting.key_where())
        .hint("leave 'pack' out, or use a 'pretrained' model");
}

std::string chat_format_of(Experiment& experiment, const Part& part) {
  if (const auto& stored = experiment.objective.data.find(kInputField)->encoding.tokenizer) return *stored;
  Setting* named = data_blocks(experiment)[0]->find("tokenizer");
  return named == nullptr ? read_chat_format(part.pretrained->folder) : format_of(experiment, *named, {});
}

}  // namespace baton
