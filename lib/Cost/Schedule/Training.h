#ifndef SHARDOPT_COST_SCHEDULE_TRAINING_H
#define SHARDOPT_COST_SCHEDULE_TRAINING_H

// What training adds to a forward pass, beside its activations.

#include "Cost/Schedule/Cluster.h"

namespace shardopt {

enum class Optimizer : uint8_t { SGD, Momentum, Adam };
inline constexpr llvm::StringLiteral kOptimizerNames[] = {"sgd", "momentum", "adam"};

/// What the replicas of a parameter divide among them. Each level includes those before it.
enum class OptimizerSharding : uint8_t { None, State, Gradients, Parameters };
inline constexpr llvm::StringLiteral kOptimizerShardingNames[] = {"none", "state", "gradients",
                                                                  "parameters"};

struct Training {
  Optimizer optimizer = Optimizer::Adam;
  OptimizerSharding sharding = OptimizerSharding::None;
  /// Each layer keeps only its inputs, and runs forward again in the backward pass.
  bool recompute = false;

  friend bool operator==(Training, Training) = default;
};

/// Bytes on one device.
struct ModelState {
  double parameters = 0, gradients = 0, optimizer = 0;

  double getTotal() const { return parameters + gradients + optimizer; }
};

/// The state for `elements` of a parameter that `replicas` devices hold alike. A gradient has its
/// parameter's type. Moments have at least 4 bytes, as has the master copy of a narrower parameter.
ModelState estimateModelState(Training training, double elements, double elementBytes,
                              int64_t replicas);

/// A collective over the replicas, once per step.
struct GradientExchange {
  Collective kind;
  double operandBytes;
};

/// What keeps `bytes` of parameters equal on their replicas.
llvm::SmallVector<GradientExchange, 3> getGradientExchanges(Training training, double bytes,
                                                            int64_t replicas);

} // namespace shardopt

#endif // SHARDOPT_COST_SCHEDULE_TRAINING_H
