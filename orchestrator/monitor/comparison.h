// Several runs side by side: the settings that differ, each run's figures, and their mean and spread over
// seeds.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include "baton/engine/base/spelling.h"
#include "baton/orchestrator/records/run_log.h"

namespace baton {

class Comparison {
 public:
  struct Run {
    std::string name;
    /// The folder need not hold a run.
    std::filesystem::path folder;
    /// One for each key.
    Names settings;
    /// Why its figures do not count, whatever its folder says.
    std::string failure;
  };

  /// Runs whose settings differ only in `seed` form a group.
  Comparison(Names keys, const std::vector<Run>& runs);
  /// Takes the keys and names from the runs' experiments and paths.
  static Comparison of(const std::vector<std::filesystem::path>& folders);

  /// For render_page.
  Json page_data() const;
  std::string runs_csv() const;
  std::string groups_csv() const;
  /// The groups, with the main figures.
  void print() const;

 private:
  using Figures = std::map<std::string, double>;
  struct Row {
    Names settings;
    Json view;
    /// Empty unless the run has finished.
    Figures figures;
  };
  struct Group {
    Names settings;
    std::vector<size_t> rows;
    int64_t finished = 0;
    Figures means;
    /// Sample standard deviations, which need two runs.
    Figures spreads;
  };

  void add(const Run& run);
  void sum_up(Group& group) const;
  Names without_seed(const Names& cells) const;

  Names keys_;
  /// The figures that any run has.
  Names figures_;
  std::vector<Row> rows_;
  std::vector<Group> groups_;
};

}  // namespace baton
