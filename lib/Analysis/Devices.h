#ifndef SHARDOPT_ANALYSIS_DEVICES_H
#define SHARDOPT_ANALYSIS_DEVICES_H

#include "Analysis/Graph.h"

namespace shardopt {

/// The mesh that one entry function runs on, and its pipeline.
struct Devices {
  /// Reports a missing, second or unfit mesh. `mesh` is then a single device.
  static Devices find(const Graph &graph, FindingList &findings);

  /// Null if there is no mesh.
  MeshOp op;
  Mesh mesh;
  /// Null if there is no pipeline, or a faulty one.
  PipelineAttr pipeline;
  /// Of size 1 if there is no pipeline.
  Cut pipelineAxis;
  /// The axes over one stage's devices, in mesh order.
  Cuts stageAxes;

  int64_t getStageDevices() const { return countDevices(stageAxes); }
  int64_t getMicroBatches() const { return pipeline ? pipeline.getMicroBatches() : 1; }
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_DEVICES_H
