#ifndef SHARDOPT_ANALYSIS_NOTATION_H
#define SHARDOPT_ANALYSIS_NOTATION_H

#include "shardopt/Dialect/Shard.h"

namespace shardopt {

/// How the users of a framework write what our messages speak of. The defaults are the IR's own.
class Notation {
public:
  virtual ~Notation() = default;

  virtual llvm::StringRef nameOp(mlir::Operation *op) const { return op->getName().getStringRef(); }
  virtual std::string spellLayout(const LayoutSpec &spec) const { return spec.str(); }
  virtual std::string spellStrategy(const Strategy &strategy) const { return strategy.str(); }
  virtual std::string spellStrategy(const InputLayouts &inputs) const { return inputs.str(); }

  struct Call {
    /// What takes the strategy, and the whole advice.
    std::string receiver, advice;
  };
  /// How the user's source gives `op` a strategy, if not by an attribute.
  virtual std::optional<Call> spellCall(mlir::Operation *op, llvm::StringRef strategy) const {
    return std::nullopt;
  }

  /// How to keep a derivative from summing a gradient over these axes; see `ScopeRole`.
  virtual std::string spellOwnGradient(llvm::ArrayRef<std::string> axes) const { return {}; }

  /// Whether users name the axes of a mesh, or only count the parts of a dimension.
  bool namesAxes = true;
  llvm::StringRef manualOp = "shard.manual";
  llvm::StringRef copyAdvice = "--fix-borders inserts a shard.copy after it;";
  llvm::StringRef neighbourAdvice =
      "make that the last axis of the mesh, so that its devices are neighbours";
  /// For a report, where its collectives come from.
  std::string collectives = "The collectives are those of the lowered program, counted as rings.";
};

} // namespace shardopt

#endif // SHARDOPT_ANALYSIS_NOTATION_H
