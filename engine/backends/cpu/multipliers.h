// Chooses the inner loops for an instruction set.
#pragma once

#include "baton/engine/backends/cpu/isa.h"
#include "baton/engine/backends/cpu/narrow_routines.h"
#include "baton/engine/backends/cpu/routines.h"

namespace baton::cpu {

const NarrowRoutines& narrow_routines_for(Isa widest);
const Routines& routines_for(Isa widest);

/// The processor's own instructions, if the system allows them and they prove to give the bits of the
/// float32 ones. Otherwise those.
const Multiplier& bf16_multiplier(Isa widest);

}  // namespace baton::cpu
