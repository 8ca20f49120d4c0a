#include "baton/engine/pretrained/pretrained_model.h"

#include <algorithm>
#include <charconv>

#include "baton/engine/formats/safetensors.h"

namespace baton {
namespace {

/// The number of the block in a tensor's name, and where it stands.
struct BlockNumber {
  int64_t value = 0;
  size_t begin = 0;
  size_t end = 0;
};

std::optional<BlockNumber> block_number_in(const std::string& name) {
  for (const std::string list : {".layers.", ".layer.", ".h."}) {
    const size_t found = ("." + name).find(list);
    if (found == std::string::npos) continue;
    BlockNumber number{.begin = found + list.size() - 1};
    const auto [end, failure] =
        std::from_chars(name.data() + number.begin, name.data() + name.size(), number.value);
    number.end = end - name.data();
    if (failure == std::errc()) return number;
  }
  return std::nullopt;
}

TensorMap open_all_weights(const std::filesystem::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    // A link into a cache counts even if it is broken, so that the error names it.
    if (std::error_code ignored;
        std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored)))
      return open_weights(folder / name);
  }
  throw error(Code::file, "{} has no model.safetensors, nor an index of shards", folder.string())
      .hint(
          "pickled weights can run code, and are not read. transformers' save_pretrained() writes "
          "safetensors");
}

/// BERT's first files have TensorFlow's names for a normalisation's weights.
std::string with_current_ending(std::string name) {
  for (const auto& [old, current] :
       {std::pair<std::string, const char*>{".gamma", ".weight"}, {".beta", ".bias"}}) {
    if (name.ends_with("LayerNorm" + old)) name.replace(name.size() - old.size(), old.size(), current);
  }
  return name;
}

}  // namespace

int64_t count_blocks(const std::filesystem::path& folder) {
  std::set<int64_t> blocks;
  for (const auto& entry : open_all_weights(folder)) {
    if (const std::optional<BlockNumber> block = block_number_in(entry.first)) blocks.insert(block->value);
  }
  return std::ssize(blocks);
}

TensorMap open_stored_weights(const std::filesystem::path& folder, const Ints& kept_blocks) {
  TensorMap tensors;
  for (const auto& [stored_name, value] : open_all_weights(folder)) {
    std::string name = with_current_ending(stored_name);
    if (const std::optional<BlockNumber> block = block_number_in(name); block && !kept_blocks.empty()) {
      const auto kept = std::ranges::find(kept_blocks, block->value);
      if (kept == kept_blocks.end()) continue;
      name.replace(block->begin, block->end - block->begin, std::to_string(kept - kept_blocks.begin()));
    }
    tensors[name] = value;
  }
  return tensors;
}

}  // namespace baton
