#include "baton/agent/worker/sum_member.h"

#include <fmt/ranges.h>

#include <iterator>
#include <sstream>

#include "baton/agent/worker/tell.h"
#include "baton/engine/formats/file.h"

namespace baton {
namespace {

constexpr std::string_view kSurvivorsHeader = "baton-survivors-1";

}  // namespace

SumMember::SumMember(const DeviceLimits& limits, const std::string& lineage)
    : secret_(limits.privacy_secret.derive("sums")),
      folder_(folder_of_run(limits.shares, lineage) / "survivors") {}

std::vector<int> SumMember::survivors_of(int64_t first_step) const {
  const std::filesystem::path file = folder_ / std::to_string(first_step);
  if (!std::filesystem::exists(file)) return {};
  std::istringstream words(read_text_file(file, 1 << 20));
  std::string header;
  words >> header;
  std::vector<int> survivors{std::istream_iterator<int>(words), {}};
  if (header != kSurvivorsHeader || survivors.empty() || !words.eof())
    throw error(Code::data, "{} is damaged, so it cannot tell for whom it has unmasked that round",
                file.string());
  return survivors;
}

bool SumMember::commit(const SumStep& step) const {
  if (const std::vector<int> known = survivors_of(step.first_step); !known.empty())
    return known == step.survivors;
  make_folder(folder_);
  write_text_file(folder_ / std::to_string(step.first_step),
                  fmt::format("{}\n{}\n", kSurvivorsHeader, fmt::join(step.survivors, " ")));
  return true;
}

std::string SumMember::answer(const SumStep& step,
                              const std::function<std::string(const Masks&)>& hide) const {
  const SumParty party(secret_, step);
  switch (step.kind) {
    case SumStep::Kind::keys: {
      const std::vector<int> survivors = survivors_of(step.first_step);
      return party.keys().append(reinterpret_cast<const char*>(survivors.data()),
                                 survivors.size() * sizeof(int));
    }
    case SumStep::Kind::shares:
      return party.shares();
    case SumStep::Kind::masked:
      return hide(party.masks());
    case SumStep::Kind::reveal:
      break;
  }
  std::string revealed = party.reveal();
  if (commit(step)) return revealed;
  tell(fmt::format("it refuses to unmask the round from step {} again, for other clients than before",
                   step.first_step));
  return "";
}

}  // namespace baton
