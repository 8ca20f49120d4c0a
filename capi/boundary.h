// Where C calls C++: exceptions become codes, and null pointers errors.
#pragma once

#include <functional>
#include "baton.h"
#include "baton/engine/base/error.h"

namespace baton::capi {

baton_status guarded(const std::function<void()>& call) noexcept;

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw error(Code::usage, "'{}' is NULL", name);
  return pointer;
}

}  // namespace baton::capi
