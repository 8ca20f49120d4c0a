// Sources of picture files: class folders, and Pascal VOC and COCO with their boxes.
#include <algorithm>
#include <sstream>
#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/annotations.h"
#include "baton/engine/data/pictures/picture_index.h"
#include "baton/engine/data/text_file.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/primitives/boxes.h"

namespace baton {
namespace {

using Path = std::filesystem::path;

bool is_there(const Path& name, const Reading& reading) {
  try {
    return std::filesystem::exists(reading.locate(name));
  } catch (const std::exception&) {
    return false;
  }
}

Field in_grey(Field field) {
  field.load = [colours = field](int64_t row, const Draw& draw, const Tensor& out) {
    const Tensor planes = colours.gather({&row, 1}, draw);
    with_storage_type(out.dtype(), [&]<typename T>(T /*zero*/) {
      const std::span<T> rgb = planes.values<T>();
      const std::span<T> grey = out.values<T>();
      const int rounding = std::is_integral_v<T> ? 500 : 0;
      for (size_t at = 0; at < grey.size(); ++at)
        grey[at] = static_cast<T>(((299 * rgb[at]) + (587 * rgb[grey.size() + at]) +
                                   (114 * rgb[(2 * grey.size()) + at]) + rounding) /
                                  1000);
    });
  };
  TensorType type = field.values.type();
  type.shape[1] = 1;
  field.values = Tensor(type, nullptr);
  return field;
}

struct Box {
  int64_t label = 0;
  Edges edges{};
  BoxKind kind = BoxKind::plain;
};

/// An annotation, with the file that it is in.
struct Scene {
  Annotation annotation;
  std::string origin;
};

/// Without those that have no width or no height, which a slip of the mouse leaves.
std::vector<Box> checked_boxes(const Annotation& annotation, const PictureIndex::Entry& picture,
                               const ClassIndex& classes, int64_t most) {
  // Tools round, so an edge may be this many pixels out.
  constexpr double kSlack = 1;
  if (!annotation.fault.empty()) throw Error(Code::data, annotation.fault);
  const auto [height, width] = picture.size;
  if (annotation.size.width > 0 && annotation.size != picture.size)
    throw error(Code::data, "it says that {} is {} x {}, but upright that is {} x {}", picture.file,
                annotation.size.width, annotation.size.height, width, height);
  if (std::ssize(annotation.objects) > most)
    throw error(Code::limit, "{} has {} boxes, and the limit is {}", picture.file, annotation.objects.size(),
                most)
        .hint("data.max_boxes sets the limit");
  std::vector<Box> boxes;
  for (const Annotation::Object& object : annotation.objects) {
    const auto [left, top, right, bottom] = object.edges;
    const bool is_inside = left >= -kSlack && top >= -kSlack &&
                           right <= static_cast<double>(width) + kSlack &&
                           bottom <= static_cast<double>(height) + kSlack;
    if (is_inside && (left == right || top == bottom)) continue;
    if (!is_inside || !(left < right && top < bottom))
      throw error(Code::data, "{} reaches from ({}, {}) to ({}, {}), which is {} {}, of {} x {}",
                  object.label, left, top, right, bottom, is_inside ? "no area in" : "outside", picture.file,
                  width, height);
    try {
      boxes.push_back({classes.of(object.name), object.edges, object.kind});
    } catch (const Error& failure) {
      throw failure.within(object.label);
    }
  }
  return boxes;
}

/// Of several with one name, the one in `folder`.
std::string picture_called(const std::string& stem, const Path& folder,
                           const std::multimap<std::string, std::string>& by_stem,
                           const std::string& stated) {
  Names found;
  for (auto [entry, end] = by_stem.equal_range(stem); entry != end; ++entry) found.push_back(entry->second);
  if (found.empty())
    throw error(Code::data, "there is no picture of that name, and none called '{}'", stated);
  Names near = found;
  std::erase_if(near, [&](const Path& file) {
    return file.lexically_normal() != (folder / file.filename()).lexically_normal();
  });
  if (near.size() > 1)
    std::erase_if(near, [&](const Path& file) { return file.filename() != Path(stated).filename(); });
  if (found.size() > 1 && near.size() != 1)
    throw error(Code::data, "its picture may be any of {}", quoted_list(found, 5));
  return found.size() == 1 ? found[0] : near[0];
}

Dataset with_boxes(const std::vector<Scene>& scenes, const Names& found_classes, const Path& origin,
                   Reading& reading) {
  const Names classes = reading.settle_classes(found_classes);
  const ClassIndex index(classes);
  Names files;
  for (const Scene& scene : std::span(scenes).first(std::min<int64_t>(reading.limit, std::ssize(scenes))))
    files.push_back(scene.annotation.picture);
  const auto boxes = std::make_shared<std::vector<std::vector<Box>>>();
  size_t empty_boxes = 0;
  const PictureIndex picture_index(
      files, reading.steps[kInputField], reading, [&](size_t place, const PictureIndex::Entry& picture) {
        try {
          boxes->push_back(checked_boxes(scenes[place].annotation, picture, index, reading.most_boxes));
          empty_boxes += scenes[place].annotation.objects.size() - boxes->back().size();
        } catch (const Error& failure) {
          throw failure.within(scenes[place].origin);
        }
      });
  if (empty_boxes > 0)
    reading.warn(fmt::format("{}: {} box(es) have no width or no height, and are left out", origin.string(),
                             empty_boxes));
  const auto is_real = [](const Box& box) { return box.edges[2] > 1 || box.edges[3] > 1; };
  if (std::ranges::none_of(*boxes,
                           [&](const std::vector<Box>& own) { return std::ranges::any_of(own, is_real); }))
    reading.warn(fmt::format("{} has no box of more than a pixel. Edges are in pixels, not from 0 to 1",
                             origin.string()));
  Checksum sum;
  for (const std::vector<Box>& own : *boxes) {
    for (const Box& box : own)
      sum.add(fmt::format("{} {}", box.label, static_cast<int>(box.kind)))
          .add(std::as_bytes(std::span(box.edges)));
    sum.add("end");
  }
  const auto load = [boxes, views = picture_index.views()](int64_t row, const Draw& draw, const Tensor& out) {
    const View view = views(row, draw);
    std::ranges::fill(out.values<float>(), -1.0F);
    float* next = out.values<float>().data();
    for (const Box& box : (*boxes)[row]) {
      const std::optional<Edges> moved = view.to_result(box.edges);
      if (!moved) continue;
      *next++ = static_cast<float>(box.label);
      *next++ = static_cast<float>(box.kind);
      for (const double edge : *moved) *next++ = static_cast<float>(edge);
    }
  };
  return {{picture_index.pictures(kInputField, origin, reading),
           {kBoxesField,
            Tensor({DType::f32, {std::ssize(*boxes), reading.most_boxes, kBoxWidth}}, nullptr),
            false,
            origin,
            reading.where,
            "",
            {Encoding::Kind::picture_files, classes},
            load,
            sum.value()}}};
}

Names voc_files(Setting& source, const Path& root, const Path& folder, Reading& reading) {
  const Setting* split = source.find("split");
  if (split == nullptr) return FileFinder(reading, {".xml"}).files_under(folder);
  std::istringstream lines(
      reading.read_text(reading.locate(root / "ImageSets/Main" / (split->text() + ".txt")), 1 << 28,
                        stated_text_encoding(source)));
  Names files;
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) files.push_back(folder / (std::string(trimmed(line)) + ".xml"));
  }
  return files;
}

/// A folder with train/ and test/ in it, each with the classes, is easily named in place of one of those.
void warn_of_parent_folder(const Path& root, const std::map<std::string, Names>& by_class,
                           const Reading& reading) {
  const auto is_part = [](const std::string& name) {
    const std::string lower = name.size() > 16 ? "" : lower_extension("x." + name);
    return std::ranges::any_of(
        Names{"train", "test", "val", "valid", "validation", "dev", "eval"},
        [&](const std::string& part) { return lower.ends_with(part) || lower.ends_with(part + "ing"); });
  };
  const Names names = keys_of(by_class);
  const auto parts = std::ranges::count_if(names, is_part);
  const auto is_nested = [&](const auto& entry) {
    return Path(entry.second[0]).parent_path() != root / entry.first;
  };
  // One such name alone may be a class, as a train is.
  if (2 * parts <= std::ssize(names) || (parts == 1 && std::ranges::none_of(by_class, is_nested))) return;
  reading.warn(
      fmt::format("the classes are the folders in {}, which are {}. If those hold the classes' folders, name "
                  "each as a source of its own, as in train: {{images: {}}}",
                  root.string(), quoted_list(names, 5),
                  (root / (by_class.contains("train") ? "train" : names[0])).string()));
}

/// Where the pictures of a COCO file are.
Path coco_folder(Setting& source, const CocoFile& file, const Reading& reading) {
  const Path name = source.at("coco").text();
  const Path here = name.parent_path();
  const std::string stem = name.stem();
  const std::string part = stem.substr(stem.rfind('_') + 1);
  std::vector<Path> folders = {here, here / "images", here / ".." / part, here / ".." / "images" / part,
                               here / ".." / "images"};
  if (const Setting* stated = source.find("images")) folders = {stated->text()};
  // A picture or two may just be missing.
  constexpr size_t kTried = 20;
  const auto tried = std::span(file.pictures).first(std::min(kTried, file.pictures.size()));
  for (const Path& folder : folders) {
    const auto is_in_it = [&](const Annotation& one) { return is_there(folder / one.picture, reading); };
    if (tried.empty() || std::ranges::any_of(tried, is_in_it)) return folder;
  }
  throw reading.discreet(error(Code::file, "{} names pictures such as '{}', which are not {}", name.string(),
                               tried[0].picture,
                               folders.size() == 1 ? "in " + folders[0].string() : "beside it")
                             .hint("name the folder that those names start from, as in 'images: FOLDER'"));
}

}  // namespace

Dataset read_class_folders(Setting& source, Reading& reading) {
  const Path root = source.at("images").text();
  FileFinder finder(reading, kPictureExtensions);
  std::map<std::string, Names> by_class;
  size_t most = 0;
  for (const std::string& name : finder.folders_in(root)) {
    Names files = finder.files_under(root / name);
    if (files.empty())
      reading.warn(fmt::format("the folder {} has no picture, so it makes no class", (root / name).string()));
    most = std::max(most, files.size());
    if (!files.empty()) by_class[name] = std::move(files);
  }
  finder.warn_of_passed();
  if (reading.trained == nullptr) warn_of_parent_folder(root, by_class, reading);
  if (by_class.empty() && reading.classes.empty())
    throw error(Code::data, "{} has no class folder with a picture", reading.locate(root).string())
        .hint("put each class's JPEG and PNG files in a folder with its name");
  // The classes take turns, so that `limit` keeps some of each.
  Names files;
  std::vector<const std::string*> folders;
  for (size_t turn = 0; turn < most; ++turn) {
    for (auto& [name, own] : by_class) {
      if (turn >= own.size() || std::ssize(files) == reading.limit) continue;
      files.push_back(std::move(own[turn]));
      folders.push_back(&name);
    }
  }
  const Names classes = reading.settle_classes(keys_of(by_class));
  const ClassIndex index(classes);
  Ints labels;
  const PictureIndex picture_index(files, reading.steps[kInputField], reading,
                                   [&](size_t place, const PictureIndex::Entry& picture) {
                                     try {
                                       labels.push_back(index.of(*folders[place]));
                                     } catch (const Error& failure) {
                                       throw failure.within(picture.file);
                                     }
                                   });
  const Path folder = reading.locate(root);
  return {{picture_index.pictures(kInputField, folder, reading),
           {kLabelField,
            Tensor::integers({std::ssize(labels)}, labels),
            false,
            folder,
            reading.where,
            "",
            {Encoding::Kind::picture_files, classes}}}};
}

Dataset read_voc(Setting& source, Reading& reading) {
  const Path root = source.at("voc").text();
  const auto inner = [&](const char* name) { return is_there(root / name, reading) ? root / name : root; };
  std::multimap<std::string, std::string> by_stem;
  for (const std::string& file : FileFinder(reading, kPictureExtensions).files_under(inner("JPEGImages")))
    by_stem.emplace(Path(file).stem(), file);
  std::vector<Scene> scenes;
  Names classes;
  for (const std::string& name : voc_files(source, root, inner("Annotations"), reading)) {
    try {
      const std::string origin = reading.locate(name);
      Annotation annotation = parse_voc(reading.read_text(origin, 1 << 24, stated_text_encoding(source)));
      // Files get renamed in pairs, so their own names are surer than the name inside.
      std::ranges::replace(annotation.picture, '\\', '/');
      const std::string stem = Path(by_stem.contains(Path(name).stem()) ? name : annotation.picture).stem();
      const Path folder =
          inner("JPEGImages") / Path(name).lexically_relative(inner("Annotations")).parent_path();
      annotation.picture = picture_called(stem, folder, by_stem, annotation.picture);
      std::ranges::copy(names_of(annotation.objects), std::back_inserter(classes));
      scenes.push_back({std::move(annotation), origin});
    } catch (const Error& failure) {
      reading.reject(failure.within(name));
    }
  }
  if (source.find("split") == nullptr && by_stem.size() > scenes.size())
    reading.warn(fmt::format("passed over {} picture(s) in {} that have no annotation",
                             by_stem.size() - scenes.size(), root.string()));
  return with_boxes(scenes, classes, reading.locate(root), reading);
}

Dataset read_coco(Setting& source, Reading& reading) {
  const Path name = source.at("coco").text();
  const Path origin = reading.locate(name);
  CocoFile file;
  try {
    file = read_coco_file(origin);
  } catch (const Error& failure) {
    throw failure.code() == Code::file ? failure : reading.discreet(failure);
  }
  // Tools on Windows write its paths.
  for (Annotation& annotation : file.pictures) std::ranges::replace(annotation.picture, '\\', '/');
  const Path folder = coco_folder(source, file, reading);
  std::vector<Scene> scenes;
  for (Annotation& annotation : file.pictures) {
    annotation.picture = folder / annotation.picture;
    scenes.push_back({std::move(annotation), origin});
  }
  return with_boxes(scenes, file.classes, origin, reading);
}

NewSamples read_new_pictures(const std::string& name, const Field& like, Reading& reading) {
  const Path place = reading.locate(name);
  const bool is_folder = std::filesystem::is_directory(place);
  FileFinder finder(reading, kPictureExtensions);
  Names files = is_folder ? finder.files_under(name) : Names{name};
  finder.warn_of_passed();
  PictureSteps steps = like.encoding.steps;
  const Shape& shape = like.values.shape();
  if (!fixed_size(steps))
    steps.insert(steps.begin(), {PictureStep::Kind::resize, {shape.at(2), shape.at(3)}});
  NewSamples samples;
  const PictureIndex picture_index(
      files, steps, reading, [&](size_t index, const PictureIndex::Entry& picture) {
        samples.names.push_back(is_folder ? Path(files[index]).lexically_relative(name)
                                          : Path(name).filename());
        samples.files.emplace_back(picture.file);
        samples.sizes.push_back(picture.size);
      });
  samples.field = picture_index.pictures(like.name, place, reading);
  if (shape.at(1) == 1) samples.field = in_grey(samples.field);
  return samples;
}

}  // namespace baton
