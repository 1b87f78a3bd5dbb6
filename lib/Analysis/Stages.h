#ifndef SHARDOPT_ANALYSIS_STAGES_H
#define SHARDOPT_ANALYSIS_STAGES_H

#include "Analysis/Target.h"

namespace shardopt {

/// The pipeline stage of every node.
class Stages {
public:
  /// An unmarked op takes the latest stage of its operands, or a later one if that sends less.
  static Stages infer(const Graph &graph, const Target &target);

  /// Nothing for a node that every stage which needs it has for itself: an unmarked argument, and
  /// an unmarked op that depends on constants and parameters alone. A marked parameter is likewise
  /// held, not received, by each later stage that uses it.
  std::optional<int64_t> get(NodeId node) const;

  /// One more than the highest stage; 1 if nothing is marked.
  int64_t getCount() const { return count; }

  /// One more than the highest mark. It is below the count if the target interleaves the stages:
  /// round `r` of the stage marked `s` is then the stage `r * period + s`.
  int64_t getPeriod() const { return period; }

  /// Whether `use` reads a tensor that another stage computes.
  bool crosses(const Graph &graph, TensorId tensor, Use use) const;

private:
  std::vector<int32_t> stages;
  int64_t count = 1, period = 1;
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_STAGES_H
