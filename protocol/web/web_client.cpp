#include "baton/protocol/web/web_client.h"

#include <kj/compat/tls.h>
#include <kj/compat/url.h>
#include <poll.h>

#include <cmath>

#include "baton/protocol/web/event_thread.h"
#include "baton/protocol/web/web_listener.h"

namespace baton {
namespace {

using Stream = kj::Own<kj::AsyncIoStream>;

struct Destination {
  bool is_encrypted = false;
  /// As the URL has it, perhaps without a port.
  std::string host;
  Address address;
  std::string path;
  std::optional<Address> proxy;
};

Destination destination_of(const WebAddress& address) {
  KJ_IF_MAYBE (url, kj::Url::tryParse(address.url.c_str())) {
    Destination to{.is_encrypted = url->scheme == "https", .host = url->host.cStr(), .proxy = address.proxy};
    const bool has_port = to.host.find(':') != std::string::npos && !to.host.ends_with(']');
    to.address = Address::parse(has_port ? to.host : to.host + (to.is_encrypted ? ":443" : ":80"));
    url->path.add(kj::str(kSocketPath));
    url->hasTrailingSlash = false;
    url->fragment = nullptr;
    to.path = url->toString(kj::Url::HTTP_REQUEST).cStr();
    if (to.is_encrypted || url->scheme == "http") return to;
  }
  throw error(Code::address, "'{}' is not the address of a page", address.url)
      .hint("write https://HOST[:PORT][/PATH]");
}

class SecureEntropy final : public kj::EntropySource {
 public:
  void generate(kj::ArrayPtr<kj::byte> buffer) override {
    std::ranges::copy(random_bytes(buffer.size()), buffer.begin());
  }
};

/// One connection, on its event thread.
class Dial {
 public:
  Dial(Destination to, SocketQueue& queue) : to_(std::move(to)), queue_(queue) {}

  kj::Promise<void> run(kj::Network& network) {
    return network.parseAddress(to_.proxy.value_or(to_.address).text().c_str())
        .then([](kj::Own<kj::NetworkAddress> found) { return found->connect().attach(kj::mv(found)); })
        .then([this](Stream stream) {
          return to_.proxy ? tunnel(kj::mv(stream)) : kj::Promise<Stream>(kj::mv(stream));
        })
        .then([this](Stream stream) -> kj::Promise<Stream> {
          if (!to_.is_encrypted) return kj::mv(stream);
          tls_ = kj::heap<kj::TlsContext>();
          return tls_->wrapClient(kj::mv(stream), to_.address.host.c_str());
        })
        .then([this](Stream stream) { return upgrade(kj::mv(stream)); });
  }

 private:
  kj::Promise<Stream> tunnel(Stream stream) {
    text_ = fmt::format("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", to_.address.text());
    auto writing = stream->write(text_.data(), text_.size());
    return writing.then([this, stream = kj::mv(stream)]() mutable {
      text_.clear();
      return read_proxys_answer(kj::mv(stream));
    });
  }

  /// A byte at a time, since what follows belongs to the tunnel.
  kj::Promise<Stream> read_proxys_answer(Stream stream) {
    constexpr size_t kLongestAnswer = 8192;
    if (text_.ends_with("\r\n\r\n") || text_.size() > kLongestAnswer) {
      const std::string status = text_.substr(0, text_.find('\r'));
      if (status.find(" 200") == std::string::npos)
        throw error(Code::address, "the proxy answers '{}'", status);
      return kj::mv(stream);
    }
    text_.push_back(' ');
    auto reading = stream->read(&text_.back(), 1);
    return reading.then(
        [this, stream = kj::mv(stream)]() mutable { return read_proxys_answer(kj::mv(stream)); });
  }

  kj::Promise<void> upgrade(Stream stream) {
    kj::HttpClientSettings settings;
    settings.entropySource = entropy_;
    stream_ = kj::mv(stream);
    client_ = kj::newHttpClient(table_, *stream_, settings);
    kj::HttpHeaders headers(table_);
    headers.set(kj::HttpHeaderId::HOST, to_.host.c_str());
    return client_->openWebSocket(to_.path.c_str(), headers)
        .then([this](kj::HttpClient::WebSocketResponse answer) {
          if (!answer.webSocketOrBody.is<kj::Own<kj::WebSocket>>())
            throw error(Code::address, "the server answers '{} {}'", answer.statusCode,
                        answer.statusText.cStr());
          // The agent itself reports a connection that breaks.
          return queue_.serve(kj::mv(answer.webSocketOrBody.get<kj::Own<kj::WebSocket>>()))
              .catch_([](const kj::Exception&) {});
        });
  }

  Destination to_;
  SocketQueue& queue_;
  std::string text_;
  SecureEntropy entropy_;
  kj::HttpHeaderTable table_;
  kj::Own<kj::TlsContext> tls_;
  Stream stream_;
  kj::Own<kj::HttpClient> client_;
};

class ClientSocket final : public WebSocket {
 public:
  ClientSocket(const Destination& to, std::shared_ptr<const Doorbell> doorbell,
               std::function<void(const std::string&)> failed)
      : queue_(std::move(doorbell)),
        thread_(
            [this, to](kj::AsyncIoContext& io) {
              auto dial = kj::heap<Dial>(to, queue_);
              auto running = dial->run(io.provider->getNetwork());
              return running.attach(kj::mv(dial));
            },
            [this, failed = std::move(failed)](const std::string& why) {
              failed(why);
              queue_.note_end();
            }) {}
  ~ClientSocket() noexcept override {
    queue_.close();
    queue_.linger(kLastWordsMs);
  }

  std::optional<std::string> receive() override { return queue_.receive(); }
  void send(std::string bytes) override { queue_.send(std::move(bytes)); }
  bool has_ended() override { return queue_.has_ended(); }

 private:
  SocketQueue queue_;
  EventThread thread_;
};

class NativeWebCarrier final : public WebCarrier {
 public:
  NativeWebCarrier(KeyPair keys, const WebAddress& address, std::string orchestrator_key,
                   std::function<void(const std::string&)> tell)
      : WebCarrier(std::move(keys), std::move(orchestrator_key)),
        url_(address.url),
        destination_(destination_of(address)),
        tell_(std::move(tell)) {}

  std::string orchestrator_address() const override { return url_; }

  std::unique_ptr<WebSocket> open_socket() override {
    return std::make_unique<ClientSocket>(destination_, doorbell_, [this](const std::string& why) {
      const std::scoped_lock lock(mutex_);
      if (std::exchange(last_failure_, why) != why) tell_(fmt::format("cannot reach {}: {}", url_, why));
    });
  }

  void wait(const std::vector<int>& descriptors, double timeout_ms) override {
    std::vector<pollfd> watched = {{.fd = doorbell_->descriptor(), .events = POLLIN}};
    for (const int descriptor : descriptors) watched.push_back({.fd = descriptor, .events = POLLIN});
    poll(watched.data(), watched.size(), static_cast<int>(std::ceil(timeout_ms)));
    doorbell_->answer();
  }

 private:
  std::string url_;
  Destination destination_;
  std::function<void(const std::string&)> tell_;
  std::shared_ptr<const Doorbell> doorbell_ = std::make_shared<Doorbell>();
  std::mutex mutex_;
  std::string last_failure_;
};

}  // namespace

std::unique_ptr<Carrier> make_web_carrier(KeyPair keys, const WebAddress& address,
                                          std::string orchestrator_key,
                                          std::function<void(const std::string&)> tell) {
  return std::make_unique<NativeWebCarrier>(std::move(keys), address, std::move(orchestrator_key),
                                            std::move(tell));
}

}  // namespace baton
