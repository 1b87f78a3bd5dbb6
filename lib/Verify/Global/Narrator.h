#ifndef SHARDOPT_VERIFY_GLOBAL_NARRATOR_H
#define SHARDOPT_VERIFY_GLOBAL_NARRATOR_H

#include "Analysis/Repairs.h"

namespace shardopt {

/// Speaks of a program in its user's names and notation: IR, a plan, or a framework's source.
class Narrator {
public:
  explicit Narrator(const Program &program)
      : program(program), graph(program.getGraph()), notation(*program.getTarget().notation) {}

  /// The subject of a sentence about a node: "Add", "'lm_head.weight'", "the result of tensor.pad".
  std::string node(NodeId id) const;
  /// "'states'", or "the result of GeLU".
  std::string tensor(TensorId id) const;
  std::string layout(const Layout &layout) const;
  /// "16 ways over dp", or "16 ways" where the user named no axes.
  std::string split(const Split &split) const;
  /// An annotation for a node, by itself: "(16, 1), (8, 1)".
  std::string annotation(NodeId id, mlir::Attribute annotation) const;

  /// What to write to give a node this annotation: "self.add.shard(((16, 1), (16, 1)))".
  std::string edit(NodeId id, mlir::Attribute annotation) const;
  /// The same as data.
  Edit<mlir::Location> editData(NodeId id, mlir::Attribute annotation) const;
  /// "needs no communication".
  std::string effect(NodeId id, const Proposal &proposal) const;
  /// "changed the strategy of Add from ... to ...".
  std::string change(NodeId id, mlir::Attribute annotation) const;

  /// Adds a note on how a dimension of `tensor` is split and which annotation did it, if any did.
  void traceSplit(Finding &finding, const Placement &placement, TensorId tensor,
                  unsigned dim) const;

  /// One pattern of a plan annotates many tensors, but is one cause. Empty for any other node.
  std::string getPlanCause(NodeId id, llvm::StringRef detail) const;

private:
  bool isFromPlan(NodeId id) const;
  std::string opName(mlir::Operation *op) const;

  const Program &program;
  const Graph &graph;
  const Notation &notation;
};

} // namespace shardopt

#endif // SHARDOPT_VERIFY_GLOBAL_NARRATOR_H
