#include "baton/agent/host/selftest.h"

#include <fmt/ranges.h>
#include <unistd.h>
#include "baton/agent/host/flags.h"
#include "baton/engine/backends/cpu/cpu_backend.h"
#include "baton/engine/backends/selftest/backend_check.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/base/units.h"
#include "baton/engine/platform/cores.h"
#include "baton/engine/platform/system.h"
#include "baton/engine/primitives/ops.h"
#include "baton/engine/runtime/profiler.h"
#include "baton/protocol/transport/sockets.h"

namespace baton {
namespace {

void show(std::string_view what, const std::string& value) {
  fmt::print("{:<13}{}\n", what, value);
  std::fflush(stdout);
}

void show_features() {
  show("baton-agent", BATON_VERSION);
  show("cores", fmt::format("{}, of which {} fast", available_cores(),
                            std::min<size_t>(fast_cores().size(), available_cores())));
  show("memory", fmt::format("{}, of which {} free, in pages of {}",
                             format_bytes(static_cast<double>(physical_memory_bytes())),
                             format_bytes(static_cast<double>(available_memory_bytes())),
                             format_bytes(static_cast<double>(sysconf(_SC_PAGESIZE)))));
  Sensors sensors = read_sensors();
  const std::string none = "cannot be read";
  show("battery", sensors.contains("battery") ? fmt::format("{:.0f}%", 100 * sensors["battery"]) : none);
  show("plugged in", sensors.contains("plugged") ? (sensors["plugged"] > 0 ? "yes" : "no") : none);
  const std::optional<ThermalZone> zone = hottest_zone();
  show("temperature", zone ? fmt::format("{:.0f} °C, in the zone '{}'", zone->celsius, zone->type) : none);
  const Network network(KeyPair::generate());
  show("links", "CURVE");
}

void show_speed(Backend& backend, int threads) {
  const int64_t side =
      backend.memory() == nullptr || backend.processor().find("simulated") != std::string::npos ? 256 : 1024;
  Builder builder;
  ops::matmul(builder.input("a", {DType::f32, {2 * side, side}}),
              builder.input("b", {DType::f32, {side, side}}));
  const Graph& graph = builder.graph();
  const auto timing = Profiler(backend, SIZE_MAX).time(graph, graph.nodes.back(), 200);
  show("speed",
       fmt::format("{:.1f} GFLOP/s in a product of {} x {} x {}, with {} thread(s)",
                   4 * std::pow(side, 3) / timing.value().least_s / 1e9, 2 * side, side, side, threads));
  if (backend.name() != "cpu") return;
  show("peak",
       fmt::format("{:.1f} GFLOP/s in float32 and {:.1f} in bf16, on one core",
                   cpu::measure_peak(Precision::float32) / 1e9, cpu::measure_peak(Precision::bf16) / 1e9));
}

/// The simulated GPU has the plainest kernels, and shares no loop with the CPU's.
bool is_right(Backend& backend) {
  const std::unique_ptr<Backend> reference =
      make_backend(backend.memory() == nullptr ? "simulated" : "eigen", 1);
  for (const std::string& path : reference->fast_paths()) reference->withhold(path);
  const BackendCheck check = check_backend(backend, *reference);
  for (const auto& [primitive, why] : check.failures) show("WRONG", primitive + ": " + why);
  if (!check.fatal.empty()) show("WRONG", check.fatal);
  for (const auto& [path, why] : check.wrong_paths) show("WRONG", path + ": " + why);
  for (const std::string& notice : backend.take_notices()) show("notice", notice);
  Names paths = backend.fast_paths();
  std::erase_if(paths, [&](const std::string& path) { return check.wrong_paths.contains(path); });
  if (!paths.empty()) show("fast paths", fmt::format("{}", fmt::join(paths, ", ")));
  show("kernels", fmt::format("{} checked, {}", check.kernels, check.passes() ? "all right" : "some wrong"));
  if (backend.name() != "cpu") return check.passes();
  Checksum all;
  for (const std::string& line : case_checksums(backend)) all.add(line);
  show("checksum", all.text());
  return check.passes();
}

}  // namespace

int selftest(Names words) {
  CLI::App app("Prints this device's features and speed, and checks its kernels.", "baton-agent selftest");
  std::string asked = "auto";
  int gpu = 0;
  app.add_option("--backend", asked, "The one to check (default: the CPU's, and a GPU if there is one)")
      ->type_name("NAME");
  app.add_option("--gpu", gpu, "Which GPU")->check(CLI::Range(0, 1023));
  if (!parse_flags(app, std::move(words))) return 0;
  show_features();
  const std::vector<int> cores = fast_cores();
  keep_to(cores);
  bool passes = true;
  for (const std::string& name : asked == "auto" ? Names{"auto", "cuda"} : Names{asked}) {
    std::unique_ptr<Backend> backend;
    try {
      backend = make_backend(name, static_cast<int>(cores.size()), gpu);
    } catch (const Error& failure) {
      if (name == asked) throw;
      show("GPU", fmt::format("none: {}", failure.what()));
      continue;
    }
    show("back end", fmt::format("{} on {}", backend->name(), backend->processor()));
    show("arithmetic", backend->arithmetic());
    passes = is_right(*backend) && passes;
    if (passes) show_speed(*backend, static_cast<int>(cores.size()));
  }
  return passes ? 0 : 1;
}

}  // namespace baton
