// A decoder in the names and layouts that llama.cpp expects.
#include <algorithm>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/narrow_floats.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/model/fine_tuning.h"
#include "baton/engine/pretrained/export.h"
#include "baton/engine/pretrained/gguf_file.h"
#include "baton/engine/text/chat_format.h"

namespace baton {
namespace {

Error not_for_gguf(std::string_view what) {
  return error(Code::unsupported, "GGUF cannot hold {}", what)
      .hint("export with --format transformers, and convert that with llama.cpp's convert_hf_to_gguf.py");
}

/// A matrix in float16, a row at a time.
class HalfRows final : public ComputedValues {
 public:
  using ReadRow = std::function<void(int64_t row, std::span<float> out)>;

  HalfRows(const Shape& shape, ReadRow read_row)
      : ComputedValues(2 * element_count(shape), 2 * shape[1]),
        width_(shape[1]),
        read_row_(std::move(read_row)) {}

 private:
  void compute(uint64_t offset, std::span<std::byte> out) const override {
    std::vector<float> row(width_);
    auto* halves = reinterpret_cast<std::uint16_t*>(out.data());
    for (int64_t done = 0; 2 * done < std::ssize(out); done += width_) {
      read_row_((static_cast<int64_t>(offset / 2) + done) / width_, row);
      constexpr float kLargestHalf = 65504;
      if (std::ranges::any_of(row, [](float value) { return std::abs(value) > kLargestHalf; }))
        throw not_for_gguf("weights beyond the range of float16");
      std::ranges::transform(row, halves + done, to_fp16);
    }
  }

  int64_t width_;
  ReadRow read_row_;
};

class GgufExport {
 public:
  explicit GgufExport(const TrainedDecoder& decoder)
      : shape_(decoder.shape), architecture_(shape_.family == "mistral" ? "llama" : shape_.family) {
    add("general.architecture", architecture_);
    add("general.name", std::filesystem::path(decoder.name).filename().string());
    add("general.file_type", int64_t{1});
    add_shape();
    add_tokenizer(decoder.chat_format);
    Model model = decoder.model;
    merge_adapters(model);
    for (const auto& [name, value] : model.state()) add_weight(name, value);
  }

  GgufFile file;

 private:
  void add(const std::string& key, GgufFile::Entry entry) {
    file.metadata.emplace_back(key, std::move(entry));
  }
  void add_own(const std::string& key, GgufFile::Entry entry) {
    add(architecture_ + "." + key, std::move(entry));
  }

  void add_shape() {
    // llama.cpp gives these families no window, which makes no difference within its length.
    add_own("context_length", shape_.window > 0 ? std::min(shape_.window, shape_.context) : shape_.context);
    add_own("block_count", shape_.blocks);
    add_own("vocab_size", shape_.vocabulary);
    add_own("embedding_length", shape_.width);
    add_own("feed_forward_length", shape_.inner_width);
    add_own("attention.head_count", shape_.heads);
    add_own("attention.head_count_kv", shape_.shared_heads);
    add_own("attention.key_length", shape_.head_size);
    add_own("attention.value_length", shape_.head_size);
    add_own(architecture_ == "gpt2" ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
            shape_.epsilon);
    const Rotation& rotation = shape_.rotation;
    if (rotation.frequencies.empty()) return;
    add_own("rope.dimension_count", shape_.head_size);
    add_own("rope.freq_base", static_cast<float>(rotation.base));
    if (rotation.scaling == Rotation::Scaling::none) return;
    if (architecture_ != "llama" || rotation.magnitude != 1) throw not_for_gguf("this model's rope_scaling");
    std::vector<float> divisors(rotation.frequencies.size());
    std::ranges::transform(rotation.plain_frequencies, rotation.frequencies, divisors.begin(),
                           std::divides{});
    file.tensors.emplace_back("rope_freqs.weight", Tensor::floats({std::ssize(divisors)}, divisors));
  }

  /// llama.cpp does not read a pre-tokenizer, but knows the usual ones by name.
  static std::string pre_tokenizer_name(const nlohmann::json& tokenizer) {
    const nlohmann::json whole = tokenizer.value("pre_tokenizer", nlohmann::json::object());
    const nlohmann::json steps =
        whole.contains("pretokenizers") ? whole["pretokenizers"] : nlohmann::json::array({whole});
    const auto is_step = [&](size_t index, std::string_view type) {
      return index < steps.size() && steps[index].is_object() && steps[index].value("type", "") == type &&
             !steps[index].value("add_prefix_space", false) && steps[index].value("individual_digits", true);
    };
    if (steps.size() == 1 && is_step(0, "ByteLevel")) return "gpt-2";
    if (steps.size() == 2 && is_step(0, "Digits") && is_step(1, "ByteLevel")) return "smollm";
    if (steps.size() == 2 && is_step(0, "Split") && is_step(1, "ByteLevel")) {
      const std::string pattern = steps[0].at("pattern").value("Regex", "");
      if (pattern.find(R"(\p{L}+|\p{N}{1,3}| ?[^\s)") != std::string::npos) return "llama-bpe";
      if (pattern.find(R"(\p{L}+|\p{N}| ?[^\s)") != std::string::npos) return "qwen2";
    }
    throw not_for_gguf("this tokenizer's way of splitting text");
  }

  void add_merges(const nlohmann::json& json, const Tokenizer& tokenizer) {
    const nlohmann::json& model = json.at("model");
    if (!model.contains("merges")) throw not_for_gguf("a WordPiece tokenizer for a decoder");
    Names merges;
    for (const nlohmann::json& merge : model.at("merges"))
      merges.push_back(merge.is_string()
                           ? merge.get<std::string>()
                           : merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
    if (!model.value("byte_fallback", false)) {
      add("tokenizer.ggml.model", std::string("gpt2"));
      add("tokenizer.ggml.pre", pre_tokenizer_name(json));
      add("tokenizer.ggml.merges", merges);
      return;
    }
    // In SentencePiece's form, the pair whose token scores highest merges first.
    std::vector<float> scores(shape_.vocabulary, -1e9F);
    for (size_t rank = merges.size(); rank-- > 0;) {
      const std::optional<int64_t> id = tokenizer.id_of(text::replace_all(merges[rank], " ", ""));
      if (id && *id < shape_.vocabulary) scores[*id] = -static_cast<float>(rank);
    }
    add("tokenizer.ggml.model", std::string("llama"));
    add("tokenizer.ggml.scores", scores);
    add("tokenizer.ggml.add_space_prefix",
        tokenizer.tokens().at(tokenizer.encode("a").at(0)).starts_with("\u2581"));
  }

  void add_tokens(const Tokenizer& tokenizer, bool has_bytes) {
    constexpr int64_t kNormal = 1, kControl = 3, kAdded = 4, kUnused = 5, kByte = 6;
    Names tokens = tokenizer.tokens();
    tokens.resize(shape_.vocabulary);
    Ints types(tokens.size(), kNormal);
    for (size_t id = 0; id < tokens.size(); ++id) {
      if (has_bytes && tokens[id].size() == 6 && tokens[id].starts_with("<0x")) types[id] = kByte;
      if (!tokens[id].empty()) continue;
      tokens[id] = fmt::format("[PAD{}]", id);
      types[id] = kUnused;
    }
    for (const Tokenizer::AddedToken& added : tokenizer.added_tokens()) {
      if (added.id < shape_.vocabulary) types[added.id] = added.is_special ? kControl : kAdded;
    }
    add("tokenizer.ggml.tokens", tokens);
    add("tokenizer.ggml.token_type", types);
  }

  void add_tokenizer(const std::string& chat_format) {
    const ChatFormat format(chat_format);
    const auto json = nlohmann::json::parse(tokenizer_json_in(chat_format));
    // llama.cpp has no normalisers. Text is nearly always composed already, so NFC does no harm.
    const std::string probe = " A\u00e9\uff21 ";
    if (!format.tokenizer().decode(format.tokenizer().encode("a" + probe + "a")).ends_with(probe + "a"))
      throw not_for_gguf("a tokenizer that changes its text");
    add_merges(json, format.tokenizer());
    add_tokens(format.tokenizer(), json.at("model").value("byte_fallback", false));
    const std::optional<int64_t> start = format.special_id("bos_token");
    const Ints empty_text = format.tokenizer().encode_whole("");
    if (start) add("tokenizer.ggml.bos_token_id", *start);
    add("tokenizer.ggml.add_bos_token", !empty_text.empty() && empty_text[0] == start);
    add("tokenizer.ggml.add_eos_token", !empty_text.empty() && empty_text.back() != start);
    if (!format.end_ids().empty()) {
      add("tokenizer.ggml.eos_token_id", format.end_ids().front());
      add("tokenizer.ggml.eot_token_id", format.end_ids().back());
    }
    if (const auto id = format.special_id("unk_token")) add("tokenizer.ggml.unknown_token_id", *id);
    if (const auto id = format.special_id("pad_token")) add("tokenizer.ggml.padding_token_id", *id);
    if (!format.chat_template().empty()) add("tokenizer.chat_template", format.chat_template());
  }

  static std::string gguf_name(std::string name) {
    static const std::vector<std::pair<std::string_view, std::string_view>> renamings = {
        {"model.embed_tokens", "token_embd"},
        {"model.norm", "output_norm"},
        {"model.layers", "blk"},
        {"lm_head", "output"},
        {"input_layernorm", "attn_norm"},
        {"post_attention_layernorm", "ffn_norm"},
        {"self_attn.o_proj", "attn_output"},
        {"self_attn.", "attn_"},
        {"transformer.wte", "token_embd"},
        {"transformer.wpe", "position_embd"},
        {"transformer.ln_f", "output_norm"},
        {"transformer.h", "blk"},
        {"ln_1", "attn_norm"},
        {"ln_2", "ffn_norm"},
        {"attn.c_attn", "attn_qkv"},
        {"attn.c_proj", "attn_output"},
        {"mlp.c_fc", "ffn_up"},
        {"mlp.c_proj", "ffn_down"},
        {"mlp.", "ffn_"},
        {"_proj", ""}};
    for (const auto& [old, replacement] : renamings) name = text::replace_all(name, old, replacement);
    return name;
  }

  void add_weight(const std::string& original, const Tensor& value) {
    const std::string name = gguf_name(original);
    // For Llama, llama.cpp rotates neighbouring values of a head, and not its two halves.
    const bool interleaves = architecture_ == "llama" && (name.find("attn_q.") != std::string::npos ||
                                                          name.find("attn_k.") != std::string::npos);
    const auto source_row = [interleaves, size = shape_.head_size](int64_t row) {
      return interleaves ? (row / size * size) + (row % 2 * (size / 2)) + (row % size / 2) : row;
    };
    if (value.shape().size() == 1 || name == "position_embd.weight") {
      const Tensor stored = value.clone();
      const Tensor ordered(value.type());
      for (int64_t at = 0; at < value.elements(); ++at)
        ordered.values<float>()[at] = stored.values<float>()[source_row(at)];
      file.tensors.emplace_back(name, ordered);
      return;
    }
    Shape shape = value.shape();
    HalfRows::ReadRow read_row = [=](int64_t row, std::span<float> out) {
      read_floats(value, source_row(row) * std::ssize(out), out);
    };
    if (architecture_ == "gpt2" && name.starts_with("blk.")) {
      std::swap(shape[0], shape[1]);
      read_row = [value, whole = whole_, name](int64_t row, std::span<float> out) {
        if (whole->first != name) *whole = {name, value.clone()};
        const std::span<const float> all = whole->second.values<float>();
        for (int64_t at = 0; at < std::ssize(out); ++at) out[at] = all[(at * value.shape()[1]) + row];
      };
    }
    file.tensors.emplace_back(name,
                              refer_to({DType::f16, shape}, std::make_shared<HalfRows>(shape, read_row)));
  }

  ModelShape shape_;
  std::string architecture_;
  /// The one matrix that is in memory while it is written transposed, with its name.
  std::shared_ptr<std::pair<std::string, Tensor>> whole_ = std::make_shared<std::pair<std::string, Tensor>>();
};

}  // namespace

void export_gguf(const TrainedDecoder& decoder, const std::filesystem::path& file) {
  write_gguf(file, GgufExport(decoder).file);
}

}  // namespace baton
