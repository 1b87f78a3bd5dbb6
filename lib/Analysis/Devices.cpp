#include "Analysis/Devices.h"

#include "Analysis/Constraint.h"

using namespace mlir;

namespace shardopt {

/// The fewest devices on which every strategy could run, as a suggestion.
static int64_t countNeededDevices(const Graph &graph) {
  int64_t perStage = 1, stages = 1;
  auto require = [&](int64_t count) {
    if (count > 0 && count <= kMaxDevices && std::lcm(perStage, count) <= kMaxDevices)
      perStage = std::lcm(perStage, count);
  };
  for (const Node &node : graph.getNodes()) {
    stages = std::max(stages, node.stage.value_or(0) + 1);
    if (auto matrix = dyn_cast_if_present<MatrixStrategyAttr>(node.annotation))
      require(matrix.getMatrix().getNumDevices());
    auto strategy = dyn_cast_if_present<StrategyAttr>(node.annotation);
    if (!strategy)
      continue;
    // A matmul needs devices for its rows times its columns, which are in different inputs.
    FactorCounts counts(node.rule->factors.size(), 1);
    for (auto [tensor, tuple] : llvm::zip(node.rule->strategyTensors, strategy.getValue().inputs)) {
      Strategy::Counts written = tuple.value_or(Strategy::Counts());
      require(multiplyCounts(written));
      for (auto [dim, count] : llvm::zip(node.rule->getTensor(tensor).dims, written))
        if (!dim.factors.empty())
          counts[dim.factors.front()] = std::max(counts[dim.factors.front()], count);
    }
    require(multiplyCounts(counts));
  }
  return perStage * stages;
}

static void reportNoMesh(const Graph &graph, Location location, FlatSymbolRefAttr wanted,
                         ArrayRef<MeshOp> declared, FindingList &findings) {
  int64_t needed = countNeededDevices(graph);
  std::string count = needed > 1 ? std::to_string(needed) : "N";
  std::string name = wanted ? wanted.getValue().str() : "mesh";
  std::string text = "the program is sharded here, but nothing says which devices exist";
  if (wanted)
    text = "this refers to the mesh @" + name + ", which the module does not declare";
  else if (!declared.empty())
    text = "the program is sharded here, but does not say on which of the module's meshes";
  Finding finding = Finding::error("no-mesh", location, text);
  for (MeshOp mesh : declared)
    finding.note(mesh.getLoc(), "the module declares @" + mesh.getSymName());
  if (needed > 1)
    finding.note("its strategies and stages need at least " + count + " devices");
  std::string fix = "pass --devices=" + count + " or a --plan with a mesh, or declare one";
  if (graph.getEntry()->getParentOfType<ModuleOp>()->getParentOp())
    fix = "declare it in this inner module, which does not see the meshes around it";
  else if (needed > 1)
    finding.withEdit({"option", location, "--devices", "", count});
  findings.add(finding.withFix(fix + ": shard.mesh @" + name + " <d = " + count + ">"));
}

static void findPipeline(Devices &devices, FunctionOpInterface entry, PipelineAttr pipeline,
                         FindingList &findings) {
  llvm::Expected<Cut> axis = resolveCut({pipeline.getAxis().str()}, devices.mesh);
  if (!axis || !axis->isAxis()) {
    findings.add(Finding::error("unknown-axis", entry.getLoc(),
                                "the pipeline " +
                                    (axis ? "names no axis" : llvm::toString(axis.takeError()))));
    return;
  }
  devices.pipeline = pipeline;
  devices.pipelineAxis = *axis;
  llvm::erase(devices.stageAxes, *axis);
}

Devices Devices::find(const Graph &graph, FindingList &findings) {
  FunctionOpInterface entry = graph.getEntry();
  auto pipeline = entry->getAttrOfType<PipelineAttr>(names::kPipeline);
  FlatSymbolRefAttr wanted = pipeline ? pipeline.getMesh() : nullptr;
  // The nodes that first name a mesh and that first need one.
  NodeId naming = kNone, needing = kNone;
  for (auto [id, node] : llvm::enumerate(graph.getNodes())) {
    if (needing == kNone && (node.annotation || node.stage.value_or(0) > 0))
      needing = id;
    auto layout = dyn_cast_if_present<LayoutAttr>(node.annotation);
    if (!layout)
      continue;
    if (!wanted) {
      wanted = layout.getMesh();
      naming = id;
    } else if (layout.getMesh() != wanted) {
      findings.add(Finding::error("mesh-mismatch", graph.getAnnotationLocation(id),
                                  "this layout is on @" + layout.getMesh().getValue() +
                                      ", but the function already runs on @" + wanted.getValue())
                       .withFix("use one mesh, with parts of axes such as mp:(1)2 where the "
                                "two differ"),
                   node.op, layout.getMesh().getValue());
    }
  }

  Devices devices;
  auto declared = llvm::to_vector(entry->getParentOfType<ModuleOp>().getOps<MeshOp>());
  for (MeshOp mesh : declared)
    if (wanted ? mesh.getSymName() == wanted.getValue()
               : declared.size() == 1 || mesh.getSymName() == "mesh")
      devices.op = mesh;
  if (!devices.op) {
    NodeId blamed = wanted ? naming : needing;
    if (wanted || needing != kNone)
      reportNoMesh(graph, blamed == kNone ? entry.getLoc() : graph.getAnnotationLocation(blamed),
                   wanted, declared, findings);
    return devices;
  }
  devices.mesh = devices.op.getMesh();
  devices.stageAxes = devices.mesh.getCuts();
  if (pipeline)
    findPipeline(devices, entry, pipeline, findings);
  return devices;
}

} // namespace shardopt
