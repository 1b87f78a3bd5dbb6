#ifndef SHARDOPT_MODELS_READERS_READERS_H
#define SHARDOPT_MODELS_READERS_READERS_H

// Tells which framework a config is for, and reads it; see docs/configs.md.

#include "Models/Weights.h"

namespace shardopt::models {

/// Whether `text` is a config of any kind, well-formed or not.
bool isConfig(llvm::StringRef text);

/// Returns nothing after logging an error.
std::optional<Config> parseConfig(llvm::StringRef text, llvm::StringRef file, MessageLog &log,
                                  Severity refusal = Severity::Error);

/// The layout of the checkpoints that a config's job saves, or nothing after logging why not.
std::optional<Plan> readCheckpointPlan(llvm::StringRef text, llvm::StringRef file, MessageLog &log);

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_READERS_READERS_H
