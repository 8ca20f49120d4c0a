#include "baton/protocol/web/web_server.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>

namespace baton {
namespace {

/// The first two let the page have threads. The third keeps it from loading anything from elsewhere.
constexpr std::array<std::pair<const char*, const char*>, 6> kPageHeaders = {
    {{"Cross-Origin-Opener-Policy", "same-origin"},
     {"Cross-Origin-Embedder-Policy", "require-corp"},
     {"Content-Security-Policy",
      "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self'; style-src 'self'; "
      "connect-src 'self'; img-src data:; frame-ancestors 'none'"},
     {"Referrer-Policy", "no-referrer"},
     {"X-Content-Type-Options", "nosniff"},
     {"Cache-Control", "no-store"}}};

std::string host_behind(kj::AsyncIoStream& stream) {
  sockaddr_storage peer{};
  kj::uint length = sizeof(peer);
  stream.getpeername(reinterpret_cast<sockaddr*>(&peer), &length);
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(reinterpret_cast<sockaddr*>(&peer), length, host.data(), host.size(), nullptr, 0,
              NI_NUMERICHOST);
  return host.data();
}

/// KJ keeps a message's fragments, however many. So a stranger is read only up to a ration.
class RationedStream final : public kj::AsyncIoStream {
 public:
  RationedStream(kj::Own<kj::AsyncIoStream> inner, kj::Timer& timer, std::function<bool()> is_free)
      : inner_(kj::mv(inner)), timer_(timer), is_free_(std::move(is_free)) {}

  kj::Promise<size_t> tryRead(void* buffer, size_t least, size_t most) override {
    constexpr size_t kRationBytes = 256 << 10;
    if (is_free_()) return inner_->tryRead(buffer, least, most);
    if (read_bytes_ > kRationBytes) {
      return timer_.afterDelay(50 * kj::MILLISECONDS).then([=, this] {
        return tryRead(buffer, least, most);
      });
    }
    return inner_->tryRead(buffer, least, most).then([this](size_t bytes) {
      read_bytes_ += bytes;
      return bytes;
    });
  }
  kj::Promise<void> write(const void* buffer, size_t bytes) override { return inner_->write(buffer, bytes); }
  kj::Promise<void> write(kj::ArrayPtr<const kj::ArrayPtr<const kj::byte>> pieces) override {
    return inner_->write(pieces);
  }
  kj::Promise<void> whenWriteDisconnected() override { return inner_->whenWriteDisconnected(); }
  void shutdownWrite() override { inner_->shutdownWrite(); }
  void abortRead() override { inner_->abortRead(); }

 private:
  kj::Own<kj::AsyncIoStream> inner_;
  kj::Timer& timer_;
  std::function<bool()> is_free_;
  size_t read_bytes_ = 0;
};

}  // namespace

class WebServer::Connection final : public kj::HttpService, private kj::HttpServerErrorHandler {
 public:
  Connection(WebServer& server, std::string host)
      : server_(server),
        host_(std::move(host)),
        http_(server.timer_, server.table_, *this,
              {.errorHandler = *static_cast<kj::HttpServerErrorHandler*>(this)}) {
    server_.connections_.push_back(this);
  }
  ~Connection() { server_.connections_.remove(this); }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  kj::Promise<void> serve(kj::Own<kj::AsyncIoStream> stream) {
    // A proxy or a phone that has vanished leaves no connection behind.
    const int on = 1;
    stream->setsockopt(SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
    kj::Promise<kj::Own<kj::AsyncIoStream>> ready =
        server_.tls_.get() == nullptr ? kj::mv(stream) : server_.tls_->wrapServer(kj::mv(stream));
    return canceler_.wrap(ready.then([this](kj::Own<kj::AsyncIoStream> opened) {
      // A proxy may ask for pages on one connection for ever, and the HTTP server bounds each request.
      const auto is_free = [this] { return !socket_ || socket_->is_proven; };
      return http_.listenHttp(kj::heap<RationedStream>(kj::mv(opened), server_.timer_, is_free));
    }));
  }

  bool is_proven() const { return socket_ && socket_->is_proven; }
  void close() {
    server_.connections_.remove(this);
    canceler_.cancel("too many connections");
  }

  kj::Promise<void> request(kj::HttpMethod method, kj::StringPtr url, const kj::HttpHeaders& given,
                            kj::AsyncInputStream& /*body*/, Response& response) override {
    const std::string_view whole = url.cStr();
    const std::string_view path = whole.substr(0, whole.find('?'));
    const std::string name(path.substr(path.rfind('/') + 1));
    if (method != kj::HttpMethod::GET) return response.sendError(405, "Method Not Allowed", server_.table_);
    kj::HttpHeaders headers(server_.table_);
    if (name == kSocketPath && given.isWebSocket()) {
      kj::Own<kj::WebSocket> socket = response.acceptWebSocket(headers);
      socket_ = server_.accept_(host_);
      return socket_->queue.serve(kj::mv(socket));
    }
    const auto found = server_.site_.files.find(name);
    if (found == server_.site_.files.end()) return response.sendError(404, "Not Found", server_.table_);
    const WebSite::File& file = found->second;
    for (const auto& [header, value] : kPageHeaders) headers.add(header, value);
    headers.set(kj::HttpHeaderId::CONTENT_TYPE, file.type.c_str());
    if (file.is_gzipped) headers.add("Content-Encoding", "gzip");
    auto body = response.send(200, "OK", headers, file.bytes.size());
    auto writing = body->write(file.bytes.data(), file.bytes.size());
    return writing.attach(kj::mv(body));
  }

 private:
  // KJ's own would write to standard error.
  kj::Promise<void> handleApplicationError(kj::Exception /*failure*/,
                                           kj::Maybe<Response&> /*response*/) override {
    return kj::READY_NOW;
  }

  WebServer& server_;
  std::string host_;
  std::shared_ptr<AcceptedSocket> socket_;
  kj::HttpServer http_;
  kj::Canceler canceler_;
};

WebServer::WebServer(const WebSite& site, kj::Timer& timer, Acceptor accept)
    : site_(site), timer_(timer), accept_(std::move(accept)) {
  if (site.certificate.empty()) return;
  const kj::TlsKeypair pair{kj::TlsPrivateKey(kj::StringPtr(site.certificate_key.c_str())),
                            kj::TlsCertificate(kj::StringPtr(site.certificate.c_str()))};
  kj::TlsContext::Options options;
  options.useSystemTrustStore = false;
  options.defaultKeypair = pair;
  tls_ = kj::heap<kj::TlsContext>(options);
}

// The oldest goes, and not the newest, so that devices still get in while idle connections are held open.
void WebServer::take(kj::Own<kj::AsyncIoStream> stream) {
  if (connections_.size() >= site_.most_connections) {
    const auto unproven = std::ranges::find_if_not(connections_, &Connection::is_proven);
    if (unproven == connections_.end()) return;
    (*unproven)->close();
  }
  auto connection = kj::heap<Connection>(*this, host_behind(*stream));
  auto serving = connection->serve(kj::mv(stream));
  tasks_.add(serving.attach(kj::mv(connection)));
}

kj::Promise<void> WebServer::serve(kj::ConnectionReceiver& port) {
  return port.accept()
      .then([this](kj::Own<kj::AsyncIoStream> stream) { take(kj::mv(stream)); })
      // The process may be out of descriptors for a moment, or the other end gone already.
      .catch_([this](const kj::Exception& /*failure*/) { return timer_.afterDelay(20 * kj::MILLISECONDS); })
      .then([this, &port] { return serve(port); });
}

}  // namespace baton
