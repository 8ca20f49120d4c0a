// Chunks and credits, tokens and sealing.
#include "baton/protocol/transport/link.h"

#include <list>

#include "baton/engine/formats/file.h"
#include "baton/protocol/transport/keys.h"
#include "support/workbench.h"

namespace baton::test {
namespace {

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

/// What arrives of all that the sender has queued.
std::vector<Envelope> carry(Link& sender, Link& receiver) {
  std::vector<Envelope> received;
  for (std::vector<Frame> frames = drain(sender); !frames.empty(); frames = drain(sender)) {
    for (const Frame& frame : frames)
      std::ranges::move(receiver.receive(frame), std::back_inserter(received));
    for (const Frame& credit : drain(receiver)) sender.receive(credit);
  }
  return received;
}

TEST(Link, StateGoesFromFileToFileAndAnActivationToMemory) {
  const Scratch scratch;
  const Spool spool(scratch.path(), 0);
  const Tensor values = random_floats({300'001});
  Link sender;
  Link receiver(spool);
  sender.send({.message = Weight{"w", spool.copy(values)}});
  sender.send({.message = TensorValue{.name = "activation", .value = values}});
  const std::vector<Envelope> received = carry(sender, receiver);
  const Tensor& weight = std::get<Weight>(received.at(0).message).value;
  EXPECT_NE(weight.memory(), nullptr);
  EXPECT_TRUE(is_close(weight.clone(), values, 0));
  EXPECT_EQ(std::get<TensorValue>(received.at(1).message).value.memory(), nullptr);
}

TEST(Link, WithoutRoomAReplicaIsDroppedAndAWeightIsAnError) {
  const Scratch scratch;
  const Spool full(scratch / "missing", 0);
  const Tensor values = random_floats({100'000});
  Link sender;
  Link receiver(full);
  sender.send({.message = Weight{.name = "w", .value = values, .replica = true}});
  EXPECT_TRUE(carry(sender, receiver).empty());
  sender.send({.message = TensorValue{.name = "activation", .value = values}});
  EXPECT_EQ(carry(sender, receiver).size(), 1U);
  full.limit_overflow(0);
  sender.send({.message = Weight{"w", values}});
  EXPECT_THROW(carry(sender, receiver), StorageError);
}

/// Two ends, of which the first has sent enough to offer its ring.
struct Neighbours {
  explicit Neighbours(Distance as_the_receiver_sees_it) : receiver({}, as_the_receiver_sees_it) {
    sender.send({.message = Weight{"first", random_floats({100'001})}});
    EXPECT_EQ(carry(sender, receiver).size(), 1U);
  }

  Link sender{{}, Distance::local};
  Link receiver;
};

size_t shared_bytes_of(const std::vector<Frame>& frames) {
  size_t bytes = 0;
  for (const Frame& frame : frames) bytes += std::get<Chunk>(frame).shared_bytes;
  return bytes;
}

TEST(Link, WithinAMachineTensorsGoRoundASharedRingInAnyOrder) {
  auto [sender, receiver] = Neighbours(Distance::local);
  const Tensor large = random_floats({3, (1 << 20) + 7});
  sender.send({.message = Weight{"large", large}});
  std::vector<Envelope> received;
  size_t shared_bytes = 0;
  for (std::vector<Frame> frames = drain(sender); !frames.empty(); frames = drain(sender)) {
    shared_bytes += shared_bytes_of(frames);
    for (int round = 0; round < 2; ++round) {
      for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame)
        std::ranges::move(receiver.receive(*frame), std::back_inserter(received));
    }
    for (const Frame& credit : drain(receiver)) sender.receive(credit);
  }
  // Only the short last chunk went in its frame.
  EXPECT_EQ(shared_bytes, 3 * kCreditBytes);
  ASSERT_EQ(received.size(), 1U);
  EXPECT_TRUE(is_close(std::get<Weight>(received[0].message).value, large, 0));
}

TEST(Link, ARingThatIsNotOpenedIsNotUsed) {
  auto [sender, receiver] = Neighbours(Distance::remote);
  sender.receive(RingAnswer{"another", true});
  sender.send({.message = Weight{"w", random_floats({100'000})}});
  EXPECT_EQ(shared_bytes_of(drain(sender)), 0U);
}

TEST(Link, RefusedRingsLeaveRoomForOthers) {
  std::list<Neighbours> refused;
  for (int count = 0; count < SharedRing::kMostEachWay; ++count) refused.emplace_back(Distance::remote);
  EXPECT_NE(SharedRing::create(), nullptr);
}

TEST(Link, AChunkThatIsInNoRingDamagesTheLink) {
  Link link({}, Distance::local);
  const Chunk chunk{.header_bytes = 8, .payload_bytes = 8, .shared_bytes = 16};
  EXPECT_THAT(error_of([&] { link.receive(chunk); }), HasSubstr("shared memory"));
  EXPECT_TRUE(link.damaged());
}

TEST(SharedRing, AnOfferOpensOnlyTheRingOfItsName) {
  const auto ring = SharedRing::create();
  const RingOffer offer = ring->offer();
  const Scratch scratch;
  write_text_file(scratch / "secret", "secret");
  const InputFile file(scratch / "secret");
  EXPECT_EQ(SharedRing::open({offer.process, file.descriptor(), offer.name}), nullptr);
  EXPECT_EQ(SharedRing::open({offer.process, offer.descriptor, "guess"}), nullptr);

  const auto opened = SharedRing::open(offer);
  std::string text(4, ' ');
  const auto [last, first] = ring->places((3 * SharedRing::kBytes) - 2, 4);
  std::string_view("ring").copy(last.data(), last.size());
  std::string_view("ring").copy(first.data(), first.size(), last.size());
  EXPECT_TRUE(opened->read(SharedRing::kBytes - 2, text));
  EXPECT_EQ(text, "ring");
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
