// Assertions and small builders that all tests share.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <string>

#include <optional>
#include "baton/engine/base/setting.h"
#include "baton/engine/layers/layers.h"

namespace baton::test {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// |actual - expected| <= tolerance * (1 + |expected|) for each element. NaN matches only NaN.
::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance);
::testing::AssertionResult is_close(const TensorMap& actual, const TensorMap& expected, double tolerance);
::testing::AssertionResult same_bits(const TensorMap& actual, const TensorMap& expected);

/// The rendered Error that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

Setting yaml(const std::string& text);
Tensor random_floats(const Shape& shape, const std::string& name = "values");
Tensor random_labels(const Shape& shape, int64_t classes);
Model layers_model(const std::string& layers, const Shape& input, uint64_t seed = 0);

/// Empty if a GPU works here.
const std::string& why_no_gpu();
/// The CPU's, the GPU's kernels on the host, and the GPU itself if there is one.
Names tested_backends();

/// An environment variable, for as long as this object lives. Null removes it.
class Variable {
 public:
  Variable(std::string name, const char* value);
  ~Variable();
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

 private:
  std::string name_;
  std::optional<std::string> before_;
};

/// A new empty folder that is removed with this object.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path write(const std::string& name, std::string_view content) const;
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

/// One case of a fixture in tests/reference.
struct ReferenceCase {
  ReferenceCase(const std::string& fixture, const std::string& name);

  const Tensor& operator[](const std::string& name) const { return tensors.at(name); }
  /// The tensors stored as "GROUP/NAME", by NAME.
  TensorMap group(const std::string& prefix) const;

  Setting settings;
  TensorMap tensors;
};
Names reference_cases(const std::string& fixture);

std::filesystem::path source_path(const std::string& relative);

}  // namespace baton::test
