#ifndef SHARDOPT_CONFIG_RULES_H
#define SHARDOPT_CONFIG_RULES_H

// What MindFormers and MindSpore ask of a config's degrees.

#include "Config/Config.h"

#include <functional>

namespace shardopt::config {

struct Fault {
  Message message;
  /// The edit that mends it, unless that takes other degrees.
  std::function<void(Degrees &)> repair = {};
  /// A size of the model that is likely to blame, and the next one that divides.
  struct Resize {
    llvm::StringRef setting;
    int64_t Model::*member;
    int64_t value;
  };
  std::optional<Resize> resize = {};
};

/// Logs the faults of the sizes among themselves, and returns the settings that are to blame.
llvm::StringSet<> checkModel(const Config &config, MessageLog &log);

/// The faults of `degrees` on `devices`, without their fixes. Sizes in `excused` are not checked.
std::vector<Fault> findFaults(const Config &config, const Degrees &degrees, int64_t devices,
                              const llvm::StringSet<> &excused = {});

/// Makes the edits that follow from the degrees. Returns whether no error is left.
bool settle(const Config &config, Degrees &degrees, int64_t devices,
            const llvm::StringSet<> &excused = {});

/// Visits each way to make `devices` of data, tensor, pipeline, context and expert degrees.
void forEachMesh(const Config &config, int64_t devices,
                 llvm::function_ref<void(const Degrees &)> visit);

/// Logs every finding with its fix, and returns whether there is no error. With `repairs`, the
/// fixes are made in `config` and reported as warnings.
bool checkConfig(Config &config, std::optional<int64_t> devices, bool repairs, MessageLog &log);

int64_t countStagedLayers(const Config &config);
/// The layers in each chunk, in the order in which they run; chunk `c` is on stage `c mod stages`.
std::vector<int64_t> countChunkLayers(const Config &config, const Degrees &degrees);
/// The `offset` that gives the chunks these layers.
Table makeOffset(llvm::ArrayRef<int64_t> counts, int64_t stages);

/// A key as a config has it.
struct Setting {
  /// `parallel.pipeline_config`, or empty at the top level.
  llvm::StringRef section;
  llvm::StringRef key;
  /// Empty if the key is left out.
  std::string value;
};
std::vector<Setting> listSettings(const Config &config, const Degrees &degrees);

} // namespace shardopt::config

#endif // SHARDOPT_CONFIG_RULES_H
