// The codec, chunks and credits, tokens and sealing.
#include "baton/protocol/link.h"

#include "baton/engine/base/random.h"
#include "baton/engine/formats/file.h"
#include "baton/orchestrator/planner/deployment.h"

#include "baton/protocol/keys.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

Plan example_plan() {
  const Workbench bench;
  const Experiment experiment = load_experiment(bench.write(
      "e.yaml",
      kBranchingExperiment + "devices: {a: , b: }\nplacement: [{device: a, until: late}, {device: b}]"));
  const Program program(experiment);
  return {3,
          {{{"net.", {.kind = Optimizer::Kind::adamw, .beta1 = 0.5}}}},
          1.5,
          2,
          99,
          "eigen",
          {"a", "b"},
          deploy(program.segments()[0], experiment.placement).stages,
          {{"b", "key", "host:1"}},
          4,
          {{"w", 6}},
          true,
          "b",
          {1},
          Feeding{{{{"root", "x"}}, 1, 2, {3, 0.5, true, 1}},
                  2,
                  {Ints{3}, Ints{4}},
                  5,
                  true,
                  6,
                  {{1, 1, 1, "label"}},
                  {{0, Loss{.name = "ce", .item_field = "label", .classes = 3}}}},
          {0},
          {"w"},
          {1},
          {{0}, {0, 1}},
          Packing{Packing::Kind::top_k, 0.25}};
}

std::vector<Message> one_of_each() {
  return {
      Hello{"phone", std::string("se\0ret", 6), 12, 34, 56, 78},
      Welcome{5000, 1, 2},
      Heartbeat{{1, 2, 3, 4, 5}, 6, true, true},
      example_plan(),
      Weight{"w", random_floats({2, 3}), 7, true},
      Ready{"eigen", 2, 77, "cpu"},
      Order{1, 2, 3, true, {0.5}, true, 1, 2, 3, {4}, Order::Kind::apply, 5, 6, {"c"}, 7, 8, 9, {"w"}, {0.5}},
      Abandon{{1, 2}},
      TensorValue{1, 2, 3, "t", Tensor::floats({0}, {})},
      Norms{1, 2, {{"w", 9}}},
      OrderDone{1, {{"loss", 2}}, 3, 4, {{{"b", "t"}, {5, 6}}}},
      Need{{"w", "b"}},
      Snapshot{1, 2, {5, 6, 7, 8}},
      LinkLost{"b"},
      Failure{Code::limit, "why"},
      Stop{"why"},
      Reconnect{},
      Describe{{{"train\nlimit", "3"}}, 7},
      Description{{SourceDescription{{{"x", {DType::u8, {2, 3}}, true, 9}}, {1, 2}}, {}}},
      Emulation{2, 3, 4},
      Probe{example_plan().stages[0].graphs[0], {{{"", {}}}}, 1, 2, "eigen", {{"b", "key", "host:1"}}},
      Profile{"eigen", 1, {0.5}, 0.25, 2, {"Conv"}, 3},
      MeasureLinks{{"b"}},
      Ping{1, Tensor::zeros({DType::u8, {3}})},
      Pong{1},
      LinkReport{{{"b", {1, 2}}}}};
}

TEST(Codec, EveryMessageSurvivesARoundTrip) {
  const std::vector<Message> messages = one_of_each();
  ASSERT_EQ(messages.size(), std::variant_size_v<Message>);
  for (const Message& message : messages) {
    const Packet packet = encode_message({42, 7, message});
    // scripts/fuzz starts from these.
    if (const char* folder = std::getenv("BATON_MESSAGE_SAMPLES"))
      write_text_file(fmt::format("{}/{}", folder, message.index()), packet.header);
    const Envelope back = decode_message(packet);
    EXPECT_EQ(back.run, 42U);
    EXPECT_EQ(back.generation, 7);
    EXPECT_EQ(back.message.index(), message.index());
    EXPECT_EQ(encode_message(back).header, packet.header) << "message " << message.index();
  }
}

TEST(Codec, DamagedMessagesDecodeOrThrowButNeverCrash) {
  const RandomStream stream(1, "damage");
  uint64_t index = 0;
  const auto below = [&](size_t limit) {
    return static_cast<size_t>(stream.uniform(index++) * static_cast<double>(limit));
  };
  int refused = 0;
  for (const Message& message : one_of_each()) {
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

TEST(Codec, AnotherVersionIsRefusedNamingBoth) {
  EXPECT_THAT(error_of([] { decode_frame(encode_frame(Greeting{}, 0, 9)); }),
              AllOf(HasSubstr("version 9"), HasSubstr("version 1")));
}

std::vector<Frame> drain(Link& link) {
  std::vector<Frame> frames;
  while (auto frame = link.next_frame()) frames.push_back(decode_frame(encode_frame(*frame)));
  return frames;
}

TEST(Link, ALargeTensorWaitsForCreditWhileControlMessagesPass) {
  const Tensor large = random_floats({3, 1 << 20});
  Link sender;
  Link receiver;
  sender.send({.message = Weight{"large", large}});
  std::vector<Frame> frames = drain(sender);
  EXPECT_EQ(frames.size(), kCreditBytes / kChunkBytes);
  sender.send({.message = Heartbeat{}});
  EXPECT_EQ(receiver.receive(drain(sender).at(0)).at(0).message.index(), Message(Heartbeat{}).index());

  // Each window of chunks arrives backwards, and twice.
  std::vector<Envelope> received;
  for (; !frames.empty(); frames = drain(sender)) {
    EXPECT_LE(frames.size(), kCreditBytes / kChunkBytes);
    for (int round = 0; round < 2; ++round) {
      for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame)
        std::ranges::move(receiver.receive(*frame), std::back_inserter(received));
    }
    for (const Frame& credit : drain(receiver)) sender.receive(credit);
  }
  ASSERT_EQ(received.size(), 1U);
  EXPECT_TRUE(is_close(std::get<Weight>(received[0].message).value, large, 0));
}

TEST(Link, ReplicasYieldToActivationsAndToNewerReplicas) {
  Link sender;
  Link receiver;
  sender.send({.message = Weight{"old", random_floats({2}), 1, true}});
  sender.send({.message = Weight{"new", random_floats({2}), 2, true}});
  sender.send({.message = TensorValue{.name = "activation", .value = random_floats({2})}});
  const std::vector<Frame> frames = drain(sender);
  ASSERT_EQ(frames.size(), 2U);
  EXPECT_EQ(std::get<TensorValue>(receiver.receive(frames[0]).at(0).message).name, "activation");
  EXPECT_EQ(std::get<Weight>(receiver.receive(frames[1]).at(0).message).name, "new");
}

TEST(Link, RefusesChunksThatPassItsLimits) {
  Link link;
  EXPECT_THAT(error_of([&] { link.receive(Chunk{0, 8, uint64_t{1} << 60U, "x"}); }), HasSubstr("limit"));
  const auto flood = [&] {
    for (uint64_t number = 1; number < 100; ++number)
      link.receive(Chunk{number, 8, 8, std::string(kChunkBytes, 'x')});
  };
  EXPECT_THAT(error_of(flood), HasSubstr("credit"));
  EXPECT_FALSE(link.damaged());
  Link other;
  EXPECT_THAT(error_of([&] { other.receive(Chunk{0, 2, 0, "too long"}); }), HasSubstr("does not fit"));
  EXPECT_TRUE(other.damaged());
}

TEST(Token, SurvivesWhiteSpaceAndNoticesAnyTypo) {
  const Token token{{"::1", 5555}, KeyPair::generate().public_key, random_bytes(Token::kSecretBytes)};
  const std::string text = token.text();
  const Token back = Token::parse("\xef\xbb\xbf " + text + "\r\n");
  EXPECT_EQ(back.address.text(), "[::1]:5555");
  EXPECT_EQ(back.orchestrator_key, token.orchestrator_key);
  EXPECT_EQ(back.secret, token.secret);
  for (size_t i = 0; i < text.size(); ++i) {
    std::string mistyped = text;
    mistyped[i] = mistyped[i] == 'A' ? 'B' : 'A';
    EXPECT_THAT(error_of([&] { Token::parse(mistyped); }), HasSubstr("error[token]"));
    EXPECT_THAT(error_of([&] { Token::parse(text.substr(0, i)); }), HasSubstr("error[token]"));
  }
}

TEST(Keys, AKeyFileIsPrivateAndGivesTheSameIdentityAgain) {
  const Scratch scratch;
  const KeyPair first = KeyPair::load_or_create(scratch / "key");
  EXPECT_EQ(KeyPair::load_or_create(scratch / "key").public_key, first.public_key);
  EXPECT_EQ(std::filesystem::status(scratch / "key").permissions(), std::filesystem::perms(0600));
}

TEST(StoredFormats, AStoredKeyAndTokenStillOpen) {
  EXPECT_EQ(KeyPair::load_or_create(source_path("tests/fixtures/key-1")).public_key,
            R"(jv426fVK:2{LV<WH+SwAWk!$C^O89RAEVc3Pg//7)");
  EXPECT_EQ(Token::parse(read_text_file(source_path("tests/fixtures/token-1"), 4096)).address.host,
            "127.0.0.1");
}

TEST(Seal, OnlyTheReceiverOpensIt) {
  const KeyPair a = KeyPair::generate();
  const KeyPair b = KeyPair::generate();
  std::string sealed = Seal(a, b.public_key).close("activations");
  EXPECT_EQ(sealed.find("activations"), std::string::npos);
  EXPECT_EQ(Seal(b, a.public_key).open(sealed), "activations");
  EXPECT_FALSE(Seal(KeyPair::generate(), a.public_key).open(sealed));
  sealed.back() ^= 1;
  EXPECT_FALSE(Seal(b, a.public_key).open(sealed));
}

}  // namespace
}  // namespace baton::test
