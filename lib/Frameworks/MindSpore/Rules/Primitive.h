#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_PRIMITIVE_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_PRIMITIVE_H

// What MindSpore's parallel passes do with each primitive, beside its factor rule.

#include "Rules/RuleTable.h"

namespace shardopt::ms {

enum class Handling : uint8_t {
  /// It is split as its strategy says, or else on `FactorRule::batchFactors`.
  Distributed,
  /// It takes the layout of its input, and a strategy is disregarded.
  Follows,
  /// MindSpore has no distributed form of it and disregards a strategy. The first dimension of the
  /// first input is cut over all devices if it divides; every other input arrives whole.
  BatchOnly,
  /// The user gives each input and result a layout (`self_define_shard`), and answers for them.
  SelfDefined,
};

/// What MindSpore does with a strategy of `Layout`s, and not of counts. `Unreliable` means that it
/// fails on some that suit the op, by no rule that is known.
enum class Layouts : uint8_t { Taken, Unreliable, Refused };

/// Given a count for each factor and the devices of a stage, says why MindSpore refuses them, in
/// a clause that follows the op's name. Returns nothing if it does not.
using Limit = std::function<std::string(llvm::ArrayRef<int64_t> counts, int64_t devices)>;

struct Primitive {
  FactorRule rule;
  Handling handling = Handling::Distributed;
  std::vector<Limit> limits = {};
  /// The size that the default count must divide, if it is not the batch factor's. If 0, the
  /// default count is the number of devices.
  std::optional<int64_t> batchSize = {};
  /// Why MindSpore finds no working strategy by itself; empty if it does.
  llvm::StringRef noDefault = {};
  /// For `BatchOnly`: an argument gives the size of the result's first dimension, and MindSpore
  /// does not cut that size.
  bool fixesBatchSize = false;
  /// No strategy may split it, though the default does.
  bool splitsOnlyByDefault = false;
  Layouts layouts = Layouts::Taken;
  /// If it returns indices and then values, the factor along which it finds them. Of its parts,
  /// MindSpore can combine only the values.
  std::optional<FactorId> searched = {};
  /// It reads a table, its first input, by index. If the table's rows are split, the spare devices
  /// come first in the device matrix.
  bool isLookup = false;
  /// If its indices have 64 bits, the factor that must then stay whole: MindSpore would subtract
  /// an int32 offset from them.
  std::optional<FactorId> needsNarrowIndices = {};
  /// If it takes an `out_strategy`, the dimension of its result that a reduce-scatter may cut.
  std::optional<unsigned> scatteredDim = {};
  /// Which `Layout` it takes for its result. `Own` is what its inputs imply.
  enum class ResultLayout : uint8_t { None, Own, Unknown } resultLayout = ResultLayout::None;
  /// The dump does not hold its body.
  bool isOpaque = false;
};

std::optional<Primitive> describePrimitive(mlir::Operation *op);
void addRules(RuleTable &table);

/// How Python makes the primitive: `ops.Add()`, or `ops.Softmax(...)` if it may need arguments.
std::string spellConstructor(mlir::Operation *op);

/// Whether MindSpore cuts a `BatchOnly` primitive over `devices` at all.
bool cutsBlindly(const FactorRule &rule, int64_t devices);

/// The factor that MindSpore cuts over `devices` in a `BatchOnly` primitive, whatever it means.
std::optional<FactorId> findBlindBatch(const FactorRule &rule, int64_t devices);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_RULES_PRIMITIVE_H
