#include "baton/agent/shell/run_state_folder.h"

#include <unistd.h>

#include "baton/engine/base/checksum.h"
#include "baton/engine/data/pictures/checked_pictures.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/platform/system.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

KeyPair load_keys(const std::filesystem::path& state) {
  try {
    make_folder(state);
    if (access(state.c_str(), W_OK) != 0)
      throw error(Code::file, "cannot write to {}: {}", state.string(), errno_text());
    return KeyPair::load_or_create(state / "key");
  } catch (const Error& failure) {
    throw Error(Code::file, failure.what())
        .hint("give the agent a folder that it may write to, with --state DIR");
  }
}

RunSetup set_up_run(DeviceLimits limits, const std::filesystem::path& state, const KeyPair& keys,
                    const Token& token) {
  const Checksum run = Checksum().add(token.orchestrator_key);
  limits.shares = state / "shares" / run.text();
  limits.times = state / "kernel-times";
  limits.checked_pictures = state / kCheckedPicturesFile;
  limits.weights = state / kWeightCacheFolder;
  limits.secret = keys.derive("noise " + token.orchestrator_key);
  limits.privacy_secret = Secret::from(keys.secret_key).derive("privacy " + token.orchestrator_key);
  limits.agree_with = [keys, run = token.orchestrator_key](const std::string& key) {
    return Secret::from(Seal(keys, key).shared_key()).derive("privacy " + run);
  };
  limits.record = state / "runs" / run.text();
  const auto log =
      limits.owner.folders.empty() ? nullptr : std::make_shared<OwnerLog>(limits.record / kOwnerLogFile);
  if (log) limits.note = [log](const std::string& event, const Permissions& what) { log->note(event, what); };
  return {std::move(limits), log};
}

}  // namespace baton
