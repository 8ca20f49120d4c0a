// The handshake and the boxes that protect a WebSocket.
#include "baton/protocol/transport/curve_session.h"

#include <zmq.h>

#include "support/workbench.h"

namespace baton::test {
namespace {

class CurveSessions : public ::testing::Test {
 protected:
  void shake_hands() {
    EXPECT_EQ(server.shake_hands(client.shake_hands(server.shake_hands(client.hello()))), "");
  }

  KeyPair server_keys = KeyPair::generate();
  KeyPair client_keys = KeyPair::generate();
  CurveSession server{server_keys};
  CurveSession client{client_keys, server_keys.public_key};
};

TEST_F(CurveSessions, ProveTheClientsKeyAndHideWhatIsSent) {
  shake_hands();
  EXPECT_EQ(server.peer_key(), client_keys.public_key);
  const std::string sealed = client.close("a secret");
  EXPECT_THAT(sealed, ::testing::Not(HasSubstr("secret")));
  EXPECT_EQ(server.open(sealed), "a secret");
  EXPECT_EQ(client.open(server.close("")), "");
}

TEST_F(CurveSessions, RefuseWhatIsRepeatedLeftOutSentBackOrAltered) {
  shake_hands();
  const std::string first = client.close("first");
  const std::string second = client.close("second");
  std::string altered = first;
  ++altered.back();
  for (const std::string& wrong : {second, altered, server.close("first"), std::string()})
    EXPECT_THROW(CurveSession(server).open(wrong), Error);
  EXPECT_EQ(server.open(first), "first");
  EXPECT_THROW(server.open(first), Error);
}

TEST_F(CurveSessions, RefuseAKeyWhoseSecretTheSenderLacks) {
  EXPECT_THROW(CurveSession(KeyPair::generate()).shake_hands(client.hello()), Error);
  CurveSession posing({client_keys.public_key, KeyPair::generate().secret_key}, server_keys.public_key);
  EXPECT_THROW(server.shake_hands(posing.shake_hands(server.shake_hands(posing.hello()))), Error);
  EXPECT_FALSE(server.is_established());
}

TEST_F(CurveSessions, RefuseARecordedHandshakeAndEveryPartOfOne) {
  const std::string hello = client.hello();
  const std::string initiate = client.shake_hands(server.shake_hands(hello));
  CurveSession later(server_keys);
  later.shake_hands(hello);
  EXPECT_THROW(later.shake_hands(initiate), Error);
  for (size_t length = 0; length < hello.size(); ++length)
    EXPECT_THROW(CurveSession(server_keys).shake_hands(hello.substr(0, length)), Error);
}

TEST(Keys, AreSpelledAsZeroMqSpellsThem) {
  for (int count = 0; count < 100; ++count) {
    const KeyPair keys = KeyPair::generate();
    std::array<char, kKeyLetters + 1> theirs{};
    ASSERT_EQ(zmq_curve_public(theirs.data(), keys.secret_key.c_str()), 0);
    EXPECT_EQ(keys.public_key, theirs.data());
  }
}

}  // namespace
}  // namespace baton::test
