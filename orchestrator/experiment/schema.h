// A JSON Schema of the experiment file, for editors.
#pragma once

#include <string>

namespace baton {

/// Draft 7, made from keys.yaml.
std::string experiment_schema();

}  // namespace baton
