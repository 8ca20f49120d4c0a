// Messages to bytes and back.
#include "baton/protocol/wire/codec.h"

#include "baton/engine/base/random.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/planner/deployment.h"
#include "protocol/message_fields.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

std::vector<StageProgram> example_stages() {
  const Workbench bench;
  const Experiment experiment = load_experiment(bench.write(
      "e.yaml",
      kBranchingExperiment + "devices: {a: , b: }\nplacement: [{device: a, until: late}, {device: b}]"));
  const RunSchedule schedule(experiment);
  std::vector<StageProgram> stages = deploy(schedule.segments()[0], experiment.placement).stages;
  stages[0].narrow_weights = {{"w", DType::q4}};
  stages[0].streams_frozen = true;
  stages[0].updates_per_layer = true;
  stages[0].replica = 1;
  stages[0].waiting_bytes = 11;
  return stages;
}

// Within a struct no two values are equal, so that fields which the codec swaps are noticed too.
const Peer kPeer{"b", "key", "host:1", {2, 3, 4}, 5};
const Resources kResources{2, 99, "eigen"};
const Packing kSparse{Packing::Kind::top_k, 0.25};
const Update kUpdate{{0.5, 0.25}, true};
const Usage kUsage{1,
                   2,
                   3,
                   4,
                   5,
                   6,
                   7.5,
                   8.5,
                   {{"battery", 0.5}},
                   {{Party::orchestrator(), 0.25}, {Party::device("b"), 0.75}}};
const Crossings kCrossings{{{Party::orchestrator(), "w"}, {3, 4}}, {{Party::device("b"), "t"}, {5, 6}}};
const SumStep kSumStep{SumStep::Kind::reveal, 2, 3, 4, 5, {{6, "k"}}, {{7, "s"}}, {8}, 0.5, 0.25};
const Describe kDescribe{
    .block = {{"train\nlimit", "3"}},
    .seed = 7,
    .client = 2,
    .partition =
        {.clients = 3, .alpha = 0.5, .shuffle = true, .seed = 7, .shards = 4, .deals_tests_alike = true},
    .preparation = "{}",
    .surveys = true,
    .points = "ab",
    .sum = kSumStep};
const OptimizerGroups kOptimizers{{{"net.",
                                    {.kind = Optimizer::Kind::adamw,
                                     .weight_decay = 0.1,
                                     .momentum = 0.2,
                                     .dampening = 0.3,
                                     .nesterov = true,
                                     .beta1 = 0.5,
                                     .beta2 = 0.6,
                                     .epsilon = 0.7},
                                    {"net.0.bias", "net.1.bias"}},
                                   {}}};

Feeding example_feeding() {
  Loss loss;
  loss.kind = Loss::Kind::mse;
  loss.name = "ce";
  loss.item_field = "label";
  loss.skipped_value = 9;
  loss.classes = 3;
  loss.takes_labels = true;
  loss.items_per_sample = 4;
  return {.shares = {{kDescribe, 2, 6}, {Describe{.partition = {.pools_training = true}}}},
          .rows = {Ints{3}, Ints{4}, Ints{7, 8}},
          .batch_size = 5,
          .shuffle = true,
          .routes = {{2, 1, 3, "label", 48}},
          .terms = {{1, loss}},
          .answers = AnswerFile{"scores.csv", "net.output", {"classes", {"no", "yes"}, true}},
          .draws_lots = true,
          .given_secret = "given",
          .partner_key = "partner"};
}

Plan example_plan(decltype(Plan::role) role) {
  return {.seed = 3,
          .optimizers = kOptimizers,
          .clip_norm = 1.5,
          .resources = kResources,
          .replicas = {{{"c", "a"}, {1000, 7}}, {{"b"}}},
          .stages = example_stages(),
          .updating_stages = {1},
          .peers = {kPeer},
          .codecs = {{Packing::Kind::int4}, {Packing::Kind::bf16}, true},
          .start = {.step = 4,
                    .checksums = {{"w", 6}},
                    .stored = {"w"},
                    .keeping_stages = {0},
                    .lineage = "second"},
          .broken_upload = {.step = 8, .checksums = {9}},
          .piece_bytes = 10,
          .feeding = example_feeding(),
          .role = std::move(role),
          .reports_checksums = true,
          .correction = {0.125, true},
          .counted = {{"ce#answers", {2, 3, 1}}},
          .gradient_noise = 0.75,
          .sums_securely = true,
          .change_room = {12, 13}};
}

Order example_order(decltype(Order::work) work) {
  return {.sequence = 1,
          .step = 2,
          .work = std::move(work),
          .clients = {"c"},
          .copy = 3,
          .after = 4,
          .behind = 5,
          .oldest_open = 6,
          .snapshot = true,
          .settled_step = 7,
          .retained_step = 8,
          .profiles = true,
          .traces = true};
}

/// Every message, with every choice that it has.
std::vector<Message> example_messages() {
  const SourceDescription source{{{"x", {DType::u8, {2, 3}}, true, 9, 10, true}},
                                 {1, 2},
                                 3,
                                 {4, 5},
                                 {"a", "b"},
                                 "{}",
                                 {16, 32},
                                 std::string(128, 'p')};
  return {Hello{"phone", std::string("se\0ret", 6), 12, 34, 56, 78, 90},
          Welcome{5000, 1, 2},
          Heartbeat{kUsage, 6, true, true},
          Heartbeat{.busy = true},
          Heartbeat{.awaits_owner = true},
          Heartbeat{.standing = Standing{"0 to cut", 3, 9, 0.5}},
          example_plan(PipelineRole{2, true, "b"}),
          example_plan(ClientRole{kSparse, true}),
          example_plan(ServerRole{{1}, {{0}, {0, 1}}, kSparse}),
          Plan{},
          Plan{.role = ClientRole{}},
          Plan{.role = ServerRole{}},
          Weight{"w", random_floats({2, 3}), 7, true},
          Weight{"w", random_floats({2}), 7, false, Weight::Place{{DType::q8, {64}}, 3}, 4, true},
          Ready{"eigen", 2, 77, "cpu", 78, "eigen on cpu"},
          example_order(RunBatch{1, kValidation, 3, 4, {0.75}, kUpdate, 5, true, {6, 7}, 8}),
          example_order(LoadState{9, {"w/momentum"}}),
          example_order(UploadState{{"w", "w/change"}}),
          example_order(ShareMean{{3, 0.5}, {4, 1}, 1.25}),
          example_order(ApplyMean{kUpdate, {0.125}, 9, 1.5}),
          example_order(KeepState{{"w/momentum#kept"}}),
          example_order(kSumStep),
          example_order(UploadMean{{0.5}}),
          Order{.snapshot = true},
          Order{.work = RunBatch{.update = Update{}}, .profiles = true},
          Abandon{{1, 2}},
          TensorValue{1, 2, 3, "t", random_floats({2}), true},
          TensorValue{1, 2, 3, "t", Tensor::floats({0}, {})},
          Norms{1, 2, {{"w", 9}}},
          OrderDone{1,
                    {{"loss", 2}},
                    3,
                    4,
                    kCrossings,
                    5,
                    {{"Conv", 6}},
                    {{"forward", 1, 2, 3, 4}},
                    NonFinite{"x", 7, "Log", true},
                    {{"Conv", 8}},
                    {{"Conv", 9}},
                    {{"w", 10}}},
          Need{{"w", "b"}, {{"w", 5}}},
          Snapshot{1, 2, kUsage, kCrossings},
          AddPeer{kPeer},
          PeerAdded{"b", 3},
          LinkLost{"b", 4},
          Failure{Code::limit, "why", true},
          Stop{"why"},
          Reconnect{},
          kDescribe,
          Describe{},
          Description{{source, SourceDescription{.skipped = 4, .sum_answer = "a"}, source}},
          Emulation{2, 3, 4},
          Probe{example_stages()[0].graphs[0], kOptimizers, kResources, {kPeer}},
          Profile{"eigen", 1, {0.5}, 0.25, 2, {"Conv"}, 3, 4},
          MeasureLinks{{Party::orchestrator(), Party::device("b")}},
          Ping{1, Tensor::zeros({DType::u8, {3}})},
          Pong{1, 2},
          SiteFile{"model.onnx",
                   Tensor::zeros({DType::u8, {3}}),
                   2,
                   "second",
                   {7, "net.", {{"0.bias", 5}}},
                   DataShare{.request = {.seed = 3, .partition = {.seed = 3}}, .checksum = 9}},
          ModelKept{},
          LinkReport{{{Party::orchestrator(), {3, 4}}, {Party::device("b"), {1, 2}}}}};
}

TEST(Codec, EveryMessageSurvivesARoundTripFieldByField) {
  int count = 0;
  for (const Message& message : example_messages()) {
    const Envelope envelope{.run = 42, .generation = 7, .message = message, .session = 9};
    const Packet packet = encode_message(envelope);
    // scripts/fuzz starts from these.
    if (const char* folder = std::getenv("BATON_MESSAGE_SAMPLES"))
      write_text_file(fmt::format("{}/{}", folder, count++), packet.header);
    const Envelope back = decode_message(packet);
    MessageFields sent;
    MessageFields received;
    list_fields(envelope, sent);
    list_fields(back, received);
    EXPECT_EQ(received.values.size(), sent.values.size()) << "message " << message.index();
    for (const auto& [path, value] : sent.values) EXPECT_EQ(received.values[path], value) << path;
    EXPECT_EQ(encode_message(back).header, packet.header) << "message " << message.index();
  }
}

// A field that the codec forgets comes back with its default value, so the examples must have another.
TEST(Codec, TheExamplesHoldEveryMessageAndChangeEveryField) {
  std::set<size_t> kinds;
  MessageFields fields;
  for (const Message& message : example_messages()) {
    kinds.insert(message.index());
    list_fields({.run = 1, .generation = 2, .message = message, .session = 3}, fields);
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<Message>);
  for (const std::string& name : fields.changed) fields.met.erase(name);
  EXPECT_THAT(fields.met, ::testing::ElementsAre("Optimizer.rate")) << "which each Update carries instead";
}

TEST(Codec, DamagedMessagesDecodeOrThrowButNeverCrash) {
  const RandomStream stream(1, "damage");
  uint64_t index = 0;
  const auto below = [&](size_t limit) {
    return static_cast<size_t>(stream.uniform(index++) * static_cast<double>(limit));
  };
  int refused = 0;
  for (const Message& message : example_messages()) {
    const Packet sound = encode_message({1, 1, message});
    for (int round = 0; round < 300; ++round) {
      Packet packet = sound;
      for (int flip = 0; flip < 3; ++flip)
        packet.header[below(packet.header.size())] = static_cast<char>(below(256));
      refused += error_of([&] { decode_message(packet); }) == "no error" ? 0 : 1;
    }
    EXPECT_NE(error_of([&] { decode_message({sound.header.substr(8), sound.payload}); }), "no error");
  }
  EXPECT_GT(refused, 1000);
}

TEST(Codec, ADeviceWithoutANameIsRefused) {
  for (const Message& message :
       std::vector<Message>{AddPeer{}, Plan{.replicas = {Replicas{.devices = {""}}}}, Order{.clients = {""}}})
    EXPECT_NE(error_of([&] { decode_message(encode_message({.message = message})); }), "no error");
}

TEST(Plan, IsForTheDeviceThatItNamesForJustItsOwnStages) {
  Plan plan{.replicas = {Replicas{.devices = {"a"}}, Replicas{.devices = {"b", "c"}}},
            .stages = {{.index = 0}}};
  EXPECT_TRUE(plan.is_for("a"));
  EXPECT_FALSE(plan.is_for("b"));
  plan.replicas[1].devices[0] = "a";
  EXPECT_FALSE(plan.is_for("a"));
}

TEST(Codec, AnotherVersionIsRefusedNamingBoth) {
  EXPECT_THAT(error_of([] { decode_frame(encode_frame(Greeting{}, 0, 7)); }),
              AllOf(HasSubstr("version 7"), HasSubstr("version 14")));
}

}  // namespace
}  // namespace baton::test
