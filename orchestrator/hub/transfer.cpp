#include "baton/orchestrator/hub/transfer.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <memory>

namespace baton::hub {
namespace {

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

class HttpRequest {
 public:
  HttpRequest(const std::string& url, const std::string& token)
      : handle_(curl_easy_init(), curl_easy_cleanup) {
    const char* stated = variable("HF_HUB_DOWNLOAD_TIMEOUT");
    const long patience_s = std::max(1L, stated == nullptr ? 30 : std::strtol(stated, nullptr, 10));
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_USERAGENT, "baton");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_REDIR_PROTOCOLS_STR, url.starts_with("https:") ? "https" : "http,https");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_CONNECTTIMEOUT, patience_s);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, patience_s);
    set(CURLOPT_ERRORBUFFER, message_.data());
    set(CURLOPT_HEADERFUNCTION, take_header);
    set(CURLOPT_HEADERDATA, &reply_);
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const char* bundle = variable(name)) set(CURLOPT_CAINFO, bundle);
    }
    if (token.empty()) return;
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, token.c_str());
  }

  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  CURLcode perform() {
    const CURLcode result = curl_easy_perform(handle_.get());
    if (result == CURLE_OK || result == CURLE_HTTP_RETURNED_ERROR) {
      curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &reply_.status);
    } else {
      reply_.failure = message_[0] != 0 ? message_.data() : curl_easy_strerror(result);
    }
    return result;
  }

  const Reply& reply() const { return reply_; }

 private:
  static size_t take_header(char* data, size_t /*size*/, size_t count, void* reply) {
    const std::string line(data, count);
    if (const size_t colon = line.find(':'); colon != std::string::npos) {
      const size_t begin = std::min(line.find_first_not_of(' ', colon + 1), line.size());
      static_cast<Reply*>(reply)->headers[lower_case(line.substr(0, colon))] =
          line.substr(begin, line.find_first_of("\r\n", begin) - begin);
    }
    return count;
  }

  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
  std::array<char, CURL_ERROR_SIZE> message_{};
  Reply reply_;
};

/// Where a download goes. No exception may pass through libcurl, so one waits here.
struct Sink {
  static size_t write(char* data, size_t /*size*/, size_t count, void* self) {
    Sink& sink = *static_cast<Sink*>(self);
    try {
      if (!sink.stream.write(data, static_cast<std::streamsize>(count)).flush())
        throw error(Code::write, "cannot write {}: {}", sink.file.string(), std::strerror(errno));
      sink.progress(sink.bytes += static_cast<std::int64_t>(count));
      return count;
    } catch (...) {
      sink.failure = std::current_exception();
      return 0;
    }
  }

  const std::filesystem::path& file;
  const std::function<void(std::int64_t)>& progress;
  std::int64_t bytes;
  std::ofstream stream;
  std::exception_ptr failure;
};

}  // namespace

const char* variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : nullptr;
}

bool is_switched_on(const char* name) {
  const std::string value = lower_case(variable(name) == nullptr ? "" : variable(name));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Reply ask_about(const std::string& url, const std::string& token) {
  HttpRequest request(url, token);
  request.set(CURLOPT_NOBODY, 1L);
  request.perform();
  return request.reply();
}

Reply download(const std::string& url, const std::string& token, const std::filesystem::path& file,
               const std::function<void(std::int64_t)>& progress) {
  std::error_code missing;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(file, missing));
  Sink sink{file, progress, missing ? 0 : size, std::ofstream(file, std::ios::binary | std::ios::app)};
  HttpRequest request(url, token);
  request.set(CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(sink.bytes));
  request.set(CURLOPT_WRITEFUNCTION, Sink::write);
  request.set(CURLOPT_WRITEDATA, &sink);
  const CURLcode result = request.perform();
  if (sink.failure) std::rethrow_exception(sink.failure);
  if (result != CURLE_RANGE_ERROR || missing || size == 0) return request.reply();
  std::filesystem::resize_file(file, 0);
  return download(url, token, file, progress);
}

}  // namespace baton::hub
