#ifndef SHARDOPT_ANALYSIS_REPAIRS_H
#define SHARDOPT_ANALYSIS_REPAIRS_H

#include "Analysis/Choices.h"
#include "Analysis/Program.h"

namespace shardopt {

/// An annotation to put in place of a node's own. It has passed the checks that the first failed.
struct Proposal {
  mlir::Attribute annotation;
  /// What a device then sends to agree with the annotated neighbours and to finish reductions.
  double sentBytes = 0;
  int64_t devices = 1;
  /// Whether it reads each parameter as that parameter's other users do.
  bool agreesOnParameters = true;
};

/// Finds repairs, and ranks them by fewest layout changes against annotated neighbours, then most
/// devices at work, then smallest edit.
class RepairFinder {
public:
  explicit RepairFinder(Program &program);

  /// The best annotation for a node whose own is faulty or missing, if there is one.
  std::optional<Proposal> propose(NodeId node);

  /// The node's annotation with `part` in place of `axis` on one factor, if that is valid.
  mlir::Attribute narrowAxis(NodeId node, FactorId factor, Cut axis, Cut part) const;

  /// The node's layout with dimension `dim` split `ways` ways within each of these segments, over
  /// the first of the axes that it has, if that is valid.
  mlir::Attribute splitSegments(NodeId node, unsigned dim, llvm::ArrayRef<int64_t> segments,
                                int64_t ways) const;

  /// The ops that must change with `node`, itself included: one primitive of a framework has one
  /// strategy, wherever it is called.
  llvm::SmallVector<NodeId> getSharers(NodeId node);

private:
  struct Neighbour {
    NeighbourLayout offer;
    TensorId tensor;
    /// It is another user of the same parameter.
    bool isBinding = false;
  };
  struct Score;

  llvm::ArrayRef<Use> getBindingUses(TensorId parameter);
  llvm::SmallVector<Neighbour> findNeighbours(NodeId node);
  std::optional<Score> evaluate(NodeId node, mlir::Attribute annotation,
                                llvm::ArrayRef<Neighbour> neighbours);
  llvm::SmallVector<mlir::Attribute> listStrategies(NodeId node,
                                                    llvm::ArrayRef<Neighbour> neighbours) const;
  llvm::SmallVector<mlir::Attribute> listMatrixStrategies(NodeId node) const;
  llvm::SmallVector<mlir::Attribute> listLayouts(NodeId node) const;

  Program &program;
  const Graph &graph;
  ChoiceTable table;
  /// The table caches by the address of a constraint, so these must stay.
  std::deque<Resolution> resolutions;
  llvm::DenseMap<std::pair<const FactorRule *, mlir::Attribute>, const Resolution *> resolved;
  llvm::DenseMap<TensorId, llvm::SmallVector<Use>> bindingUses;
  std::optional<llvm::DenseMap<llvm::hash_code, llvm::SmallVector<NodeId>>> sharers;
};

/// The uses that decide how a parameter is stored, among those of `tensor`.
llvm::SmallVector<Use> getDecidingUses(const Program &program, TensorId tensor);

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_REPAIRS_H
