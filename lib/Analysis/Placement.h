#ifndef SHARDOPT_ANALYSIS_PLACEMENT_H
#define SHARDOPT_ANALYSIS_PLACEMENT_H

// The solver gives every op a way to be split, so that devices send few bytes.
//
// Each op has a few *choices*: a split for each factor of its rule, which fixes the layouts of its
// operands and results. Where a tensor is produced in one layout and read in another, it must be
// resharded, and that has a cost. The solver looks for the choices with the lowest total.
//
// Take y = x @ w and z = relu(y) on the axes dp and tp, where the user gave x the layout [dp, _]
// and w the layout [tp, _]. The matmul is (m,k),(k,n)->(m,n). Its operands suggest m = dp and k =
// tp:
//
//     choice           x is read as   w is read as   y is produced as       sent
//     m = dp           [dp, _]        [_, _]         [dp, _]                w is gathered
//     m = dp, k = tp   [dp, tp]       [tp, _]        [dp, _], pending tp    y is all-reduced
//
// relu is not linear, so the pending sum must end before it. The smaller of w and y decides.
//
// The search is a descent:
//   1. In program order, each op takes the cheapest choice that its neighbours suggest.
//   2. Passes in both directions change one op at a time, while that lowers the cost.
//   3. Moves change many ops at once, where no single change pays; see Moves.h.
//   4. Constants and open arguments come last, and take whatever their users want.
//
// The result is always valid, but not always the cheapest. `--why=NAME` shows the choices at one
// value, and SHARDOPT_TRACE_SOLVER=1 prints every decision.

#include "Analysis/Constraint.h"

namespace shardopt {

class SolverState;

/// How every node of a graph is computed. Where a tensor is produced in one layout and read in
/// another, it is resharded.
class Placement {
public:
  /// Completes `constraints`, which has an entry or null for each node, so as to send few bytes
  /// and repeat little work.
  static Placement solve(const Graph &graph, const Devices &devices, const Target &target,
                         llvm::ArrayRef<const Constraint *> constraints);

  const Assignment &getAssignment(NodeId node) const;
  /// The layout of a node's operand or result; see `FactorRule::getTensor`. Layouts are uniqued
  /// within a placement, so they can be compared by address.
  const Layout &getLayout(NodeId node, unsigned tensor) const;
  const Layout &getReadLayout(Use use) const { return getLayout(use.node, use.operand); }
  const Layout &getProducedLayout(TensorId tensor) const;
  /// The layout to bring a tensor to once, before serving its uses. It is the produced one, unless
  /// resolving a pending reduction once for all uses sends less.
  const Layout &getSharedLayout(TensorId tensor) const;

  /// The other layouts that the neighbours suggest for `tensor`, each with what it would add to the
  /// cost if no other node changed. The cheapest comes first.
  llvm::SmallVector<std::pair<double, const Layout *>> listAlternatives(TensorId tensor) const;

  /// The state that propagation ended in, for asking what a change would cost.
  SolverState &getSolverState() const { return *state; }

private:
  std::shared_ptr<SolverState> state;
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_PLACEMENT_H
