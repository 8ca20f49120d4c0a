#include "baton/engine/backends/gpu/fusion/functions.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <ranges>

namespace baton::gpu {
namespace {

int64_t power_of_two_from(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

/// The floats in which one lane takes its sums.
int64_t sum_floats(const Graph& graph, const Group& group) {
  int64_t floats = 0;
  for (const int member : group.members)
    floats += reducer_of(graph.nodes[member]).empty() ? 0 : reducer_floats(graph.nodes[member]);
  return floats;
}

/// How many neighbouring elements a thread takes at a time: 16 bytes of them, if the shape and the registers
/// allow.
int lanes_of(const FusibleNodes& nodes, const Group& group) {
  constexpr int64_t kMostSumFloats = 56;
  constexpr int64_t kFewElements = 1 << 16;
  const Graph& graph = nodes.graph();
  const Domain& domain = group.domain;
  int64_t lanes = 4;
  for (const int member : group.members) {
    const Node& node = graph.nodes[member];
    // Its code is long, and longer for each lane.
    if (node.inputs.size() > 4 && nodes.counts_as_within(domain.elements(), kFewElements - 1)) return 1;
    const auto reads_narrow = [&](const Read& read) { return is_narrow(graph.type(read.tensor).dtype); };
    if (is_narrow(graph.type(node.outputs[0]).dtype) ||
        std::ranges::any_of(nodes.reads(member), reads_narrow))
      lanes = 8;
  }
  if (domain.kind == Domain::Kind::map) {
    // Fewer threads would leave most of a GPU idle, and the kernel would take as long as one of them.
    constexpr int64_t kFewestThreads = 1 << 15;
    while (lanes > 1 && nodes.counts_as_within(domain.elements(), lanes / 2 * kFewestThreads)) lanes /= 2;
    return static_cast<int>(std::gcd(lanes, domain.elements()));
  }
  if (domain.kind == Domain::Kind::rows) return static_cast<int>(std::gcd(lanes, domain.axes.length));
  lanes = std::gcd<int64_t>(4, domain.axes.inner);
  while (lanes > 1 && lanes * sum_floats(graph, group) > kMostSumFloats) lanes /= 2;
  return static_cast<int>(lanes);
}

class FunctionWriter {
 public:
  FunctionWriter(const FusibleNodes& nodes, const Grouping& grouping, const Group& group)
      : nodes_(nodes),
        graph_(nodes.graph()),
        group_(group),
        axes_(group.domain.axes),
        lanes_(lanes_of(nodes, group)),
        elements_(nodes, grouping, group, code_, lanes_) {}

  GroupFunction write() {
    if (group_.domain.kind == Domain::Kind::map) write_map();
    if (group_.domain.kind == Domain::Kind::rows) write_rows();
    if (group_.domain.kind == Domain::Kind::columns) write_columns();
    function_.body = code_.text();
    function_.parameters = elements_.parameters();
    return std::move(function_);
  }

 private:
  bool reduces(int member) const { return !reducer_of(graph_.nodes[member]).empty(); }
  bool takes_moments(int member) const { return graph_.nodes[member].primitive == &kMoments; }
  /// Whether it has one value for each sum, and not one for each term.
  bool is_of_results(int member) const {
    return reduces(member) ||
           graph_.type(graph_.nodes[member].outputs[0]).elements() != group_.domain.elements();
  }
  /// Names follow from a member's place in its group, so that equal groups have equal text.
  std::string sum_name(int member) const {
    return fmt::format("sum{}", std::ranges::lower_bound(group_.members, member) - group_.members.begin());
  }
  std::string term_of(int member, const std::string& base, int lane) {
    const Node& node = graph_.nodes[member];
    const Index index{base, lane, lanes_};
    return reducer_of(node) == "Sum" ? elements_.term(node.inputs[0], index)
                                     : elements_.value(node.inputs[0], index);
  }

  void write_map() {
    const int64_t count = group_.domain.elements();
    function_.blocks = ceil_div(count / lanes_, function_.threads);
    code_.line(fmt::format("const unsigned first = (block * {}U + thread_index()) * {}U;", function_.threads,
                           lanes_));
    code_.line(fmt::format("if (first >= {}U) return;", count));
    for (const int member : group_.members) elements_.store(member, {"first", 0, lanes_}, lanes_, "true");
  }

  /// By member: how many rounds of sums must be done before it has its value.
  std::map<int, int> rounds_before() const {
    std::map<int, int> rounds;
    for (const int member : group_.members) {
      int most = 0;
      for (const Read& read : nodes_.reads(member)) {
        const auto found = rounds.find(graph_.tensors[read.tensor].producer);
        if (found != rounds.end()) most = std::max(most, found->second);
      }
      rounds[member] = most + (reduces(member) ? 1 : 0);
    }
    return rounds;
  }

  /// Calls `write(first, exists)` for each run of lanes that a thread has in its row. In a short row the code
  /// is repeated for each, so that later rounds find the values in registers. A long row is read again.
  template <typename Write>
  void along_row(int64_t width, const Write& write) {
    constexpr int64_t kMostRepeats = 4;
    const int64_t stride = width * lanes_;
    const auto first_at = [&](const std::string& place) {
      std::string first = code_.let(fmt::format("row * {}U + {}", axes_.length, place));
      code_.know_parts(first, axes_.length, "row", place);
      return first;
    };
    if (axes_.length > kMostRepeats * stride) {
      code_.line("BATON_UNROLL(4)");
      code_.open(fmt::format("for (unsigned place = own; place < {}U; place += {}U)", axes_.length, stride));
      write(first_at("place"), std::string("true"));
      return code_.close();
    }
    for (int64_t start = 0; start < axes_.length; start += stride) {
      const std::string place = code_.let(fmt::format("own + {}U", start));
      const bool is_whole = start + stride <= axes_.length;
      const std::string exists = is_whole ? "true" : code_.let(fmt::format("{} < {}U", place, axes_.length));
      write(first_at(is_whole ? place : code_.let(fmt::format("{} ? {} : 0U", exists, place))), exists);
    }
  }

  void write_rows() {
    constexpr int64_t kWarp = 32;
    const int64_t packs = axes_.length / lanes_;
    const int64_t width =
        std::min<int64_t>(power_of_two_from(packs <= kWarp ? packs : ceil_div(packs, 2)), 512);
    function_.threads = static_cast<int>(std::max<int64_t>(width, 128));
    function_.blocks = ceil_div(axes_.outer * width, function_.threads);
    function_.shared_bytes =
        width > kWarp ? function_.threads / kWarp * static_cast<int64_t>(sizeof(float)) : 0;
    // Threads beyond the last row repeat it, since all must come to the exchanges.
    code_.line(fmt::format("const unsigned wanted = block * {}U + thread_index() / {}U;",
                           function_.threads / width, width));
    code_.line(fmt::format("const bool is_live = wanted < {}U;", axes_.outer));
    code_.line("const unsigned row = is_live ? wanted : 0U;");
    code_.line(fmt::format("const unsigned own = thread_index() % {}U * {}U;", width, lanes_));
    const std::map<int, int> rounds = rounds_before();
    const int last = std::ranges::max(rounds | std::views::values);
    for (int round = 0; round <= last; ++round) write_round(rounds, round, width);
  }

  /// Gives what can be known after this many rounds of sums, and takes the next sums.
  void write_round(const std::map<int, int>& rounds, int round, int64_t width) {
    std::vector<int> stored;
    std::vector<int> sums;
    for (const auto& [member, needed] : rounds) {
      const Node& node = graph_.nodes[member];
      if (reduces(member) && needed == round + 1) sums.push_back(member);
      if (needed != round) continue;
      if (!is_of_results(member)) {
        stored.push_back(member);
        continue;
      }
      if (reduces(member)) elements_.fix(node.outputs[0], {sum_name(member) + ".value()"});
      if (!leaves_lane(node))
        elements_.fix(node.outputs[0], {code_.let(elements_.value(node.outputs[0], {"row"}))});
      elements_.store(member, {"row"}, 1, "is_live && own == 0");
    }
    for (const int member : sums)
      code_.line(fmt::format("{} {};", reducer_of(graph_.nodes[member]), sum_name(member)));
    along_row(width, [&](const std::string& first, const std::string& exists) {
      for (const int member : sums) {
        for (int lane = 0; lane < lanes_; ++lane)
          code_.line(
              fmt::format("if ({}) {}.add({});", exists, sum_name(member), term_of(member, first, lane)));
      }
      for (const int member : stored)
        elements_.store(member, {first, 0, lanes_}, lanes_, "is_live && " + exists);
    });
    for (const int member : sums) code_.line(fmt::format("across_row<{}>({});", width, sum_name(member)));
  }

  /// A block is `across` threads wide and `down` high. The blocks of a tile of columns each take a part of
  /// it.
  struct ColumnLayout {
    int64_t across;
    int64_t down;
    int64_t tiles;
    int64_t parts;
    int64_t part_length;
  };

  ColumnLayout column_layout() const {
    // Enough to fill a large GPU. It follows from the shapes alone, since it decides the order of the sums.
    constexpr int64_t kBlocks = 512;
    constexpr int64_t kFewestTurns = 4;
    constexpr int64_t kMostPartsForThread = 8;
    const int64_t packs = group_.domain.results() / lanes_;
    int64_t across = std::min<int64_t>(power_of_two_from(packs), 32 / lanes_);
    while (across < function_.threads && 2 * (function_.threads / across) > axes_.length) across *= 2;
    const int64_t down = function_.threads / across;
    const int64_t tiles = ceil_div(packs, across);
    const int64_t parts = std::clamp<int64_t>(std::min(kBlocks / tiles, axes_.length / (down * kFewestTurns)),
                                              1, kMostPartsForThread * down);
    const int64_t part_length = ceil_div(ceil_div(axes_.length, parts), down) * down;
    return {across, down, tiles, ceil_div(axes_.length, part_length), part_length};
  }

  /// Returns the size of the type.
  int64_t declare_totals() {
    code_.open("struct alignas(16) Totals");
    std::string merges;
    // With the doubles first, it has no padding.
    std::vector<int> members = group_.members;
    std::ranges::stable_partition(members, [&](int member) { return takes_moments(member); });
    for (const int member : members) {
      if (!reduces(member)) continue;
      code_.line(fmt::format("{} {}[{}];", reducer_of(graph_.nodes[member]), sum_name(member), lanes_));
      merges += fmt::format(" merge_lanes({0}, other.{0});", sum_name(member));
    }
    code_.line(fmt::format("BATON_INLINE void merge(const Totals& other) {{{} }}", merges));
    code_.close();
    code_.line("totals;");
    const size_t bytes = aligned(sum_floats(graph_, group_) * lanes_ * sizeof(float), 16);
    code_.line(fmt::format("static_assert(sizeof(Totals) == {});", bytes));
    return static_cast<int64_t>(bytes);
  }

  void write_columns() {
    const auto [across, down, tiles, parts, part_length] = column_layout();
    const int64_t totals_bytes = declare_totals();
    function_.blocks = tiles * parts;
    function_.shared_bytes =
        16 + (totals_bytes * across * ((across >= 32 ? down : function_.threads / 32) - 1));
    function_.scratch_bytes = parts > 1 ? tiles * parts * across * totals_bytes : 0;
    function_.tickets = parts > 1 ? tiles : 0;
    code_.line(fmt::format("const unsigned tile = block % {0}U, part = block / {0}U;", tiles));
    code_.line(
        fmt::format("const unsigned wanted = (tile * {0}U + thread_index() % {0}U) * {1}U;", across, lanes_));
    code_.line(fmt::format("const bool is_live = wanted < {}U;", group_.domain.results()));
    code_.line("const unsigned result = is_live ? wanted : 0U;");
    code_.line(fmt::format("const unsigned column = result % {0}U, top = result / {0}U * {1}U;", axes_.inner,
                           axes_.length));
    code_.line(fmt::format("const unsigned begin = top + part * {}U;", part_length));
    code_.line(
        fmt::format("const unsigned end = formula::min(begin + {}U, top + {}U);", part_length, axes_.length));
    write_own_totals(across, down);
    code_.line(fmt::format("if (!down_columns<{}, {}, {}>(context, tile, part, totals) || !is_live) return;",
                           across, down, parts));
    write_column_results();
  }

  /// A thread goes down its lines of the part.
  void write_own_totals(int64_t across, int64_t down) {
    for (const int member : group_.members) {
      if (takes_moments(member)) code_.line(fmt::format("Distances {}[{}];", sum_name(member), lanes_));
    }
    // A short body waits for memory, unless several turns are under way at once.
    code_.line(group_.members.size() <= 16 ? "BATON_UNROLL(4)" : "BATON_UNROLL(1)");
    code_.open(fmt::format("for (unsigned line = begin + thread_index() / {}U; line < end; line += {}U)",
                           across, down));
    const std::string first = code_.let(fmt::format("line * {}U + column", axes_.inner));
    code_.know_parts(first, axes_.inner, "line", "column");
    for (const int member : group_.members) {
      if (!is_of_results(member)) elements_.store(member, {first, 0, lanes_}, lanes_, "is_live");
      if (!reduces(member)) continue;
      for (int lane = 0; lane < lanes_; ++lane)
        code_.line(fmt::format("{}{}[{}].add({});", takes_moments(member) ? "" : "totals.", sum_name(member),
                               lane, term_of(member, first, lane)));
    }
    code_.close();
    for (const int member : group_.members) {
      for (int lane = 0; lane < lanes_ && takes_moments(member); ++lane)
        code_.line(fmt::format("totals.{0}[{1}] = {0}[{1}].moments(1.0 / {2});", sum_name(member), lane,
                               axes_.length));
    }
  }

  void write_column_results() {
    for (const int member : group_.members) {
      const Node& node = graph_.nodes[member];
      const size_t sums = reduces(member) ? node.outputs.size() : 0;
      for (size_t output = 0; output < sums; ++output) {
        Names values;
        for (int lane = 0; lane < lanes_; ++lane)
          values.push_back(code_.let(
              fmt::format("totals.{}[{}].{}()", sum_name(member), lane, output == 0 ? "value" : "variance")));
        elements_.fix(node.outputs[output], values);
      }
      if (is_of_results(member)) elements_.store(member, {"result", 0, lanes_}, lanes_, "true");
    }
  }

  const FusibleNodes& nodes_;
  const Graph& graph_;
  const Group& group_;
  Middle axes_;
  int lanes_;
  CodeWriter code_;
  Elements elements_;
  GroupFunction function_;
};

}  // namespace

GroupFunction write_function(const FusibleNodes& nodes, const Grouping& grouping, const Group& group) {
  return FunctionWriter(nodes, grouping, group).write();
}

}  // namespace baton::gpu
