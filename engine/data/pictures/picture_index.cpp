#include "baton/engine/data/pictures/picture_index.h"

#include <algorithm>
#include <cmath>
#include "baton/engine/backends/cpu/thread_pool.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/data/pictures/picture_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/samples/render.h"

namespace baton {
namespace {

constexpr uint64_t kMostFileBytes = uint64_t{1} << 30U;

/// `bytes` are those of `file`.
DecodedPicture decode_file(const std::string& file, std::string_view bytes, int64_t most_pixels,
                           double shrink, bool keeps_depth = false) {
  try {
    return decode_picture(bytes, most_pixels, shrink, keeps_depth);
  } catch (const Error& failure) {
    throw failure.within(file);
  }
}

/// Throws for a picture that is damaged or too large.
Extent check_picture(const std::string& file, std::string_view bytes, uint64_t checksum,
                     const Reading& reading) {
  const CheckedPictures* checked = reading.checked_pictures();
  const std::optional<Extent> known = checked == nullptr ? std::nullopt : checked->find(checksum);
  // The limit may have been higher when the file was checked. The decoder then refuses it in its own words.
  if (known && known->height * known->width <= reading.most_pixels) return *known;
  return decode_file(file, bytes, reading.most_pixels, INFINITY).full_size;
}

}  // namespace

std::string lower_extension(const std::filesystem::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
  return extension;
}

std::vector<std::filesystem::directory_entry> FileFinder::visible_entries(const std::string& folder) {
  std::error_code failure;
  const std::filesystem::path path = reading_.locate(folder);
  std::vector<std::filesystem::directory_entry> entries;
  for (const auto& entry : std::filesystem::directory_iterator(path, failure)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name == "__MACOSX") {
      ++hidden_;
    } else {
      entries.push_back(entry);
    }
  }
  if (failure) throw error(Code::file, "cannot read the folder {}: {}", path.string(), failure.message());
  std::ranges::sort(entries, {},
                    [](const auto& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

void FileFinder::pass(const std::string& name) {
  if (++strays_ <= 3) examples_.push_back(name);
}

Names FileFinder::files_under(const std::string& folder) {
  constexpr int kDeepest = 16;
  Names files;
  const std::function<void(const std::filesystem::path&, int)> descend =
      [&](const std::filesystem::path& here, int depth) {
        if (depth > kDeepest)
          throw error(Code::limit, "the folders under {} nest over {} deep; does a link lead in a circle?",
                      folder, kDeepest);
        for (const auto& entry : visible_entries(here)) {
          const std::filesystem::path name = here / entry.path().filename();
          if (std::error_code ignored; entry.is_directory(ignored)) {
            descend(name, depth + 1);
          } else {
            std::ranges::count(extensions_, lower_extension(name)) > 0 ? files.push_back(name)
                                                                       : pass(name.filename());
          }
        }
      };
  descend(folder, 0);
  return files;
}

Names FileFinder::folders_in(const std::string& folder) {
  Names folders;
  for (const auto& entry : visible_entries(folder)) {
    std::error_code ignored;
    entry.is_directory(ignored) ? folders.push_back(entry.path().filename()) : pass(entry.path().filename());
  }
  return folders;
}

void FileFinder::warn_of_passed() const {
  if (hidden_ + strays_ > 0)
    reading_.warn(fmt::format(
        "passed over {} hidden file(s), and {} that are no JPEG or PNG or lie beside the class folders{}",
        hidden_, strays_, examples_.empty() ? "" : ", such as " + quoted_list(examples_)));
}

PictureIndex::PictureIndex(const Names& names, PictureSteps steps, Reading& reading, const Check& check)
    : steps_(std::move(steps)) {
  constexpr size_t kBlock = 256;
  constexpr int kMostThreads = 8;
  struct Trial {
    Entry entry;
    uint64_t checksum = 0;
    std::optional<Error> failure;
  };
  cpu::ThreadPool pool(reading.is_on_owner() ? 1 : std::min(available_cores(), kMostThreads));
  Checksum sum;
  for (size_t first = 0; first < names.size(); first += kBlock) {
    std::vector<Trial> trials(std::min(kBlock, names.size() - first));
    const auto attempt = [&](size_t index, const auto& action) {
      try {
        if (!trials[index].failure) action(trials[index]);
      } catch (const Error& failure) {
        trials[index].failure = failure;
      }
    };
    for (size_t index = 0; index < trials.size(); ++index)
      attempt(index, [&](Trial& trial) { trial.entry.file = reading.locate(names[first + index]); });
    pool.for_each(std::ssize(trials), [&](int64_t index, int /*thread*/) {
      attempt(index, [&](Trial& trial) {
        const std::string bytes = read_text_file(trial.entry.file, kMostFileBytes);
        trial.checksum = Checksum().add(bytes).value();
        trial.entry.is_deep = is_deep_picture(bytes);
        trial.entry.size = check_picture(trial.entry.file, bytes, trial.checksum, reading);
      });
    });
    for (size_t index = 0; index < trials.size(); ++index) {
      attempt(index, [&](Trial& trial) {
        if (CheckedPictures* checked = reading.checked_pictures())
          checked->note(trial.checksum, trial.entry.size);
        check(first + index, trial.entry);
        entries_->push_back(trial.entry);
        sum.add(std::to_string(trial.checksum));
      });
      if (const std::optional<Error>& failure = trials[index].failure) reading.reject(*failure);
    }
  }
  checksum_ = sum.value();
}

std::function<View(int64_t, const Draw&)> PictureIndex::views() const {
  return [entries = entries_, steps = steps_](int64_t row, const Draw& draw) {
    return choose_view(steps, (*entries)[row].size, draw, row);
  };
}

bool PictureIndex::settle_depth(const std::string& name, const Reading& reading) const {
  const auto deep = std::ranges::find(entries(), true, &Entry::is_deep);
  const Encoding* known = reading.known(name);
  if (reading.picture_bits) return reading.picture_bits == 16;
  if (known == nullptr) return deep != entries().end();
  if (!known->is_deep && deep != entries().end())
    reading.warn(
        fmt::format("pictures with 16 bits, such as {}, are cut to the 8 bits of those trained on. "
                    "'picture_bits: 16' in the data block keeps all their levels",
                    deep->file));
  return known->is_deep;
}

Field PictureIndex::pictures(const std::string& name, const std::filesystem::path& folder,
                             const Reading& reading) const {
  const std::optional<Extent> fixed = fixed_size(steps_);
  const Extent size = fixed.value_or(entries().empty() ? Extent{1, 1} : entries()[0].size);
  for (const Entry& entry : entries()) {
    if (fixed || entry.size == size) continue;
    throw reading.discreet(error(Code::shape, "{} is {} x {}, but {} is {} x {}", entry.file,
                                 entry.size.width, entry.size.height, entries()[0].file, size.width,
                                 size.height)
                               .hint("give all one size, as with transforms: [{type: resize, size: 64}]"));
  }
  const bool is_deep = settle_depth(name, reading);
  const auto load = [is_deep, entries = entries_, views = views(), most_pixels = reading.most_pixels,
                     discreet = reading.discretion()](int64_t row, const Draw& draw, const Tensor& out) {
    const View view = views(row, draw);
    // With twice the result's pixels left, the decoder's coarser shrinking hardly shows.
    const double shrink = std::min((view.shown[2] - view.shown[0]) / static_cast<double>(view.size.width),
                                   (view.shown[3] - view.shown[1]) / static_cast<double>(view.size.height)) /
                          2;
    try {
      const std::string& file = (*entries)[row].file;
      const DecodedPicture decoded =
          decode_file(file, read_text_file(file, kMostFileBytes), most_pixels, shrink, is_deep);
      if (decoded.full_size != view.source)
        throw error(Code::data, "{} has changed since the run began", file);
      render(view, decoded.picture, out);
    } catch (const Error& failure) {
      throw discreet(failure);
    }
  };
  return {name,
          Tensor({is_deep ? DType::f32 : DType::u8, {std::ssize(entries()), 3, size.height, size.width}},
                 nullptr),
          true,
          folder,
          reading.where,
          "",
          {.kind = Encoding::Kind::picture_files, .steps = steps_, .is_deep = is_deep},
          load,
          checksum_};
}

}  // namespace baton
