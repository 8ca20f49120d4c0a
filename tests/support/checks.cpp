#include "support/checks.h"

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "baton/engine/base/random.h"
#include "baton/engine/formats/safetensors.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/runtime/backend.h"
#include "baton/orchestrator/experiment/yaml.h"

namespace baton::test {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

const Safetensors& fixture_named(const std::string& name) {
  static std::map<std::string, Safetensors> loaded;
  if (!loaded.contains(name))
    loaded[name] = read_safetensors(source_path("tests/reference/" + name + ".safetensors"));
  return loaded[name];
}

AssertionResult each_pair(const TensorMap& actual, const TensorMap& expected,
                          const std::function<AssertionResult(const Tensor&, const Tensor&)>& compare) {
  if (keys_of(actual) != keys_of(expected)) {
    return AssertionFailure() << "has " << quoted_list(keys_of(actual)) << ", not "
                              << quoted_list(keys_of(expected));
  }
  for (const auto& [name, value] : expected) {
    if (AssertionResult result = compare(actual.at(name), value); !result)
      return result << " in '" << name << "'";
  }
  return AssertionSuccess();
}

}  // namespace

AssertionResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.type() != expected.type()) {
    return AssertionFailure() << "is " << to_string(actual.type()) << ", not " << to_string(expected.type());
  }
  for (int64_t i = 0, count = expected.elements(); i < count; ++i) {
    const double got = actual.at(i);
    const double wanted = expected.at(i);
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(got - wanted) <= tolerance * (1 + std::abs(wanted))) continue;
    return AssertionFailure() << "element " << i << " is " << got << ", not " << wanted;
  }
  return AssertionSuccess();
}

AssertionResult is_close(const TensorMap& actual, const TensorMap& expected, double tolerance) {
  return each_pair(actual, expected,
                   [&](const Tensor& a, const Tensor& b) { return is_close(a, b, tolerance); });
}

AssertionResult same_bits(const TensorMap& actual, const TensorMap& expected) {
  return each_pair(actual, expected, [](const Tensor& a, const Tensor& b) {
    if (a.type() == b.type() && std::ranges::equal(a.moved_to(nullptr).bytes(), b.moved_to(nullptr).bytes()))
      return AssertionSuccess();
    return AssertionFailure() << "bits differ: " << is_close(a, b, 0).message();
  });
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& failure) {
    return failure.render();
  }
  return "no error";
}

Setting yaml(const std::string& text) { return parse_yaml(text, "test.yaml"); }

Tensor random_floats(const Shape& shape, const std::string& name) {
  Tensor tensor({DType::f32, shape});
  const RandomStream stream(7, name);
  uint64_t index = 0;
  for (float& value : tensor.values<float>()) value = static_cast<float>(stream.normal(index++));
  return tensor;
}

Tensor random_labels(const Shape& shape, int64_t classes) {
  Tensor tensor({DType::i64, shape});
  const RandomStream stream(7, "labels");
  uint64_t index = 0;
  for (int64_t& value : tensor.values<int64_t>())
    value = static_cast<int64_t>(stream.uniform(index++) * static_cast<double>(classes));
  return tensor;
}

Model layers_model(const std::string& layers, const Shape& input, uint64_t seed) {
  Setting list = yaml(layers);
  return build_model(list, {{{"input", {DType::f32, input}}}, seed});
}

Scratch::Scratch() {
  std::string name = std::filesystem::temp_directory_path() / "baton-test-XXXXXX";
  BATON_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
  // No test may find what another has kept, nor leave anything in the user's cache.
  setenv("XDG_CACHE_HOME", (path_ / "user-cache").c_str(), 1);
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path Scratch::write(const std::string& name, std::string_view content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
  return path_ / name;
}

std::string Scratch::read(const std::string& name) const {
  std::ostringstream content;
  content << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return content.str();
}

ReferenceCase::ReferenceCase(const std::string& fixture, const std::string& name)
    : settings(yaml(fixture_named(fixture).metadata.at(name))), tensors(fixture_named(fixture).tensors) {
  tensors = group(name);
}

TensorMap ReferenceCase::group(const std::string& prefix) const {
  TensorMap found;
  for (const auto& [name, value] : tensors) {
    if (name.starts_with(prefix + "/")) found[name.substr(prefix.size() + 1)] = value;
  }
  return found;
}

Names reference_cases(const std::string& fixture) { return keys_of(fixture_named(fixture).metadata); }

const std::string& why_no_gpu() {
  static const std::string why = error_of([] { make_backend("cuda", 1); });
  static const std::string none;
  return why == "no error" ? none : why;
}

Names tested_backends() {
  Names names = backend_names();
  names.emplace_back("simulated");
  if (why_no_gpu().empty()) names.emplace_back("cuda");
  return names;
}

Variable::Variable(std::string name, const char* value) : name_(std::move(name)) {
  if (const char* before = std::getenv(name_.c_str())) before_ = before;
  value == nullptr ? unsetenv(name_.c_str()) : setenv(name_.c_str(), value, 1);
}

Variable::~Variable() { before_ ? setenv(name_.c_str(), before_->c_str(), 1) : unsetenv(name_.c_str()); }

std::filesystem::path source_path(const std::string& relative) {
  // Found through the link that the build makes, so that no path is compiled in and the compiler cache can be
  // shared.
  return std::filesystem::canonical(own_executable().parent_path() / "../include/engine/baton/engine")
             .parent_path() /
         relative;
}

}  // namespace baton::test
