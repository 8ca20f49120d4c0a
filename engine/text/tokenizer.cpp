#include "baton/engine/text/tokenizer.h"

#include <algorithm>

#include "baton/engine/formats/shallow_json.h"

namespace baton {
namespace {

constexpr int64_t kMostTokens = 1 << 22;

/// The bytes of the white space that the text starts with, or ends with.
size_t white_space_bytes(std::string_view text, bool is_at_end) {
  size_t bytes = 0;
  for (size_t size = 1; size <= 3 && bytes + size <= text.size(); ++size) {
    const std::u32string characters =
        text::code_points(text.substr(is_at_end ? text.size() - bytes - size : bytes, size));
    if (characters.size() != 1 || !text::is_white_space(characters[0])) continue;
    bytes += size;
    size = 0;
  }
  return bytes;
}

}  // namespace

Tokenizer::Tokenizer(std::string_view json) {
  try {
    read(parse_shallow<nlohmann::json>(json));
  } catch (const nlohmann::json::exception& failure) {
    throw error(Code::data, "it is malformed: {}", failure.what());
  }
}

void Tokenizer::read(const nlohmann::json& file) {
  const auto entry = [&](const char* key) { return file.value(key, nlohmann::json()); };
  const nlohmann::json& model = file.at("model");
  // Unigram's vocabulary is a list, and its reader refuses it by name.
  if (model.at("vocab").is_object()) model.at("vocab").get_to(vocabulary_);
  for (const auto& [token, id] : vocabulary_) name_id(id, token);
  encode_word_ = text::read_word_model(model, vocabulary_);
  normalize_ = text::read_normalizer(entry("normalizer"));
  split_ = text::read_pre_tokenizer(entry("pre_tokenizer"));
  decode_ = text::read_decoder(entry("decoder"));
  for (const nlohmann::json& added : entry("added_tokens")) add_token(added);
  for (AddedIndex* index : {&raw_index_, &normalized_index_}) {
    for (std::vector<AddedToken>& tokens : *index)
      std::ranges::stable_sort(tokens, std::greater{},
                               [](const AddedToken& token) { return token.content.size(); });
  }
  read_post_processor(entry("post_processor"));
  for (const Ints* ids : {&before_, &after_, around_pair_.data(), &around_pair_[1], &around_pair_[2]}) {
    if (std::ranges::any_of(*ids, [&](int64_t id) { return id < 0 || id >= std::ssize(tokens_); }))
      throw error(Code::data, "its post-processor adds a token that its vocabulary lacks");
  }
}

void Tokenizer::name_id(int64_t id, const std::string& token) {
  if (id < 0 || id >= kMostTokens) throw error(Code::data, "the token '{}' has the id {}", token, id);
  if (id >= std::ssize(tokens_)) tokens_.resize(id + 1);
  tokens_[id] = token;
}

void Tokenizer::add_token(const nlohmann::json& entry) {
  AddedToken token{.content = entry.at("content"),
                   .id = entry.at("id"),
                   .is_special = entry.value("special", false),
                   .is_normalized = entry.value("normalized", false),
                   .strips_left = entry.value("lstrip", false),
                   .strips_right = entry.value("rstrip", false)};
  if (entry.value("single_word", false)) throw text::unknown_step("option of an added token", "single_word");
  name_id(token.id, token.content);
  added_.push_back(token);
  if (token.is_normalized) token.content = normalize_(token.content);
  if (token.content.empty()) return;
  AddedIndex& index = token.is_normalized ? normalized_index_ : raw_index_;
  index[static_cast<unsigned char>(token.content[0])].push_back(token);
}

void Tokenizer::read_post_processor(const nlohmann::json& entry) {
  if (entry.is_null()) return;
  const std::string type = entry.at("type");
  if (type == "Sequence") {
    for (const nlohmann::json& inner : entry.at("processors")) read_post_processor(inner);
  } else if (type == "BertProcessing" || type == "RobertaProcessing") {
    before_.push_back(entry.at("cls").at(1));
    after_.push_back(entry.at("sep").at(1));
    around_pair_ = {before_, Ints(type == "BertProcessing" ? 1 : 2, after_.back()), after_};
  } else if (type == "TemplateProcessing") {
    const auto read_template = [&](const nlohmann::json& pieces, std::vector<Ints*> gaps) {
      for (const nlohmann::json& piece : pieces) {
        if (piece.contains("Sequence")) {
          if (gaps.size() > 1) gaps.erase(gaps.begin());
          continue;
        }
        const std::string name = piece.at("SpecialToken").at("id");
        for (const nlohmann::json& id : entry.at("special_tokens").at(name).at("ids")) gaps[0]->push_back(id);
      }
    };
    read_template(entry.at("single"), {&before_, &after_});
    read_template(entry.value("pair", nlohmann::json()),
                  {around_pair_.data(), &around_pair_[1], &around_pair_[2]});
  } else if (type != "ByteLevel") {  // That one changes only offsets.
    throw text::unknown_step("post-processor", type);
  }
}

void Tokenizer::split_at_added(std::string_view text, const AddedIndex& index, Ints& ids,
                               const TakeText& take) {
  size_t done = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    const std::vector<AddedToken>& candidates = index[static_cast<unsigned char>(text[at])];
    const auto found = std::ranges::find_if(
        candidates, [&](const AddedToken& token) { return text.substr(at).starts_with(token.content); });
    if (found == candidates.end()) continue;
    std::string_view between = text.substr(done, at - done);
    if (found->strips_left) between.remove_suffix(white_space_bytes(between, true));
    if (!between.empty()) take(between, done == 0);
    ids.push_back(found->id);
    done = at + found->content.size();
    if (found->strips_right) done += white_space_bytes(text.substr(done), false);
  }
  if (done < text.size()) take(text.substr(done), done == 0);
}

Ints Tokenizer::encode(std::string_view text) const {
  if (!text::is_utf8(text)) throw error(Code::data, "the text is not UTF-8");
  Ints ids;
  split_at_added(text, raw_index_, ids, [&](std::string_view raw, bool is_first_raw) {
    split_at_added(normalize_(std::string(raw)), normalized_index_, ids,
                   [&](std::string_view plain, bool is_first) {
                     for (const text::Word& word : split_({{std::string(plain), is_first_raw && is_first}}))
                       encode_word_(word.text, ids);
                   });
  });
  return ids;
}

Ints Tokenizer::encode_whole(std::string_view text) const {
  Ints ids = encode(text);
  ids.insert(ids.begin(), before_.begin(), before_.end());
  ids.insert(ids.end(), after_.begin(), after_.end());
  return ids;
}

Ints Tokenizer::encode_sentences(std::span<const std::string_view> texts, size_t most_tokens,
                                 bool& is_cut) const {
  BATON_CHECK(texts.size() == 1 || texts.size() == 2);
  const std::array<Ints, 3> around = texts.size() == 2 ? around_pair_ : std::array{before_, Ints{}, after_};
  std::array parts = {encode(texts[0]), texts.size() == 2 ? encode(texts[1]) : Ints{}};
  const size_t added = around[0].size() + around[1].size() + around[2].size();
  if (most_tokens <= added)
    throw error(Code::value, "a row of {} tokens has no room for a word", most_tokens);
  const size_t room = most_tokens - added;
  is_cut = parts[0].size() + parts[1].size() > room;
  if (is_cut) {
    const size_t shorter = parts[0].size() > parts[1].size() ? 1 : 0;
    parts.at(shorter).resize(std::min(parts.at(shorter).size(), room / 2));
    parts.at(1 - shorter).resize(room - parts.at(shorter).size());
  }
  Ints ids;
  for (const Ints& piece : {around[0], parts[0], around[1], parts[1], around[2]})
    ids.insert(ids.end(), piece.begin(), piece.end());
  return ids;
}

std::optional<int64_t> Tokenizer::separator_id() const {
  return around_pair_[1].empty() ? std::nullopt : std::optional(around_pair_[1][0]);
}

std::string Tokenizer::decode(std::span<const int64_t> ids, bool keeps_special) const {
  Names tokens;
  for (const int64_t id : ids) {
    if (id >= 0 && id < std::ssize(tokens_) && (keeps_special || !is_special(id)))
      tokens.push_back(tokens_[id]);
  }
  std::string text;
  for (const std::string& piece : decode_(std::move(tokens))) text += piece;
  return text;
}

std::optional<int64_t> Tokenizer::id_of(const std::string& token) const {
  if (const auto added = std::ranges::find(added_, token, &AddedToken::content); added != added_.end())
    return added->id;
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

bool Tokenizer::is_special(int64_t id) const {
  return std::ranges::any_of(added_,
                             [&](const AddedToken& token) { return token.id == id && token.is_special; });
}

}  // namespace baton
