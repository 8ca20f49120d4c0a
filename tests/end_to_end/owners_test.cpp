// Data and weights that stay on their devices.
#include <numeric>
#include <thread>
#include "baton/engine/data/arrays/array_file.h"
#include "baton/engine/formats/safetensors.h"
#include "support/puppet.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

namespace fs = std::filesystem;

const std::string kUShaped = kBranchingExperiment + R"(devices: {phone: , server: }
placement: [{device: phone, until: early}, {device: server, until: late}, {device: phone}]
)";

bool holds(const std::string& sent, const Tensor& values) {
  return sent.find(std::string(reinterpret_cast<const char*>(values.data()), values.bytes().size())) !=
         std::string::npos;
}

class Owners : public ::testing::Test {
 protected:
  TensorMap train(const std::string& experiment, const std::string& out, const Names& assignments) {
    return bench.train(experiment, out, overrides(assignments));
  }
  TensorMap unsplit() { return bench.train(kBranchingExperiment, "unsplit"); }

  Workbench bench;
};

TEST_F(Owners, PlainAndUShapedSplitsGiveTheUnsplitBits) {
  const TensorMap expected = unsplit();
  EXPECT_TRUE(same_bits(train(kUShaped, "u", {"data.device=phone"}), expected));
  EXPECT_THAT(bench.read("u.log"), HasSubstr("'server' can infer the labels"));
  EXPECT_TRUE(same_bits(train(kUShaped, "plain",
                              {"data.device=phone", "data.send=[label]",
                               "placement=[{device: phone, until: early}, {device: server}]"}),
                        expected));
  for (const char* out : {"u", "plain"})
    EXPECT_EQ(bench.summary(out)["models"], bench.summed_scores("unsplit"));
  // Three epochs of 43 labels of 8 bytes.
  EXPECT_THAT(bench.baton({"check", bench / "plain/experiment.yaml"}).output,
              AllOf(::testing::ContainsRegex("server +training +field label +27 +1.0 KiB +int64 \\[6\\]"),
                    ::testing::Not(HasSubstr("field input"))));
}

TEST_F(Owners, AVerticalSplitMatchesRowsByIdAndGivesTheUnsplitBits) {
  const Tensor right = random_floats({43, 3}, "right");
  const Tensor reversed = random_floats({44, 3}, "another's");
  Ints ids(44, 1000);
  for (int64_t row = 0; row < 43; ++row) {
    std::ranges::copy(right.rows(row, 1).bytes(), reversed.rows(42 - row, 1).data());
    ids[42 - row] = row;
  }
  write_npy(bench / "left.npy", random_floats({43, 4}, "left"));
  write_npy(bench / "right.npy", right);
  write_npy(bench / "reversed.npy", reversed);
  write_npy(bench / "reversed-ids.npy", Tensor::integers({44}, ids));
  write_npy(bench / "ids.npy", Tensor::integers({43}, {ids.rbegin() + 1, ids.rend()}));
  const std::string model = R"(
models: {net: {layers: [{type: dense, units: 4, from: right, name: shop}, {type: dense, units: 4, from: left, name: bank}, {type: concat, from: [shop, bank]}, tanh, {type: dense, units: 5}]}}
train: {epochs: 2, batch_size: 16, micro_batches: 2}
)";
  const std::string vertical = model + R"(data:
  - {device: bank, train: {arrays: {id: ids.npy, left: left.npy, label: y.npy}}}
  - {device: shop, train: {arrays: {id: reversed-ids.npy, right: reversed.npy}}}
devices: {bank: , shop: }
placement: [{device: shop, until: shop}, {device: bank}]
)";
  EXPECT_THAT(bench.run(vertical, "run").output,
              HasSubstr("1 of the 44 training ids of device 'shop' are not on every other device"));
  EXPECT_TRUE(same_bits(
      train(vertical, "run", {"data.1.unmatched=drop"}),
      bench.train(model + "data: {train: {arrays: {left: left.npy, right: right.npy, label: y.npy}}}",
                  "joined")));
  EXPECT_THAT(bench.run(vertical, "twice", overrides({"data.0.train.arrays.id=y.npy"})).output,
              AllOf(HasSubstr("device 'bank'"), HasSubstr("38 of the 43 ids")));
}

TEST_F(Owners, NoSampleLabelOrKeptWeightIsInAnyMessageThroughADeathAndAReturn) {
  const Names common = {"train.shuffle=false", "data.transforms=[]"};
  const TensorMap expected = train(kBranchingExperiment, "unsplit", common);
  const Tensor sample = read_array(bench / "x.npy").values.rows(0, 1);
  const Tensor labels = read_array(bench / "y.npy").values.rows(0, 6);
  const auto sent_by_phone = [&](const std::string& out, Names assignments) {
    assignments.insert(assignments.end(), {common[0], common[1], "data.device=phone",
                                           "devices.phone.launch=join", "recovery.checkpoint_every=2"});
    ChildProcess& run = bench.start_run(kUShaped, out, overrides(assignments));
    const DeviceLimits limits{.threads = 1, .owner = {{bench.path()}}, .shares = bench / (out + "-shares")};
    const KeyPair keys = KeyPair::generate();
    std::string sent;
    for (const int64_t last_step : {8, 100}) {
      Puppet phone(bench.token(out), "phone", limits, keys);
      phone.run([&](const Job& job) -> Puppet::Fate {
        return {.halts =
                    std::holds_alternative<TaskJob>(job) && std::get<TaskJob>(job).call.step == last_step};
      });
      sent += phone.sent();
    }
    EXPECT_EQ(bench.finish(run, out + ".log").status, 0);
    EXPECT_EQ(bench.summary(out)["recoveries"], 1);
    return sent;
  };

  const std::string guarded =
      sent_by_phone("kept", {"placement.0.keep_weights=true", "placement.2.keep_weights=true"});
  TensorMap whole = bench.weights("kept");
  EXPECT_FALSE(whole.contains("stem.weight") || whole.contains("scores.weight"));
  whole.merge(read_safetensors(bench / "kept-shares/step-000000009.safetensors").tensors);
  std::erase_if(whole, [](const auto& entry) { return entry.first.find('/') != std::string::npos; });
  EXPECT_TRUE(same_bits(whole, expected));
  EXPECT_FALSE(fs::exists(bench / "kept-shares/step-000000002.safetensors"));
  EXPECT_FALSE(holds(guarded, sample) || holds(guarded, labels) ||
               holds(guarded, expected.at("stem.weight")) || holds(guarded, expected.at("scores.weight")));

  // The same search finds them all where they are allowed to leave.
  const std::string open = sent_by_phone(
      "open",
      {"data.send=[input, label]",
       "placement=[{device: server, until: early}, {device: phone, until: thinned}, {device: server}]"});
  EXPECT_TRUE(holds(open, sample) && holds(open, labels) && holds(open, expected.at("3.weight")));
}

TEST_F(Owners, APlacementThatWouldSendOwnedDataIsRefusedNamingTheDevice) {
  const std::vector<Names> cases = {
      {"placement=[{device: phone, until: early}, {device: server}]",
       "reads 'label', which stays on 'phone'"},
      {"placement=[{device: server, until: early}, {device: phone}]",
       "on 'server' reads 'input', which stays on 'phone'"},
      {"models.net.layers=[{type: flatten, name: early}, {type: dense, units: 4, name: late}, {type: dense, "
       "units: 5}]",
       "what 'phone' would send to 'server' is only 'input' rearranged"},
      {"placement=[{device: server}]", "'phone' owns data, so it needs a stage"},

      {"data.send=[lable]", "did you mean 'label'?"},
      {"models.net.layers.scores.units=4", "device 'phone': its 'label' does not fit the 4 classes"},
  };
  int count = 0;
  for (const Names& entry : cases) {
    const auto result =
        bench.run(kUShaped, fmt::format("run{}", count++), overrides({"data.device=phone", entry[0]}));
    EXPECT_EQ(result.status, 2) << entry[0];
    EXPECT_THAT(result.output, HasSubstr(entry[1]));
  }
}

TEST_F(Owners, AnAgentReadsOnlyUnderItsFoldersAndKeepsWhatItsOwnerSays) {
  fs::create_directory(bench / "mine");
  fs::copy(bench / "x.npy", bench / "mine");
  fs::copy(bench / "y.npy", bench / "mine");
  fs::create_symlink(bench / "x.npy", bench / "mine/link.npy");
  int count = 0;
  const auto run = [&](Names assignments) {
    const std::string out = fmt::format("run{}", count++);
    assignments.insert(assignments.end(), {"data.device=phone", "devices.phone.launch=join"});
    ChildProcess& orchestrator = bench.start_run(kUShaped, out, overrides(assignments));
    bench.start_agent(out, "phone", {"--data", bench / "mine", "--keep", "label"});
    return bench.finish(orchestrator, out + ".log").output;
  };
  EXPECT_THAT(run({}), HasSubstr("Finished 9 steps"));
  EXPECT_TRUE(same_bits(bench.weights("run0"), unsplit()));
  for (const std::string& path : Names{"../x.npy", bench / "x.npy", "link.npy"})
    EXPECT_THAT(run({"data.train.arrays.input=" + path}),
                AllOf(HasSubstr("device 'phone'"), HasSubstr("outside its --data folders")));
  EXPECT_THAT(run({"data.send=[label]", "placement=[{device: phone, until: early}, {device: server}]"}),
              HasSubstr("its owner keeps 'label' (--keep), but the plan sends it to 'server'"));
  EXPECT_THAT(run({"data.train.arrays.copy=y.npy", "data.test.arrays.copy=y.npy"}),
              HasSubstr("also as 'copy'"));
}

TEST_F(Owners, EvalAndPredictWorkOnAModelWhosePartsStayedWithTheirOwner) {
  unsplit();
  ASSERT_EQ(bench
                .baton({"predict", bench / "unsplit", "--input", bench / "x.npy", "--output",
                        bench / "whole.npy", "--batch-size", "16"})
                .status,
            0);
  const Tensor expected = read_array(bench / "whole.npy").values;
  fs::create_directory(bench / "mine");
  for (const char* file : {"x.npy", "y.npy"}) fs::copy(bench / file, bench / "mine");
  const auto with_phone = [&](ChildProcess& command, const std::string& log) {
    ChildProcess& phone =
        bench.start_agent("run", "phone", {"--data", bench / "mine", "--keep", "input", "--keep", "label"});
    Workbench::Result result = bench.finish(command, log);
    EXPECT_EQ(result.status, 0) << result.output;
    bench.finish(phone, "phone.log");
    return result.output;
  };
  with_phone(bench.start_run(kUShaped, "run",
                             overrides({"data.device=phone", "devices.phone.launch=join",
                                        "placement.0.keep_weights=true", "placement.2.keep_weights=true"})),
             "run.log");

  const std::string said =
      with_phone(bench.start("baton", {"eval", bench / "run", "--json"}, "eval.log"), "eval.log");
  EXPECT_EQ(Json::parse(said.substr(said.find('{')))["loss"],
            bench.summary("unsplit")["models"]["net"]["loss"]);
  fs::rename(bench / "mine/x.npy", bench / "mine/new.npy");
  for (const std::string& input : Names{"phone=new.npy", bench / "x.npy"}) {
    fs::remove(bench / "parts.npy");
    with_phone(bench.start("baton",
                           {"predict", bench / "run", "--input", input, "--output", bench / "parts.npy",
                            "--batch-size", "16"},
                           "predict.log"),
               "predict.log");
    EXPECT_TRUE(is_close(read_array(bench / "parts.npy").values, expected, 1e-6)) << input;
  }
  EXPECT_THAT(bench.baton({"export", bench / "run", "--output", bench / "net.onnx"}).output,
              HasSubstr("stayed on their devices"));
  EXPECT_THAT(
      bench.baton({"predict", bench / "run", "--input", "phnoe=x.npy", "--output", bench / "parts.npy"})
          .output,
      HasSubstr("did you mean 'phone'?"));
}

TEST_F(Owners, NoiseAtACutComesFromTheOwnersSecretAndSurvivesARecovery) {
  const std::string layers =
      "models.net.layers=[flatten, {type: dense, units: 2000}, {type: noise, clip: 2, std: 0.5, name: "
      "early}, {type: dense, units: 4, name: late}, tanh, {type: dense, units: 5}]";
  // What the server gets first, and the weights.
  const auto run = [&](const std::string& out, uint64_t secret, Names more) {
    more.insert(more.begin(),
                {layers, "data.device=phone", "devices={phone: {launch: join}, server: {launch: join}}"});
    ChildProcess& orchestrator = bench.start_run(kUShaped, out, overrides(more));
    std::jthread phone([&, token = bench.token(out)] {
      Puppet(token, "phone", {.threads = 1, .owner = {{bench.path()}}, .secret = secret}).run([](const Job&) {
        return Puppet::Fate{};
      });
    });
    Tensor first;
    const KeyPair keys = KeyPair::generate();
    for (const int64_t last_step : {out == "recovered" ? 4 : 0, 0}) {
      if (Puppet(bench.token(out), "server", {.threads = 1}, keys).run([&](const Job& job) -> Puppet::Fate {
            const auto* task = std::get_if<TaskJob>(&job);
            if (task != nullptr && !first.defined() && !task->inputs.empty())
              first = task->inputs.begin()->second;
            return {.halts = task != nullptr && task->call.step == last_step};
          }))
        break;
    }
    EXPECT_EQ(bench.finish(orchestrator, out + ".log").status, 0);
    return first;
  };
  const auto squares = [](const Tensor& rows) {
    const auto values = rows.rows(0, 1).values<float>();
    return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  };
  EXPECT_NEAR(squares(run("clipped", 1, {"models.net.layers.early.std=0"})), 4, 1e-4);
  EXPECT_NEAR(squares(run("noisy", 1, {})), 4 + (2000 * 0.25), 50);
  run("recovered", 1, {"placement.1.pinned=true"});
  run("other", 2, {});
  EXPECT_TRUE(same_bits(bench.weights("recovered"), bench.weights("noisy")));
  EXPECT_FALSE(same_bits(bench.weights("other"), bench.weights("noisy")));
  EXPECT_THAT(bench.summary("noisy")["inexact_because"].get<std::string>(), HasSubstr("noise"));
  EXPECT_EQ(bench.baton({"export", bench / "noisy", "--output", bench / "net.onnx"}).status, 0);

  const Names local = {layers, "data.device=phone"};
  EXPECT_FALSE(same_bits(train(kUShaped, "one", local), train(kUShaped, "two", local)))
      << "the same seed, but other keys";
  EXPECT_THAT(
      bench.run(kUShaped, "bad", overrides({layers, "data.device=phone", "placement.0.until=1"})).output,
      HasSubstr("runs on 'server', which owns no data"));
}

}  // namespace

}  // namespace baton::test
