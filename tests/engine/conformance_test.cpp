// ONNX's own test cases, from Debian's libonnx-testdata, and the manual's table of operators.
#include <fmt/ranges.h>
#include <fstream>
#include "baton/engine/base/random.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/onnx/import.h"
#include "baton/engine/onnx/model_file.h"
#include "baton/engine/operators/operator.h"
#include "baton/engine/runtime/module.h"
#include "support/checks.h"
#include "support/gradient_check.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> all_cases() {
  std::vector<fs::path> cases;
  for (const char* family : {"node", "pytorch-converted", "pytorch-operator", "simple"}) {
    for (const auto& entry : fs::directory_iterator(fs::path("/usr/share/libonnx-testdata/data") / family))
      cases.push_back(entry);
  }
  std::ranges::sort(cases);
  return cases;
}

struct Case {
  explicit Case(const fs::path& folder) : model(import_onnx(folder / "model.onnx").model) {
    const Names names = read_model_file(folder / "model.onnx").model.inputs;
    const auto read = [&](const char* kind, size_t index) {
      return read_onnx_tensor(folder / fmt::format("test_data_set_0/{}_{}.pb", kind, index));
    };
    for (size_t i = 0; i < names.size(); ++i) inputs[names[i]] = read("input", i);
    for (size_t i = 0; i < model.outputs.size(); ++i) outputs[model.outputs[i]] = read("output", i);
    // Where a scale gives no whole size, ONNX's reference misses the far corner. These are PyTorch's values.
    if (folder.filename() == "test_resize_downsample_scales_linear_align_corners")
      outputs[model.outputs[0]] = Tensor::floats({1, 1, 1, 2}, {1, 4});
    if (folder.filename() == "test_resize_downsample_scales_cubic_align_corners")
      outputs[model.outputs[0]] = Tensor::floats({1, 1, 3, 3}, {1, 2.5, 4, 7, 8.5, 10, 13, 14.5, 16});
  }

  Model model;
  TensorMap inputs;
  TensorMap outputs;
};

/// These store their results in half precision.
double tolerance_for(const std::string& name) {
  return name.find("FLOAT16") != std::string::npos || name.find("float16") != std::string::npos ? 1e-3 : 1e-4;
}

bool names_an_operator_or_type(const std::string& message) {
  return ::testing::Value(
      message, ::testing::ContainsRegex("operator [A-Za-z.]+|type [a-z]+|node '.*' \\([A-Za-z]+\\)"));
}

class Conformance : public ::testing::TestWithParam<std::string> {};

TEST_P(Conformance, MostCasesPassAndTheOthersAreRefusedByName) {
  const std::vector<fs::path> cases = all_cases();
  ASSERT_GE(cases.size(), 1072U);
  int passed = 0;
  for (const fs::path& folder : cases) {
    try {
      const Case given(folder);
      const auto result =
          is_close(Module(given.model, {.backend = GetParam()}).forward(given.inputs, Mode::evaluation),
                   given.outputs, tolerance_for(folder.filename()));
      EXPECT_TRUE(result) << folder.filename();
      passed += result ? 1 : 0;
    } catch (const Error& failure) {
      EXPECT_TRUE(failure.code() == Code::unsupported && names_an_operator_or_type(failure.what()))
          << failure.render() << " in " << folder.filename();
    }
  }
  fmt::print("{} of {} cases pass\n", passed, cases.size());
  EXPECT_GE(passed, 550);
}

/// The case's own shapes and attributes, with inputs that lie on no tie or kink and inside every domain.
TensorMap smooth_inputs(const Case& given) {
  const std::set<std::string> structural = structural_tensors(given.model);
  const bool above_one = given.model.operations[0].type == "Acosh";
  TensorMap inputs = given.inputs;
  size_t offset = 0;
  for (auto& [name, value] : inputs) {
    if (value.dtype() != DType::f32 || structural.contains(name)) continue;
    value = value.clone();
    const Ints order = RandomStream(1, name).permutation(value.elements());
    for (int64_t i = 0; i < value.elements(); ++i) {
      value.values<float>()[i] = static_cast<float>(
          (above_one ? 1.2 : 0.1) +
          (0.8 * (static_cast<double>(order[i]) + (0.31 * static_cast<double>(offset)) + 0.2) /
           static_cast<double>(value.elements() + std::ssize(inputs))));
    }
    ++offset;
  }
  return inputs;
}

TEST_P(Conformance, GradientsMatchFiniteDifferences) {
  constexpr int64_t kMostElements = 200;
  // Their values jump, so a difference says nothing.
  const Names steps = {"Floor", "Ceil", "Round", "Sign", "Mod", "Hardmax", "Cast", "CastLike"};
  std::set<std::string> checked;
  for (const fs::path& folder : all_cases()) {
    std::optional<Case> given;
    if (error_of([&] { Module(given.emplace(folder).model).forward(given->inputs, Mode::evaluation); }) !=
        "no error")
      continue;
    const Model& model = given->model;
    const TensorMap inputs = smooth_inputs(*given);
    const std::set<std::string> structural = structural_tensors(model);
    const auto is_large = [&](const auto& entry) {
      return entry.second.elements() > kMostElements || entry.second.elements() == 0;
    };
    const auto varies = [&](const std::string& name) {
      return inputs.contains(name) && inputs.at(name).dtype() == DType::f32 && !structural.contains(name);
    };
    const Operation& only = model.operations[0];
    if (model.operations.size() != 1 || std::ranges::count(steps, only.type) > 0 ||
        !reads_values(only.type, 0) || std::ranges::any_of(inputs, is_large) ||
        std::ranges::none_of(only.inputs, varies) ||
        given->outputs.at(model.outputs[0]).dtype() != DType::f32 ||
        given->outputs.at(model.outputs[0]).elements() == 0) {
      continue;
    }
    SCOPED_TRACE(folder.filename());
    expect_gradients_match_differences(model, inputs, GetParam());
    checked.insert(only.type);
  }
  EXPECT_GE(checked.size(), 90U);
}

INSTANTIATE_TEST_SUITE_P(Onnx, Conformance, ::testing::ValuesIn(tested_backends()),
                         [](const auto& test) { return test.param; });

TEST(Manual, ListsTheOperatorsThatTheCodeHas) {
  std::string table =
      "| operator | inputs that must be known before the run | limits |\n| --- | --- | --- |\n";
  for (const Operator& known : all_operators())
    table += fmt::format("| {} | {} | {} |\n", known.name, fmt::join(known.structural, ", "), known.limits);
  const fs::path page = source_path("docs/operators.md");
  const std::string text = read_text_file(page, 1 << 20);
  const size_t start = text.find("| operator |");
  if (std::getenv("BATON_WRITE_MANUAL") != nullptr)
    return write_text_file(page, text.substr(0, start) + table);
  EXPECT_EQ(text.substr(start), table) << "run this test with BATON_WRITE_MANUAL=1 to write the table again";
}

}  // namespace

}  // namespace baton::test
