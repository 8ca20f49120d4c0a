// The readers of an experiment's sections. Each fills its part of the Experiment from `experiment.document`,
// and may rely on those listed before it.
#pragma once

#include "baton/orchestrator/experiment/experiment.h"

namespace baton {

/// The version, the seed, and the names of the sections.
void read_header(Experiment& experiment);
void read_data(Experiment& experiment, const std::filesystem::path& folder);
void read_training(Experiment& experiment);
void read_model(Experiment& experiment, const std::filesystem::path& folder);
void read_losses(Experiment& experiment);
void read_devices(Experiment& experiment);
void read_placement(Experiment& experiment);
void read_recovery(Experiment& experiment);
void read_faults(Experiment& experiment);

/// Resolves a path against `folder` and writes it back, so that the stored experiment runs from anywhere.
std::filesystem::path read_path(Setting& setting, const std::filesystem::path& folder);

/// Names of models and devices become file names and metric labels, so they are kept plain.
void check_plain_name(const Setting& entry, std::string_view what);

/// Throws unless the setting names one of the devices.
void check_device_name(const Experiment& experiment, const Setting& name);

/// The size of the first micro-batch. Shapes in messages are shown for it.
int64_t example_samples(const Experiment& experiment);

}  // namespace baton
