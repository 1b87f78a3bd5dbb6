#ifndef SHARDOPT_MODELS_GRAPH_H
#define SHARDOPT_MODELS_GRAPH_H

#include "Models/Config.h"

namespace shardopt::models {

/// The forward pass and the loss of a config's model on `batch` sequences, as MLIR text whose
/// locations are the config's lines. It has the config's mesh, layouts and stages; for a
/// config without degrees it has only names, for a plan to go by.
std::string writeGraph(const Config &config, int64_t batch);

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_GRAPH_H
