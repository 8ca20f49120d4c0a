#include "baton/orchestrator/hub/repository.h"

#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <regex>

#include "baton/engine/base/reference.h"
#include "baton/engine/formats/file_values.h"
#include "baton/engine/platform/file_lock.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/text/unicode.h"
#include "baton/orchestrator/hub/transfer.h"

namespace baton::hub {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hash(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_there(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// Empty if there is no such file.
std::string first_word(const std::filesystem::path& file) {
  const std::string text = is_there(file) ? read_text_file(file, 1 << 16) : "";
  return text.substr(0, text.find_first_of(" \r\n"));
}

std::filesystem::path home_folder() {
  if (const char* home = variable("HF_HOME")) return home;
  const std::filesystem::path caches = user_cache_folder();
  return (caches.empty() ? ".cache" : caches) / "huggingface";
}

std::filesystem::path cache_folder() {
  for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const char* folder = variable(name)) return std::filesystem::absolute(folder);
  }
  return std::filesystem::absolute(home_folder() / "hub");
}

std::string access_token() {
  if (const char* token = variable("HF_TOKEN")) return token;
  return first_word(variable("HF_TOKEN_PATH") == nullptr ? home_folder() / "token"
                                                         : variable("HF_TOKEN_PATH"));
}

/// The hub names a large file by its SHA-256, and a small one as git does.
std::string hash_of_file(const std::filesystem::path& file, bool is_in_git) {
  const auto values = std::make_shared<FileValues>(file);
  const auto size = static_cast<int64_t>(values->file().size());
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit_ex(context.get(), is_in_git ? EVP_sha1() : EVP_sha256(), nullptr);
  const std::string header = fmt::format("blob {}", size);
  if (is_in_git) EVP_DigestUpdate(context.get(), header.c_str(), header.size() + 1);
  for_each_block(refer_to({DType::u8, {size}}, values), [&](std::span<const std::byte> block) {
    EVP_DigestUpdate(context.get(), block.data(), block.size());
  });
  std::vector<unsigned char> digest(EVP_MD_CTX_get_size(context.get()));
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

/// A large file is on another host, and the hub's own reply then describes it.
std::string described(const Reply& reply, const std::string& linked, const std::string& own) {
  return reply.header(reply.headers.contains(linked) ? linked : own);
}

}  // namespace

bool Repository::is_name(const std::string& text) {
  static const std::regex form(R"(\w[\w.-]*/\w[\w.-]*(@\w[\w.-]*(/\w[\w.-]*)*)?)");
  return text.size() < 256 && std::regex_match(text, form);
}

Repository::Repository(const std::string& name_and_revision, DownloadWatcher watcher)
    : name_(name_and_revision.substr(0, name_and_revision.find('@'))),
      revision_(name_ == name_and_revision ? "main" : name_and_revision.substr(name_.size() + 1)),
      root_(cache_folder() / ("models--" + text::replace_all(name_, "/", "--"))),
      token_(access_token()),
      watcher_(std::move(watcher)) {
  BATON_CHECK(is_name(name_and_revision));
  commit_ = is_hash(revision_, kSha1Digits) ? revision_ : first_word(root_ / "refs" / revision_);
  if (!is_hash(commit_, kSha1Digits)) commit_.clear();
}

std::string Repository::url_of(const std::string& file) const {
  std::string endpoint =
      variable("HF_ENDPOINT") == nullptr ? "https://huggingface.co" : variable("HF_ENDPOINT");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  return fmt::format("{}/{}/resolve/{}/{}", endpoint, name_,
                     commit_.empty() ? text::replace_all(revision_, "/", "%2F") : commit_, file);
}

void Repository::learn_commit(const Reply& reply) {
  if (!commit_.empty()) return;
  if (!is_hash(reply.header("x-repo-commit"), kSha1Digits))
    throw error(Code::protocol, "the hub does not say which commit of {} it serves", name_)
        .hint("check HF_ENDPOINT");
  commit_ = reply.header("x-repo-commit");
  const std::filesystem::path reference = root_ / "refs" / revision_;
  make_folder(reference.parent_path());
  write_text_file(reference, commit_);
}

void Repository::check_refusal(const Reply& reply) const {
  const std::string code = reply.header("x-error-code");
  if (code == "GatedRepo")
    throw error(Code::file, "the model {} is gated", name_)
        .hint("accept its terms on its page of the hub, and set HF_TOKEN to a token of that account");
  if (code == "RevisionNotFound")
    throw error(Code::file, "the model {} has no revision '{}'", name_, revision_);
  if (reply.status == 401 || reply.status == 403 || code == "RepoNotFound" ||
      (reply.status == 404 && commit_.empty()))
    throw error(Code::file, "there is no folder {0}, and the hub has no such model for you (HTTP {1})", name_,
                reply.status)
        .hint("check the name. A private or gated model needs HF_TOKEN");
}

bool Repository::fetch(const std::string& file, bool is_optional) {
  static const std::regex plain_name(R"(\w[\w.-]*)");
  if (file.size() > 255 || !std::regex_match(file, plain_name))
    throw error(Code::data, "the model {} names the file '{}', which is not beside its others", name_, file);
  const auto absence_mark = [&] { return root_ / ".no_exist" / commit_ / file; };
  if (!commit_.empty() && (is_there(folder() / file) || is_there(absence_mark())))
    return is_there(folder() / file);
  if (!is_switched_on("HF_HUB_OFFLINE")) {
    const Reply about = ask_about(url_of(file), token_);
    // A file that is not there may be the first that is asked for. The hub then shows that the model is, and
    // a proxy leaves that to the next file.
    if (about.header("x-error-code") == "EntryNotFound") learn_commit(about);
    if (is_optional && about.status == 404 && about.header("x-error-code").empty()) return false;
    check_refusal(about);
    if (about.status == 404) {
      // The mark stays for good, so a proxy's word is not enough.
      if (about.header("x-error-code") != "EntryNotFound") return false;
      make_folder(absence_mark().parent_path());
      write_text_file(absence_mark(), "");
      return false;
    }
    if (about.status == 200) {
      learn_commit(about);
      store(file, about);
      return true;
    }
    const std::string why = about.status == 0 ? about.failure : fmt::format("HTTP {}", about.status);
    // Without its template, say, a model would be trained wrongly and in silence.
    throw error(Code::file, "{} of {} is not in the cache, and the hub did not answer: {}", file, name_, why)
        .hint("try again, or set HF_HUB_OFFLINE=1 to make do with what the cache has");
  }
  if (is_optional) return false;
  throw error(Code::file, "{} of {} is not in {}, and HF_HUB_OFFLINE is set", file, name_,
              root_.parent_path().string());
}

void Repository::fill(const std::string& file, const std::filesystem::path& partial, int64_t size) const {
  constexpr int kMostFruitlessTries = 3;
  const auto present = [&] { return is_there(partial) ? static_cast<int64_t>(file_size(partial)) : -1; };
  const auto progress = [&](int64_t bytes) {
    if (bytes > size) throw error(Code::protocol, "the hub sends more of {} than it has announced", file);
    if (watcher_) watcher_({name_, file, bytes, size});
  };
  for (int fruitless = 0; present() < size;) {
    const int64_t before = present();
    const Reply reply = download(url_of(file), token_, partial, progress);
    check_refusal(reply);
    fruitless += present() > before ? 0 : 1;
    if (fruitless == kMostFruitlessTries)
      throw error(Code::file, "the download of {} of {} broke off: {}", file, name_,
                  reply.status == 0 ? reply.failure : fmt::format("HTTP {}", reply.status))
          .hint("try again; it goes on where it stopped");
  }
}

void Repository::store(const std::string& file, const Reply& about) const {
  std::string hash = described(about, "x-linked-etag", "etag");
  std::erase(hash, '"');
  if (hash.starts_with("W/")) hash.erase(0, 2);
  const std::string size = described(about, "x-linked-size", "content-length");
  if ((!is_hash(hash, kSha1Digits) && !is_hash(hash, kSha256Digits)) || size.empty())
    throw error(Code::protocol, "the hub gives no checksum or no size for {} of {}", file, name_)
        .hint("check HF_ENDPOINT");
  const std::filesystem::path blob = root_ / "blobs" / hash;
  const std::filesystem::path locks = root_.parent_path() / ".locks" / root_.filename();
  for (const std::filesystem::path& needed : {blob.parent_path(), folder(), locks}) make_folder(needed);
  // Two runs that start together need the same files. Each try waits a moment.
  std::optional<FileLock> lock;
  while (!lock.emplace(locks / (hash + ".lock")).acquired()) {
    if (watcher_) watcher_({name_, file, 0, std::strtoll(size.c_str(), nullptr, 10)});
  }
  if (!is_there(blob)) {
    // Hugging Face's libraries use another name and another kind of lock, so they never write to this file.
    const std::filesystem::path partial = blob.string() + ".baton.incomplete";
    fill(file, partial, std::strtoll(size.c_str(), nullptr, 10));
    if (hash_of_file(partial, hash.size() == kSha1Digits) != hash) {
      std::filesystem::remove(partial);
      throw error(Code::data, "the download of {} of {} does not match its checksum, and is discarded", file,
                  name_)
          .hint("try again");
    }
    std::filesystem::rename(partial, blob);
  }
  if (is_there(folder() / file)) return;
  std::filesystem::remove(folder() / file);
  std::filesystem::create_symlink(std::filesystem::path("../../blobs") / hash, folder() / file);
}

}  // namespace baton::hub
