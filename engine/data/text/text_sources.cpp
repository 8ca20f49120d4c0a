// Sources for language models. A stream of bytes, characters or tokens is cut into sequences, whose labels
// are the same shifted by one.
#include <algorithm>
#include <set>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/reading.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

constexpr uint64_t kMostTextBytes = uint64_t{1} << 31U;

struct Tokens {
  std::filesystem::path file;
  int64_t count = 0;
  std::function<void(int64_t first, std::span<int64_t> out)> read;
  uint64_t checksum = 0;
  Names characters;
};

Tokens bytes_of(const std::filesystem::path& path) {
  const auto file = std::make_shared<InputFile>(path);
  return {path, static_cast<int64_t>(file->size()),
          [file](int64_t first, std::span<int64_t> out) {
            std::vector<uint8_t> bytes(out.size());
            file->read(first, std::as_writable_bytes(std::span(bytes)));
            std::ranges::copy(bytes, out.begin());
          },
          file_checksum(path)};
}

/// Line ends count as one character, however they are written.
template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    if (text.starts_with("\r\n")) text.remove_prefix(1);
    const size_t count = character_bytes(text);
    visit(text.substr(0, count));
    text.remove_prefix(count);
  }
}

/// New text takes the Unicode form in which the known characters spell it.
std::string in_known_form(std::string text, const ClassIndex& known) {
  const auto is_spelt = [&](std::string_view form) {
    bool are_all_known = true;
    for_each_character(
        form, [&](std::string_view character) { are_all_known &= known.find(character).has_value(); });
    return are_all_known;
  };
  if (is_spelt(text)) return text;
  for (const auto normalized : {composed, decomposed}) {
    if (std::string form = normalized(text); is_spelt(form)) return form;
  }
  return text;
}

Names characters_in(std::string_view text, const Reading& reading) {
  if (!reading.classes.empty()) return reading.classes;
  if (const Encoding* known = reading.known(kInputField); known != nullptr && !known->names.empty())
    return known->names;
  std::set<std::string_view> found;
  for_each_character(text, [&](std::string_view character) { found.insert(character); });
  return {found.begin(), found.end()};
}

Tokens characters_of(const std::filesystem::path& path, const TextEncoding& encoding, Reading& reading) {
  std::string text;
  try {
    text = reading.read_text(path, kMostTextBytes, encoding);
  } catch (const Error& failure) {
    throw failure.code() == Code::data ? failure.hint("'unit: bytes' takes any file") : failure;
  }
  const Names characters = characters_in(text, reading);
  const ClassIndex index(characters);
  text = in_known_form(std::move(text), index);
  const auto numbers = std::make_shared<std::vector<std::int32_t>>();
  int64_t line = 1;
  for_each_character(text, [&](std::string_view character) {
    try {
      numbers->push_back(static_cast<std::int32_t>(index.of(character)));
    } catch (const Error&) {
      throw reading.discreet(error(Code::data, "{}, line {}: the character '{}' is none of those trained on",
                                   path.string(), line, character)
                                 .hint("take 'unit: bytes', or list all characters as 'classes'"));
    }
    line += character == "\n" ? 1 : 0;
  });
  return {path, std::ssize(*numbers),
          [numbers](int64_t first, std::span<int64_t> out) {
            std::copy_n(numbers->begin() + first, out.size(), out.begin());
          },
          Checksum().add(std::as_bytes(std::span(*numbers))).value(), characters};
}

Tokens tokenized(const std::filesystem::path& path, const TextEncoding& encoding, Reading& reading) {
  const auto ids = std::make_shared<Ints>(
      reading.chat_format().tokenizer().encode_whole(reading.read_text(path, kMostTextBytes, encoding)));
  return {path, std::ssize(*ids),
          [ids](int64_t first, std::span<int64_t> out) {
            std::copy_n(ids->begin() + first, out.size(), out.begin());
          },
          Checksum().add(std::as_bytes(std::span(*ids))).value()};
}

/// That of the training data, or of the model.
std::string known_unit(const Encoding* known) {
  if (known != nullptr && known->tokenizer) return "tokens";
  return known == nullptr || known->names.empty() ? "bytes" : "characters";
}

Tokens tokens_of(const std::string& name, const Reading& reading) {
  const Field array = read_array_field("tokens", name, reading);
  if (array.values.dtype() == DType::f32 || array.values.shape().size() != 1)
    throw error(Code::data, "{} must be one row of whole numbers, but is {}", array.file.string(),
                to_string(array.values.type()))
        .hint("sequences that are cut already go under 'arrays'");
  return {array.file, array.samples(),
          [array](int64_t first, std::span<int64_t> out) {
            const Tensor run = array.load ? Tensor(array.batch_type(std::ssize(out)))
                                          : array.values.rows(first, std::ssize(out));
            // An array on disk fills as many rows as it is given.
            if (array.load) array.load(first, {}, run);
            std::ranges::copy(run.cast(DType::i64).values<int64_t>(), out.begin());
          },
          array.checksum()};
}

}  // namespace

Dataset read_sequences(Setting& source, Reading& reading) {
  const int64_t length = source.at("sequence_length").integer({.low = 1, .high = 1 << 20});
  Tokens tokens;
  TextEncoding saved_as = stated_text_encoding(source);
  if (const Setting* array = source.find("tokens")) {
    tokens = tokens_of(array->text(), reading);
  } else {
    const std::filesystem::path file = reading.locate(source.at("text").text());
    const Encoding* known = reading.known(kInputField);
    const std::string unit = source.get("unit", known_unit(known)).choice({"bytes", "characters", "tokens"});
    const bool is_bytes = unit == "bytes";
    if (known != nullptr && known->kind == Encoding::Kind::text && unit != known_unit(known))
      throw source.at("unit").fault(Code::data, "'unit' is {}, but the model is trained on {}", unit,
                                    known_unit(known) == "bytes" ? "bytes or tokens" : known_unit(known));
    if (known != nullptr && known->kind == Encoding::Kind::chat)
      throw source.fault(Code::value, "'{}' must be 'chat' data like the training data", source.key());
    if (const Setting* encoding = source.find("encoding"); encoding != nullptr && is_bytes)
      throw encoding->fault(Code::key,
                            "'encoding' needs 'unit: characters', since bytes are taken as they are");
    if (!saved_as.is_stated && known != nullptr) saved_as.name = known->format.encoding;
    if (unit == "tokens") {
      tokens = tokenized(file, saved_as, reading);
    } else {
      tokens = is_bytes ? bytes_of(file) : characters_of(file, saved_as, reading);
    }
  }
  if (tokens.count <= length)
    throw error(Code::data, "{} has {} tokens, and one sequence with its label takes {}",
                tokens.file.string(), tokens.count, length + 1);
  Dataset data;
  for (const int64_t shift : {0, 1}) {
    data.fields.push_back(
        {.name = shift == 0 ? kInputField : kLabelField,
         .values =
             Tensor({DType::i64, {std::min(reading.limit, (tokens.count - 1) / length), length}}, nullptr),
         .file = tokens.file,
         .where = reading.where,
         .encoding = {.kind = Encoding::Kind::text,
                      .names = tokens.characters,
                      .format = {.encoding = saved_as.name}},
         .load = [read = tokens.read, length, shift](
                     int64_t row, const Draw& /*draw*/,
                     const Tensor& out) { read((row * length) + shift, out.values<int64_t>()); },
         .loaded_checksum = tokens.checksum});
  }
  if (const Encoding* known = reading.known(kInputField))
    data.fields[0].encoding.tokenizer = known->tokenizer;
  return data;
}

}  // namespace baton
