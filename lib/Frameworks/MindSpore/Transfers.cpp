// The collectives and sends that MindSpore inserts for a tensor.

#include "Report/Transfers.h"
#include "Frameworks/MindSpore/Target.h"

using namespace mlir;

namespace shardopt::ms {

/// MindSpore ends each reduction at its op, sends a slice as it is, and then redistributes it.
void addTransfers(const Workload &workload, TensorId id, std::vector<Transfer> &all) {
  const Graph &graph = workload.graph;
  const Tensor &tensor = graph.tensor(id);
  const NodeWork &producer = workload.nodes[tensor.producer];
  // Every device has all of what the compiler folds.
  if (producer.stages.empty() || graph.node(tensor.producer).isConstant)
    return;
  const Layout &produced = workload.getProducedLayout(id);
  Layout held = produced.withoutPartial();
  int32_t home = producer.stages.front();
  if (produced.isPartial()) {
    Collective kind = Collective::AllReduce;
    // An out_strategy asks for a part of the sum only.
    if (tensor.uses.size() == 1 && graph.node(tensor.uses[0].node).kind == NodeKind::OpResult) {
      Layout wanted = workload.getLayout(tensor.uses[0].node, 0);
      if (!wanted.isPartial() && subtractAxes(produced.getPartialAxes(), wanted.getAxes()).empty())
        std::tie(kind, held) = std::pair(Collective::ReduceScatter, wanted);
    }
    all.push_back({kind, Cuts(produced.getPartialAxes()), workload.getBytes(id), producer.runs,
                   home, 0, tensor.producer, id, produced, held});
  }
  double bytes = workload.getBytes(id, held);
  llvm::SmallDenseSet<int64_t> reached = {workload.getRank(home)};
  SmallVector<std::pair<int32_t, Layout>, 2> served;
  for (Use use : tensor.uses) {
    Layout wanted = workload.getLayout(use.node, use.operand).withoutPartial();
    for (int32_t stage : workload.nodes[use.node].stages) {
      if (!llvm::is_contained(producer.stages, stage) &&
          reached.insert(workload.getRank(stage)).second)
        all.push_back({Collective::Send,
                       {workload.devices.pipelineAxis},
                       bytes,
                       producer.runs,
                       home,
                       workload.getRank(stage),
                       tensor.producer,
                       id});
      if (wanted == held || graph.node(use.node).kind == NodeKind::Result ||
          llvm::is_contained(served, std::pair(stage, wanted)))
        continue;
      served.emplace_back(stage, wanted);
      for (const Gather &gather : planRedistribution(held, wanted))
        all.push_back({Collective::AllGather, gather.axes, bytes * gather.share, producer.runs,
                       stage, 0, use.node, id, held, wanted});
    }
  }
}

} // namespace shardopt::ms
