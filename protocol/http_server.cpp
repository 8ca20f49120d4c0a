#include "baton/protocol/http_server.h"

#include <civetweb.h>
#include <array>
#include <mutex>
#include <thread>
#include <utility>
#include "baton/engine/base/error.h"

namespace baton {
namespace {

constexpr int kUsualPort = 9464;

struct Answer {
  const char* status;
  std::string type;
  std::string body;
};

Answer refusal(const char* status) { return {status, "text/plain", std::string(status) + "\n"}; }

}  // namespace

struct HttpServer::Site {
  Answer answer(std::string_view method, const std::string& path) {
    if (method != "GET" && method != "HEAD") return refusal("405 Method Not Allowed");
    const std::scoped_lock lock(mutex);
    if (pages.empty()) return refusal("503 Service Unavailable");
    const auto page = pages.find(path);
    if (page == pages.end()) return refusal("404 Not Found");
    try {
      return {"200 OK", page->second.type, page->second.body()};
    } catch (const std::exception&) {
      return refusal("500 Internal Server Error");
    }
  }

  static int serve(mg_connection* connection) {
    const mg_request_info& request = *mg_get_request_info(connection);
    const std::string_view method = request.request_method;
    const Answer answer = static_cast<Site*>(request.user_data)
                              ->answer(method, request.local_uri == nullptr ? "" : request.local_uri);
    std::string text = fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n"
        "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
        answer.status, answer.type, answer.body.size());
    if (method != "HEAD") text += answer.body;
    mg_write(connection, text.data(), text.size());
    return 1;
  }

  std::mutex mutex;
  Pages pages;
  mg_context* context = nullptr;
};

HttpServer::HttpServer(const std::optional<Address>& address, Pages pages)
    : address_(address ? address->resolved() : Address{"127.0.0.1", kUsualPort}),
      site_(std::make_unique<Site>()) {
  site_->pages = std::move(pages);
  mg_callbacks callbacks{};
  callbacks.begin_request = Site::serve;
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
  for (;;) {
    const std::string ports = address_.text();
    // A stuck client holds one of the threads, until the timeout.
    std::array<const char*, 7> options = {"listening_ports",    ports.c_str(), "num_threads", "8",
                                          "request_timeout_ms", "3000",        nullptr};
    site_->context = mg_start(&callbacks, site_.get(), options.data());
    if (site_->context != nullptr) break;
    if (!address && std::exchange(address_.port, 0) != 0) continue;
    throw error(Code::address,
                "cannot serve metrics on {}: the port is in use, or the address is not this machine's", ports)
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
  std::thread([site = std::move(site_)] { mg_stop(site->context); }).detach();
}

}  // namespace baton
