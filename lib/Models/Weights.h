#ifndef SHARDOPT_MODELS_WEIGHTS_H
#define SHARDOPT_MODELS_WEIGHTS_H

// The parameters of a config's model, with the names, shapes and layouts that its code gives them,
// and the plan and the graph that follow from them.

#include "Models/Config.h"
#include "Plan/Plan.h"

namespace shardopt::models {

struct Weight {
  Part part;
  std::string name;
  llvm::SmallVector<int64_t, 3> shape;
  /// The dimension that tensor parallelism splits, or -1. Experts are split on dimension 0.
  int tensorDim = -1;
  /// The size whose line stands for this weight in messages.
  llvm::StringRef setting = "hidden_size";
  bool isBias = false;
  /// Stored as [in, out], not as [out, in].
  bool isTransposed = false;

  bool isExpert() const { return part >= Part::ExpertGate; }
  int64_t countElements() const { return llvm::product_of(shape); }
};

std::vector<Weight> listLayerWeights(const Model &model, int64_t layer);
/// Those before and after the layers. A tied head is left out.
std::vector<Weight> listOuterWeights(const Model &model);
std::vector<Weight> listWeights(const Model &model);
int64_t countParameters(const Model &model);

/// `pp`, `dp`, `cp` and `mp`, the last being the fastest. `pp` and `cp` are left out at size 1.
Mesh makeMesh(const Degrees &degrees);

/// The parts of `dp`, `cp` and `mp` that experts are dealt out over, and the parts that are left.
struct ExpertAxes {
  std::vector<CutSpec> experts, restOfData, restOfSequence;
};
ExpertAxes findExpertAxes(const Config &config);

/// Before the optimizer shards it further.
LayoutSpec getLayout(const Config &config, const Weight &weight);

/// The layout of the checkpoints that a checked config's job saves, or nothing after logging why
/// not.
std::optional<Plan> makeCheckpointPlan(const Config &config, MessageLog &log);

/// The forward pass and the loss of a config's model on `batch` sequences, as MLIR text whose
/// locations are the config's lines. It has the config's mesh, layouts and stages; for a
/// config without degrees it has only names, for a plan to go by.
std::string writeGraph(const Config &config, int64_t batch);

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_WEIGHTS_H
