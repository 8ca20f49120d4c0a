#include "baton/protocol/metrics/http_server.h"

#include <civetweb.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <vector>
#include "baton/engine/base/error.h"
#include "baton/engine/platform/system.h"

namespace baton {
namespace {

constexpr int kUsualPort = 9464;
/// A stuck client holds one of the threads, until the timeout.
constexpr int kThreads = 8;
/// The accepting thread holds one more connection while the queue is full.
constexpr int kQueuedConnections = HttpServer::kMostConnections - kThreads - 1;

struct Answer {
  const char* status;
  std::string type;
  std::string body;
};

Answer refusal(const char* status) { return {status, "text/plain", std::string(status) + "\n"}; }

bool names_loopback(const char* host) {
  const std::string_view text = host == nullptr ? "" : host;
  const std::string_view name = text.substr(0, text.find(':'));
  return name == "localhost" || text.starts_with("[::1]") ||
         (name.starts_with("127.") && name.find_first_not_of("0123456789.") == std::string_view::npos);
}

/// Older versions of the library refuse to start with an option that they do not know.
bool has_option(std::string_view name) {
  for (const mg_option* option = mg_get_valid_options(); option->name != nullptr; ++option) {
    if (name == option->name) return true;
  }
  return false;
}

/// The library does not say why it could not start, so this tries the address itself.
std::string why_not_served(const Address& address) {
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
      status != 0)
    return gai_strerror(status);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  const int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (descriptor < 0) return errno_text();
  std::string reason = "the server could not start its threads";
  if (bind(descriptor, found->ai_addr, found->ai_addrlen) != 0) {
    reason = errno_text();
    if (errno == EADDRINUSE) reason = "the port is in use";
    if (errno == EADDRNOTAVAIL) reason = "the address is not this machine's";
  }
  close(descriptor);
  return reason;
}

/// The ports of this process's servers that are still stopping. The next run in a program may want one again.
class ClosingPorts {
 public:
  void add(int port) {
    const std::scoped_lock lock(mutex_);
    ports_.insert(port);
  }
  void remove(int port) {
    const std::scoped_lock lock(mutex_);
    ports_.erase(port);
    changed_.notify_all();
  }
  void wait_for(int port) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ports_.contains(port); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::set<int> ports_;
};

/// It is never destroyed, since a server may still be stopping when the program ends.
ClosingPorts& closing_ports() {
  static auto* const ports = new ClosingPorts;
  return *ports;
}

}  // namespace

struct HttpServer::Site {
  Answer answer(std::string_view method, const std::string& path, bool is_local) {
    if (method != "GET" && method != "HEAD") return refusal("405 Method Not Allowed");
    const std::scoped_lock lock(mutex);
    if (pages.empty()) return refusal("503 Service Unavailable");
    const auto page = pages.find(path);
    if (page == pages.end()) return refusal("404 Not Found");
    try {
      const Page& found = page->second;
      return {"200 OK", found.type, is_local && found.local_body ? found.local_body() : found.body()};
    } catch (const std::exception&) {
      return refusal("500 Internal Server Error");
    }
  }

  static int serve(mg_connection* connection) {
    const mg_request_info& request = *mg_get_request_info(connection);
    const std::string_view method = request.request_method;
    Site& site = *static_cast<Site*>(request.user_data);
    const Answer answer =
        site.answer(method, request.local_uri == nullptr ? "" : request.local_uri,
                    site.is_on_loopback && names_loopback(mg_get_header(connection, "Host")));
    std::string text = fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n"
        "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        answer.status, answer.type, answer.body.size());
    if (method != "HEAD") text += answer.body;
    mg_write(connection, text.data(), text.size());
    return 1;
  }

  bool start(const Address& address) {
    mg_callbacks callbacks{};
    callbacks.begin_request = serve;
    callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
    const std::string ports = address.text();
    const std::string threads = std::to_string(kThreads);
    const std::string queue = std::to_string(kQueuedConnections);
    std::vector<const char*> options = {"listening_ports", ports.c_str(),        "num_threads",
                                        threads.c_str(),   "request_timeout_ms", "3000"};
    if (has_option("connection_queue")) options.insert(options.end(), {"connection_queue", queue.c_str()});
    options.push_back(nullptr);
    context = mg_start(&callbacks, this, options.data());
    return context != nullptr;
  }

  std::mutex mutex;
  Pages pages;
  bool is_on_loopback = false;
  mg_context* context = nullptr;
};

HttpServer::HttpServer(const std::optional<Address>& address, Pages pages)
    : address_(address ? address->resolved() : Address{"127.0.0.1", kUsualPort}),
      site_(std::make_unique<Site>()) {
  site_->pages = std::move(pages);
  site_->is_on_loopback = address_.is_loopback();
  if (address_.is_ipv6() && mg_check_feature(MG_FEATURES_IPV6) == 0) {
    throw error(Code::address, "cannot serve metrics on {}: the CivetWeb library here was built without IPv6",
                address_.text())
        .hint("give --metrics an IPv4 address, such as 127.0.0.1:9464");
  }
  closing_ports().wait_for(address_.port);
  bool has_started = site_->start(address_);
  if (!has_started && !address) {
    address_.port = 0;
    has_started = site_->start(address_);
  }
  if (!has_started) {
    throw error(Code::address, "cannot serve metrics on {}: {}", address_.text(), why_not_served(address_))
        .hint("choose another --metrics address, or port 0 for any free port");
  }
  mg_server_port port{};
  mg_get_server_ports(site_->context, 1, &port);
  address_.port = port.port;
}

// The library notices a request to stop only every two seconds, which the program's exit must not wait for.
HttpServer::~HttpServer() {
  {
    const std::scoped_lock lock(site_->mutex);
    site_->pages.clear();
  }
  closing_ports().add(address_.port);
  std::thread([site = std::move(site_), port = address_.port] {
    mg_stop(site->context);
    closing_ports().remove(port);
  }).detach();
}

}  // namespace baton
