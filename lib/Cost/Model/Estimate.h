#ifndef SHARDOPT_COST_MODEL_ESTIMATE_H
#define SHARDOPT_COST_MODEL_ESTIMATE_H

// Estimates a training step from a model's sizes, without its graph; see docs/search.md.

#include "Cost/Schedule/Simulator.h"
#include "Cost/Schedule/Training.h"
#include "Models/Config.h"

#include <array>
#include <map>

namespace shardopt::search {

/// What a step's time is spent on.
enum class Use : uint8_t { Compute, Recompute, Tensor, Context, Expert, Pipeline, Gradients };
inline constexpr llvm::StringLiteral kUseNames[] = {"compute", "recompute", "tensor",   "context",
                                                    "expert",  "pipeline",  "gradients"};

struct Times {
  std::array<double, std::size(kUseNames)> seconds = {};

  double &operator[](Use use) { return seconds[static_cast<size_t>(use)]; }
  double getTotal() const { return llvm::sum_of(seconds); }
  void add(const Times &other, double times = 1);
};

struct Estimate {
  /// On the busiest stage. Its waiting counts as `Pipeline`.
  Times times;
  /// Bytes on the fullest device. Of the activations, `layerActivations` are those of the layers.
  double state = 0, activations = 0, layerActivations = 0;

  double getMemory() const { return state + activations; }
};

class Estimator {
public:
  Estimator(const models::Config &config, const Cluster &cluster);

  /// Without `simulates`, the pipeline's waiting is a rule of thumb, good for sorting out choices.
  Estimate estimate(const models::Degrees &degrees, bool simulates = true);

  /// Sets `recompute` to the fewest layers with which each stage has at most `limit` bytes, or to
  /// all. Returns whether that is enough.
  bool fitRecompute(models::Degrees &degrees, double limit);

  /// The work of the head, in layers.
  double getHeadShare() const;
  /// The FLOPs of a step without recomputation, by which utilisation is measured.
  double countStepWork(const models::Degrees &degrees) const;

private:
  /// Elements, by how they are spread.
  struct Elements {
    double split = 0, whole = 0, experts = 0;
  };
  struct Piece;
  struct Stage;

  Piece describeLayer(const models::Degrees &degrees, bool hasExperts) const;
  Piece describeTable(const models::Degrees &degrees, bool isHead) const;
  std::vector<Stage> describeStages(const models::Degrees &degrees) const;
  /// For each stage, the most chunks whose activations it holds at one time.
  llvm::ArrayRef<int64_t> getInFlight(const models::Degrees &degrees);
  double getTokenWork(bool hasExperts, double attentionShare) const;

  const models::Config &config;
  const models::Model &model;
  Cluster cluster;
  /// Of a dense layer and of one with experts.
  Elements layers[2];
  std::map<std::array<int64_t, 3>, std::vector<int64_t>> inFlight;
};

} // namespace shardopt::search

#endif // SHARDOPT_COST_MODEL_ESTIMATE_H
