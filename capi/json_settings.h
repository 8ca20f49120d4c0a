// The JSON that the C API takes, as settings.
#pragma once

#include "baton/engine/base/setting.h"

namespace baton::capi {

/// `what` names the text in errors, and `example` is their hint.
Setting read_json(const std::string& json, std::string_view what, std::string_view example);

}  // namespace baton::capi
