// The JSON that describes a model to the C API. Its keys are those of an experiment, where it has them.
#pragma once

#include "baton/engine/base/setting.h"
#include "baton/engine/runtime/module.h"

namespace baton::capi {

struct Description {
  Model model;
  ModuleOptions options;
  Setting loss;
};

Description read_description(const std::string& json);

}  // namespace baton::capi
