// Feeds bytes to the reader that BATON_FUZZ names. A reader may refuse them, but not as a fault of its own.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/data/data_block.h"
#include "baton/engine/data/pictures/annotations.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/runtime/module.h"
#include "baton/engine/text/chat_format.h"
#include "baton/orchestrator/checkpoints/checkpoint.h"
#include "baton/orchestrator/experiment/model_card.h"
#include "baton/protocol/transport/link.h"
#include "baton/protocol/wire/codec.h"

namespace baton {
namespace {

std::filesystem::path as_file(std::string_view bytes, std::string_view ending = "") {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("baton-fuzz-{}{}", getpid(), ending);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// Imports a model, and if it is small, runs it forward and back on zeros.
void try_model(std::string_view bytes) {
  constexpr int64_t kMostElements = 1 << 14;
  const Model model = import_onnx(as_file(bytes)).model;
  Builder builder;
  Lowering lowering(builder, model, Mode::training);
  const std::set<std::string> structural = structural_tensors(model);
  TensorMap inputs;
  for (const auto& [name, declared] : model.declared) {
    TensorType type{declared.dtype, declared.shape.value_or(Shape{2})};
    std::ranges::replace(type.shape, -1, 2);
    if (type.elements() > kMostElements) return;
    inputs[name] = Tensor::zeros(type);
    lowering.bind(name,
                  structural.contains(name) ? builder.constant(inputs[name]) : builder.input(name, type));
  }
  lowering.run();
  for (const TensorInfo& tensor : builder.graph().tensors) {
    if (tensor.type.elements() > kMostElements ||
        std::ranges::any_of(tensor.type.shape, [](int64_t size) { return size > kMostElements; }))
      return;
  }
  Module module(model, {.backend = "cpu"});
  module.backward(module.forward(inputs));
}

/// Checks of a graph from the wire are invariants, whose failure only drops the message.
void try_message(std::string_view bytes) {
  try {
    if (bytes.size() % 8 == 0) decode_message({std::string(bytes)});
    Link().receive(decode_frame(std::string(bytes)));
  } catch (const Error&) {
    return;
  }
}

void try_table(std::string_view bytes) {
  const Setting source = Setting::map(
      {{"csv", as_file(bytes, bytes.starts_with('{') ? ".jsonl" : "").string()}, {"label", "y"}});
  Setting block = Setting::map(
      {{"train", source}, {"test", source}, {"bad_samples", bytes.size() % 2 == 0 ? "skip" : "refuse"}});
  std::vector<Warning> warnings;
  read_data_block(block, {std::identity{}, warnings}, 0);
}

/// The file ends at the first zero byte, and a text follows it.
void try_tokenizer(std::string_view bytes) {
  const size_t end = std::min(bytes.find('\0'), bytes.size());
  const Tokenizer tokenizer(bytes.substr(0, end));
  tokenizer.decode(tokenizer.encode_whole(text::repaired(bytes.substr(end)) + " the 12 na\u00efve <|end|>"));
}

void try_template(std::string_view bytes) {
  const auto message = [](const char* role) { return jinja::Dict{{"role", role}, {"content", " a\u00e9 "}}; };
  jinja::render(jinja::parse(bytes), {{"messages", jinja::List{message("user"), message("assistant")}},
                                      {"eos_token", "</s>"},
                                      {"add_generation_prompt", true}});
}

void read(std::string_view reader, std::string_view bytes) {
  if (reader == "array") {
    read_array(as_file(bytes));
  } else if (reader == "safetensors") {
    read_safetensors(as_file(bytes));
  } else if (reader == "onnx") {
    try_model(bytes);
  } else if (reader == "checkpoint") {
    decode_checkpoint(open_safetensors(as_file(bytes)),
                      [](int64_t) -> Safetensors { throw Error(Code::data, "it has no shard"); });
  } else if (reader == "message") {
    try_message(bytes);
  } else if (reader == "table") {
    try_table(bytes);
  } else if (reader == "picture") {
    decode_picture(bytes, 1 << 16);
  } else if (reader == "boxes") {
    bytes.starts_with('{') ? static_cast<void>(read_coco_file(as_file(bytes)))
                           : static_cast<void>(parse_voc(bytes));
  } else if (reader == "tokenizer") {
    try_tokenizer(bytes);
  } else if (reader == "template") {
    try_template(bytes);
  } else if (reader == "card") {
    parse_card(std::string(bytes));
  } else {
    std::abort();
  }
}

}  // namespace
}  // namespace baton

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const char* reader = std::getenv("BATON_FUZZ");
  try {
    baton::read(reader == nullptr ? "" : reader, {data, size});
  } catch (const baton::Error& failure) {
    if (failure.code() == baton::Code::internal) throw;
  }
  return 0;
}
