// One sample of a `chat` file, in any of the forms in which such data is published.
#pragma once

#include "baton/engine/text/chat_format.h"

namespace baton {

/// Throws, saying what is wrong, unless it has `messages`, `prompt` and `completion`, `text`, or the keys of
/// ShareGPT or Alpaca. With `takes_prompts`, it may lack an answer. Then no token is trained, and they end
/// where the answer would begin.
MarkedTokens read_chat_sample(const nlohmann::ordered_json& sample, const ChatFormat& format,
                              size_t most_tokens, bool takes_prompts);

}  // namespace baton
