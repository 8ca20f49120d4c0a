// Turns whatever has been thrown into Baton's one error type.
#pragma once

#include <new>

#include "baton/engine/base/error.h"

namespace baton {

/// Call it only inside a catch block.
inline Error current_error() {
  try {
    throw;
  } catch (const Error& failure) {
    return failure;
  } catch (const std::bad_alloc&) {
    return {Code::limit, "out of memory"};
  } catch (const std::exception& failure) {
    return {Code::internal, failure.what()};
  }
}

}  // namespace baton
