// The C API, through libbaton.so.
#include <baton.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cmath>
#include "baton/engine/formats/safetensors.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

const char* const kNet = R"({"input": [4], "seed": 3, "optimizer": {"type": "adam", "lr": 0.05},
    "layers": [{"type": "dense", "units": 8}, "tanh", "dropout", {"type": "dense", "units": 3}]})";

baton_tensor view(const Tensor& tensor) {
  return {tensor.dtype() == DType::f32 ? BATON_FLOAT32 : BATON_INT64, tensor.shape().size(),
          tensor.shape().data(), tensor.data()};
}

Tensor copy_of(const baton_tensor& shown) {
  const Shape shape(shown.shape, shown.shape + shown.rank);
  const auto* first = static_cast<const float*>(shown.data);
  return Tensor::floats(shape, {first, first + TensorType{DType::f32, shape}.elements()});
}

void check(baton_status status) {
  if (status != BATON_OK) throw std::runtime_error(baton_last_error());
}

struct Open {
  explicit Open(const std::string& description = kNet) {
    check(baton_model_open(description.c_str(), &model));
  }
  ~Open() { baton_model_close(model); }
  Open(const Open&) = delete;
  Open& operator=(const Open&) = delete;

  Tensor output() const {
    baton_tensor shown;
    check(baton_model_output(model, 0, &shown));
    return copy_of(shown);
  }
  Tensor infer(int64_t samples = 5) const {
    const Tensor x = random_floats({samples, 4});
    const baton_tensor input = view(x);
    check(baton_model_infer(model, &input, 1));
    return output();
  }
  baton_status step(const Tensor& x, const Tensor& y, double* loss = nullptr) const {
    const baton_tensor input = view(x);
    const baton_tensor target = view(y);
    return baton_model_train(model, &input, 1, &target, loss);
  }
  /// In batches of changing size. Returns the last loss.
  double train(int steps) const {
    double loss = NAN;
    for (int64_t i = steps; i-- > 0;)
      check(step(random_floats({5 + (i % 3), 4}), random_labels({5 + (i % 3)}, 3), &loss));
    return loss;
  }

  baton_model* model = nullptr;
};

TEST(CApi, TrainsAtAnyBatchSizeAndGoesOnFromAFileWithTheSameBits) {
  const Scratch scratch;
  const Open first;
  const double start = first.train(1);
  EXPECT_LT(first.train(60), start / 2);
  check(baton_model_save(first.model, (scratch / "state").c_str()));
  const Open second;
  check(baton_model_restore(second.model, (scratch / "state").c_str()));
  EXPECT_EQ(second.train(3), first.train(3));
  EXPECT_TRUE(is_close(second.infer(1), first.infer(1), 0));
}

TEST(CApi, RestoresVersionOneAndRefusesALaterOne) {
  const auto fixture = source_path("tests/fixtures/state-1.safetensors");
  const Open restored;
  check(baton_model_restore(restored.model, fixture.c_str()));
  const Open trained;
  check(trained.step(Tensor::floats({1, 4}, {0, 1, 2, 3}), Tensor::integers({1}, {1})));
  EXPECT_NEAR(restored.train(3), trained.train(3), 1e-4);
  const Scratch scratch;
  write_safetensors(scratch / "later", {read_safetensors(fixture).tensors, {{"baton_state", "2"}}});
  EXPECT_EQ(baton_model_restore(restored.model, (scratch / "later").c_str()), BATON_ERROR_UNSUPPORTED);
}

TEST(CApi, TheStateOfAnotherOptimizerIsRefused) {
  const Scratch scratch;
  Json description = Json::parse(kNet);
  description["optimizer"] = "sgd";
  const Open plain(description.dump());
  plain.train(1);
  check(baton_model_save(plain.model, (scratch / "state").c_str()));
  check(baton_model_restore(plain.model, (scratch / "state").c_str()));
  EXPECT_EQ(baton_model_restore(Open().model, (scratch / "state").c_str()), BATON_ERROR_DATA);
  description["weights"] = scratch / "state";
  EXPECT_TRUE(is_close(Open(description.dump()).infer(), plain.infer(), 0));
}

TEST(CApi, AnExternalErrorGivesTheInputsGradient) {
  const Open open(R"({"input": [4], "layers": ["tanh"]})");
  const Tensor x = random_floats({2, 4});
  const baton_tensor input = view(x);
  EXPECT_EQ(baton_model_backward(open.model, &input, 1), BATON_ERROR_USAGE);
  check(baton_model_forward(open.model, &input, 1));
  const Tensor shorter = x.rows(0, 1);
  const baton_tensor wrong = view(shorter);
  EXPECT_EQ(baton_model_backward(open.model, &wrong, 1), BATON_ERROR_SHAPE);
  check(baton_model_backward(open.model, &input, 1));
  baton_tensor gradient;
  check(baton_model_input_gradient(open.model, 0, &gradient));
  for (int64_t i = 0; i < 8; ++i)
    EXPECT_NEAR(copy_of(gradient).at(i), x.at(i) / std::pow(std::cosh(x.at(i)), 2), 1e-6);
  check(baton_model_update(open.model));
}

TEST(CApi, BadInputGivesACodeAndChangesNothing) {
  baton_model* model = nullptr;
  EXPECT_EQ(baton_model_open("{", &model), BATON_ERROR_SYNTAX);
  EXPECT_EQ(baton_model_open(R"({"layer": []})", &model), BATON_ERROR_KEY);
  EXPECT_THAT(baton_last_error(), HasSubstr("layers"));
  EXPECT_EQ(baton_model_open(R"({"onnx": "/nowhere.onnx"})", &model), BATON_ERROR_FILE);
  EXPECT_EQ(baton_model_open(nullptr, &model), BATON_ERROR_USAGE);
  EXPECT_EQ(baton_model_update(model), BATON_ERROR_USAGE);

  const Open open;
  const Tensor label = Tensor::integers({1}, {0});
  EXPECT_EQ(open.step(random_floats({1, 5}), label), BATON_ERROR_SHAPE);
  EXPECT_EQ(open.step(random_floats({2, 4}), label), BATON_ERROR_SHAPE);
  EXPECT_EQ(open.step(random_floats({1, 4}), Tensor::integers({1}, {3})), BATON_ERROR_DATA);
  EXPECT_EQ(open.step(Tensor::floats({1, 4}, {0, NAN, 0, 0}), label), BATON_ERROR_DIVERGED);
  EXPECT_EQ(baton_model_infer(open.model, nullptr, 0), BATON_ERROR_USAGE);
  EXPECT_EQ(baton_model_save(open.model, "/nowhere/state"), BATON_ERROR_WRITE);
  EXPECT_EQ(baton_model_attach(open.model, -1), BATON_ERROR_FILE);
  EXPECT_EQ(open.train(2), Open().train(2));
}

TEST(CApi, OpensAnExportAndAnswersAsPredictDoes) {
  Workbench bench;
  bench.train(kBranchingExperiment, "run", {"--set=data.transforms=[]"});
  ASSERT_EQ(bench.baton({"export", bench / "run", "--output", bench / "m.onnx"}).status, 0);
  ASSERT_EQ(
      bench.baton({"predict", bench / "run", "--input", bench / "x.npy", "--output", bench / "y.safetensors"})
          .status,
      0);
  const Open open(Json{{"onnx", bench / "m.onnx"}}.dump());
  const Tensor x = random_floats({43, 2, 8, 8});
  const baton_tensor input = view(x);
  check(baton_model_infer(open.model, &input, 1));
  EXPECT_TRUE(
      is_close(open.output(), read_safetensors(bench / "y.safetensors").tensors.begin()->second, 1e-5));
  check(open.step(x, random_labels({43}, 5)));
}

TEST(CApi, AnotherProcessInfersFromSharedWeightsAsTheyAreTrained) {
  const Open trainer;
  int descriptor = -1;
  check(baton_model_share(trainer.model, &descriptor));
  const Open expected;
  expected.train(4);
  const Tensor answer = expected.infer();
  std::array<int, 2> attached{};
  ASSERT_EQ(pipe(attached.data()), 0);
  const int child = fork();
  if (child == 0) {
    alarm(120);
    const Open reader;
    check(baton_model_attach(reader.model, descriptor));
    if (is_close(reader.infer(), answer, 0) ||
        reader.step(random_floats({1, 4}), random_labels({1}, 3)) == BATON_OK)
      _exit(1);
    close(attached[1]);
    while (!is_close(reader.infer(), answer, 0)) sched_yield();
    _exit(0);
  }
  close(attached[1]);
  char nothing = 0;
  ASSERT_EQ(read(attached[0], &nothing, 1), 0);
  close(attached[0]);
  trainer.train(4);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(baton_model_attach(Open(R"({"input": [4], "layers": [{"type": "dense", "units": 2}]})").model,
                               descriptor),
            BATON_ERROR_SHAPE);
}

TEST(CApi, ClosingAStoppedAgentLetsItHandOver) {
  Workbench bench;
  bench.start_run(kBranchingExperiment +
                      "devices: {app: {launch: join, emulate: {latency: 50ms}}, b: }\nplacement: [{device: "
                      "app, until: early}, {device: b}]",
                  "run", {"--set=train.epochs=100000"});
  const std::string token = bench.token("run");
  const std::string state = bench / "state";
  const std::array flags = {"--join", token.c_str(), "--state", state.c_str(), "--name", "app"};
  baton_agent* agent = nullptr;
  check(baton_agent_start(flags.data(), flags.size(), &agent));
  bench.wait_for_step("run", 1);
  baton_agent_stop(agent);
  bench.wait_for_step("run", 2);
  baton_agent_close(agent);
  bench.wait_for_event("run", "planned", 2);
  EXPECT_EQ(bench.events("run", "left").size(), 1U);
}

TEST(CApi, AnAgentInAThreadTakesAStage) {
  Workbench bench;
  ChildProcess& run = bench.start_run(
      kBranchingExperiment +
          "devices: {app: {launch: join}, b: }\nplacement: [{device: app, until: early}, {device: b}]",
      "run");
  const std::string token = bench.token("run");
  const std::string state = bench / "state";
  const auto start = [&](const char* name) {
    const std::array flags = {"--join", token.c_str(), "--state", state.c_str(), "--name", name};
    baton_agent* agent = nullptr;
    check(baton_agent_start(flags.data(), flags.size(), &agent));
    return std::unique_ptr<baton_agent, void (*)(baton_agent*)>(agent, baton_agent_close);
  };
  EXPECT_NE(baton_agent_wait(start("stranger").get()), BATON_OK);
  EXPECT_THAT(baton_last_error(), HasSubstr("'stranger'"));
  EXPECT_EQ(baton_agent_wait(start("app").get()), BATON_OK);
  ASSERT_EQ(bench.finish(run, "run.log").status, 0);
  EXPECT_EQ(bench.pid_of("run", "app"), getpid());
  EXPECT_TRUE(same_bits(bench.weights("run"), bench.train(kBranchingExperiment, "unsplit")));

  const auto dialling = start("app");
  baton_agent_stop(dialling.get());
  EXPECT_EQ(baton_agent_wait(dialling.get()), BATON_OK);
  baton_agent* none = nullptr;
  EXPECT_EQ(baton_agent_start(nullptr, 0, &none), BATON_ERROR_USAGE);
}

}  // namespace
}  // namespace baton::test
