#include "baton/orchestrator/launch/web_entrance.h"

#include <curl/curl.h>
#include <qrencode.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "baton/engine/formats/file.h"
#include "baton/engine/formats/shallow_json.h"
#include "baton/engine/platform/system.h"
#include "baton/orchestrator/launch/own_host.h"
#include "baton/orchestrator/launch/web_page.h"

namespace baton {
namespace {

constexpr int kWebFileVersion = 1;
constexpr uint64_t kLongestLink = 1 << 20;
constexpr std::string_view kTokenInLink = "&token=";

WebOptions stored_web_options(const std::filesystem::path& run_folder) {
  const std::filesystem::path file = run_folder / "identity/web";
  if (run_folder.empty() || !std::filesystem::exists(file)) return {};
  try {
    const nlohmann::ordered_json json = read_json_file(file);
    if (json.at("version") != kWebFileVersion)
      throw error(Code::unsupported, "{} has format version {}, and this Baton reads version {}",
                  file.string(), json["version"].dump(), kWebFileVersion);
    return {.address = Address::parse(json.at("address").get<std::string>()),
            .url = json.at("url"),
            .certificate = json.at("certificate").get<std::string>(),
            .certificate_key = json.at("certificate_key").get<std::string>()};
  } catch (const nlohmann::ordered_json::exception& failure) {
    throw error(Code::data, "{} is malformed: {}", file.string(), failure.what());
  }
}

std::string escaped_for_url(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

/// The files and folders that the request names, for the page to say.
std::set<std::string> paths_to_read(const Describe& request) {
  static const std::set<std::string> kKeys = {"arrays", "coco",   "images", "voc",     "csv",
                                              "text",   "tokens", "chat",   "cifar10", "cifar100"};
  std::set<std::string> paths;
  for (const auto& [place, value] : request.block) {
    // A place is the source, the key and any further keys, each on a line.
    std::istringstream parts(place);
    std::string source;
    std::string key;
    std::getline(std::getline(parts, source), key);
    // A table's `text` and `images` are columns.
    const bool is_column = key != "csv" && request.block.contains(source + "\ncsv");
    if (kKeys.contains(key) && !is_column) paths.insert(value);
  }
  if (paths.empty()) paths.insert("its data");
  return paths;
}

Names qr_code_of(const std::string& text) {
  const std::unique_ptr<QRcode, void (*)(QRcode*)> code(
      QRcode_encodeString8bit(text.c_str(), 0, QR_ECLEVEL_L), QRcode_free);
  Names rows(code ? code->width : 0);
  for (size_t at = 0; at < rows.size() * rows.size(); ++at)
    rows[at / rows.size()] += (code->data[at] & 1U) != 0 ? '1' : '0';
  return rows;
}

}  // namespace

std::optional<WebEntrance> WebEntrance::of_run(const Outline& outline, const std::filesystem::path& folder,
                                               const Listening& listening, const Address& hub) {
  const WebOptions& stated = listening.web;
  WebOptions options = stored_web_options(folder);
  if (!options.address) options = stored_web_options(listening.token_from);
  const bool has_browsers = std::ranges::any_of(outline.devices, &Device::is_browser);
  if (!has_browsers && !options.address && stated == WebOptions{}) return std::nullopt;

  Address address = stated.address.value_or(options.address.value_or(Address{hub.host}));
  if (listening.listen && !stated.address && address.is_loopback() && options.url.empty())
    address.host = hub.host;
  if (address.port == 0 && options.address) address.port = options.address->port;
  options.address = address;
  if (!stated.url.empty()) options.url = stated.url.ends_with('/') ? stated.url : stated.url + "/";
  if (!options.url.empty() && !options.url.starts_with("https://") && !options.url.starts_with("http://"))
    throw error(Code::usage, "--web-url is '{}', but must begin with https:// or http://", stated.url);
  if (stated.certificate.empty() && !stated.certificate_key.empty())
    throw error(Code::usage, "--certificate-key needs --certificate");
  if (!stated.certificate.empty()) {
    options.certificate = std::filesystem::absolute(stated.certificate);
    options.certificate_key = stated.certificate_key.empty()
                                  ? options.certificate
                                  : std::filesystem::absolute(stated.certificate_key);
  }

  WebEntrance entrance;
  entrance.folder_ = folder;
  entrance.options_ = options;
  entrance.devices_ = outline.devices.size();
  const std::filesystem::path program =
      listening.agent_program.empty() ? own_executable() : listening.agent_program;
  if (has_browsers)
    entrance.page_folder_ =
        std::filesystem::weakly_canonical(program).parent_path().parent_path() / "share/baton/web";
  return entrance;
}

std::unique_ptr<WebListener> WebEntrance::open(const KeyPair& keys) {
  constexpr uint64_t kLongestPem = 1 << 20;
  WebSite site{.address = options_.address.value()};
  // Each device has two sockets, and a browser loads the page over several more.
  site.most_connections += 2 * devices_;
  if (!page_folder_.empty()) site.files = read_page(page_folder_);
  if (!options_.certificate.empty()) {
    site.certificate = read_text_file(options_.certificate, kLongestPem);
    site.certificate_key = read_text_file(options_.certificate_key, kLongestPem);
    if (site.certificate.empty())
      throw error(Code::data, "the certificate {} is empty", options_.certificate.string());
  }
  auto listener = std::make_unique<WebListener>(keys, std::move(site));
  options_.address->port = listener->address().port;
  return listener;
}

std::map<std::string, JoinLink> WebEntrance::publish(const Outline& outline, const Address& advertised) {
  Address address = options_.address.value();
  const nlohmann::ordered_json stored = {{"version", kWebFileVersion},
                                         {"address", address.text()},
                                         {"url", options_.url},
                                         {"certificate", options_.certificate.string()},
                                         {"certificate_key", options_.certificate_key.string()}};
  write_text_file(folder_ / "identity/web", stored.dump() + "\n");
  if (address.is_wildcard())
    address.host = advertised.is_loopback() ? own_host(address.is_ipv6()) : advertised.host;
  url_ = options_.url.empty()
             ? fmt::format("{}://{}/", options_.certificate.empty() ? "http" : "https", address.text())
             : options_.url;

  const RunIdentity identity(folder_);
  const Invitations known = identity.invitations();
  std::map<std::string, JoinLink> links;
  for (const Device& device : outline.devices) {
    const auto entry = known.entries.find(device.name);
    if (!device.is_browser() || (entry != known.entries.end() && !entry->second.secret)) continue;
    std::string link = fmt::format("{}#name={}", url_, escaped_for_url(device.name));
    if (const auto question = outline.questions.find(device.name); question != outline.questions.end()) {
      for (const std::string& path : paths_to_read(question->second))
        link += "&reads=" + escaped_for_url(path);
    }
    link.append(kTokenInLink).append(identity.invite(device.name));
    make_folder(join_link_file(folder_, device.name).parent_path());
    write_text_file(join_link_file(folder_, device.name), link + "\n", Readers::owner);
    links[device.name] = {link, qr_code_of(link)};
  }
  return links;
}

Names WebEntrance::remarks() const {
  if (page_folder_.empty())
    return {fmt::format("Agents can also dial through WebSockets, with --orchestrator {}", url_)};
  const bool is_only_here = options_.url.empty() && options_.address.value().is_loopback();
  if (is_only_here)
    return {
        "Only this machine can open the links. For others, run with --web 0.0.0.0:PORT, and open that TCP "
        "port."};
  if (url_.starts_with("https://")) return {};
  return {
      "warning: over plain http the page could be altered on its way, and trains on one thread; "
      "--certificate serves it with TLS"};
}

std::filesystem::path join_link_file(const std::filesystem::path& run_folder, const std::string& device) {
  return run_folder / "join-links" / device;
}

std::optional<JoinLink> valid_join_link(const std::filesystem::path& run_folder, const std::string& device) {
  const Invitations known = read_invitations(run_folder / "identity");
  const auto entry = known.entries.find(device);
  if (entry == known.entries.end() || !entry->second.secret) return std::nullopt;
  const std::string line = read_text_file(join_link_file(run_folder, device), kLongestLink);
  const std::string link = line.substr(0, line.find('\n'));
  return JoinLink{link, qr_code_of(link)};
}

std::optional<JoinLink> renew_join_link(const std::filesystem::path& run_folder, const std::string& device,
                                        const std::string& token) {
  const std::filesystem::path file = join_link_file(run_folder, device);
  if (!std::filesystem::exists(file)) return std::nullopt;
  const std::string old = read_text_file(file, kLongestLink);
  const std::string link = old.substr(0, old.rfind(kTokenInLink)).append(kTokenInLink).append(token);
  write_text_file(file, link + "\n", Readers::owner);
  return JoinLink{link, qr_code_of(link)};
}

Names drawn_code(const Names& code) {
  // A scanner needs a light margin.
  constexpr int64_t kMargin = 2;
  constexpr std::array<const char*, 4> kBlocks = {"█", "▀", "▄", " "};
  const int64_t side = std::ssize(code);
  const auto is_dark = [&](int64_t row, int64_t column) {
    return row >= 0 && row < side && column >= 0 && column < side && code[row][column] == '1';
  };
  Names lines;
  for (int64_t row = -kMargin; side > 0 && row < side + kMargin; row += 2) {
    std::string& line = lines.emplace_back();
    for (int64_t column = -kMargin; column < side + kMargin; ++column)
      line += kBlocks.at((is_dark(row, column) ? 2 : 0) + (is_dark(row + 1, column) ? 1 : 0));
  }
  return lines;
}

}  // namespace baton
