#include "baton/orchestrator/launch/web_page.h"

#include <zlib.h>
#include <zstd.h>

#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr uint64_t kLargestFile = 64 << 20;

/// The modules are nearly alike. So all but one are stored as their differences from that one, the `base`.
std::string read_module(const std::filesystem::path& file, std::string_view base) {
  const std::string packed = read_text_file(file, kLargestFile);
  std::string bytes(std::min<uint64_t>(ZSTD_getFrameContentSize(packed.data(), packed.size()), kLargestFile),
                    0);
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  ZSTD_DCtx_refPrefix(context.get(), base.data(), base.size());
  if (ZSTD_decompressDCtx(context.get(), bytes.data(), bytes.size(), packed.data(), packed.size()) !=
      bytes.size())
    throw error(Code::data, "{} is damaged", file.string())
        .hint("install Baton again, or run scripts/build-web");
  return bytes;
}

/// Over plain http, browsers take no better compression.
std::string gzipped(std::string bytes) {
  constexpr int kGzipWindow = 15 + 16;
  z_stream stream{};
  BATON_CHECK(deflateInit2(&stream, 4, Z_DEFLATED, kGzipWindow, 8, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string packed(deflateBound(&stream, bytes.size()), 0);
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  BATON_CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  deflateEnd(&stream);
  packed.resize(stream.total_out);
  return packed;
}

}  // namespace

std::map<std::string, WebSite::File> read_page(const std::filesystem::path& folder) {
  if (!std::filesystem::exists(folder / "index.html"))
    throw error(Code::unsupported, "'launch: browser' needs the agent for browsers, which is not in {}",
                folder.string())
        .hint("the packages and the wheel have it; in a checkout, run scripts/build-web");
  const auto read = [&](const std::string& name) { return read_text_file(folder / name, kLargestFile); };
  std::map<std::string, WebSite::File> files = {{"", {"text/html; charset=utf-8", read("index.html")}},
                                                {"style.css", {"text/css", read("style.css")}}};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".js")) files[name] = {"text/javascript", gzipped(read(name)), true};
  }
  const std::string plain = read_module(folder / "plain.wasm.zst", "");
  files["plain.wasm"] = {"application/wasm", gzipped(plain), true};
  for (const std::string name : {"fused.wasm", "threads.wasm"})
    files[name] = {"application/wasm", gzipped(read_module(folder / (name + ".zst"), plain)), true};
  return files;
}

}  // namespace baton
