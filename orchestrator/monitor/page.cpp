#include "baton/orchestrator/monitor/page.h"

#include "baton/engine/platform/file_lock.h"
#include "baton/orchestrator/monitor/activity.h"
#include "baton/orchestrator/records/run_folder.h"

namespace baton {

// From baton_embed.
std::string_view page_frame();
std::string_view page_style();
std::string_view page_chart_library();
std::string_view page_parts();
std::string_view page_charts();
std::string_view page_run();
std::string_view page_comparison();
std::string_view page_audit();
std::string_view page_main();

namespace {

/// The busiest of several working devices. Empty if there is none, or if even that one mostly waits.
std::string bottleneck(const Json& devices) {
  std::string busiest;
  double most = 0.25;
  int working = 0;
  for (const auto& [name, device] : devices.items()) {
    if (device.value("state", "") != "working") continue;
    ++working;
    if (const Json busy = device.value("busy", Json()); busy.is_number() && busy > most) {
      most = busy;
      busiest = name;
    }
  }
  return working > 1 ? busiest : "";
}

/// JSON for a <script> element. Each '<' is escaped, so that no text in it can end the element.
std::string for_script(const Json& data) {
  std::string text;
  for (const char character : dump(data)) {
    if (character == '<') {
      text += "\\u003c";
    } else {
      text += character;
    }
  }
  return text;
}

}  // namespace

Json run_view(const std::string& name, const History& history, Json activity, const Json& summary,
              bool is_alive) {
  Json view = history.view(summary, is_alive);
  view["name"] = name;
  for (const auto& [device, entry] : view["devices"].items()) {
    if (const Json& measured = activity["devices"][device]; measured.is_object()) entry.update(measured);
  }
  for (const char* key : {"steps", "samples_per_s", "step_s", "links", "timeline", "classes"})
    view[key] = activity[key];
  for (const char* key : {"samples_per_s", "inexact_because", "stopped_early"}) {
    if (summary.contains(key)) view[key] = summary[key];
  }
  // With keep_best, the last evaluation is not that of the weights.
  if (const Json models = summary.value("models", Json::object());
      models.size() == 1 && models.front().contains("validation"))
    view["validation"] = models.front()["validation"];
  view["bottleneck"] = bottleneck(view["devices"]);
  return view;
}

Json read_run_view(const std::filesystem::path& folder, const std::string& name) {
  try {
    return run_view(name, History::read(folder), Activity::read(folder), RunFolder::read_summary(folder),
                    FileLock::is_held(RunFolder::lock_file(folder)));
  } catch (const Json::exception& failure) {
    throw error(Code::data, "the records of the run in {} are malformed: {}", folder.string(),
                failure.what());
  }
}

std::string run_name(const std::filesystem::path& folder) {
  const std::filesystem::path path = std::filesystem::absolute(folder).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

std::string render_page(const Json& data) {
  return fmt::format(fmt::runtime(page_frame()), fmt::arg("style", page_style()),
                     fmt::arg("data", for_script(data)), fmt::arg("library", page_chart_library()),
                     fmt::arg("script", fmt::format("{}{}{}{}{}{}", page_parts(), page_charts(), page_run(),
                                                    page_comparison(), page_audit(), page_main())));
}

}  // namespace baton
