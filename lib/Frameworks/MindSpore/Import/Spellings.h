#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_SPELLINGS_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_SPELLINGS_H

#include "Frameworks/MindSpore/Import/Dump.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/DenseMap.h"

namespace shardopt::ms {

/// Turns pieces of a dump into MLIR types, attributes and locations, reading
/// each distinct piece once. On bad text it sets the error and returns null.
class Spellings {
public:
  Spellings(mlir::MLIRContext *context, DumpError &error) : builder(context), error(error) {}

  /// `<Tensor[Float32], (2, 3)>`. Tuples become tuple types, and whatever holds
  /// no tensor becomes `none`.
  mlir::Type getType(StringRef text);
  mlir::Type getResultType(const DumpNode &node);
  mlir::Type getOperandType(const DumpNode &node, size_t index);
  /// `Tensor(shape=[2], dtype=Float32, value=...)`.
  mlir::Type getConstantType(StringRef text);

  /// A number, string, `None`, tuple or dictionary.
  mlir::Attribute getLiteral(StringRef text);

  /// What follows a node's operands: its instance name and its attributes, with
  /// strategies and layouts turned into the shard dialect's.
  mlir::DictionaryAttr getAttributes(StringRef text);

  /// A strategy from tuples of counts or of layouts; null for `None`.
  mlir::Attribute getStrategy(mlir::Attribute literal, StringRef at);

  /// The Python call stack, or null if `frames` is empty.
  mlir::LocationAttr getLocation(StringRef frames);

private:
  mlir::Type parseType(StringRef kind, StringRef shape);
  mlir::Type parseTupleType(StringRef kinds, StringRef shapes);
  mlir::Type parseTensorType(StringRef element, StringRef dimensions);
  mlir::Attribute parseLiteral(StringRef text);
  mlir::Attribute parseDictionary(StringRef entries);
  mlir::LogicalResult parseAttributes(StringRef entries, mlir::NamedAttrList &attributes);

  mlir::Builder builder;
  DumpError &error;
  llvm::DenseMap<StringRef, mlir::Type> types;
  llvm::DenseMap<StringRef, mlir::Attribute> literals;
  llvm::DenseMap<StringRef, mlir::DictionaryAttr> attributeLists;
  llvm::DenseMap<StringRef, mlir::LocationAttr> stacks;
};

/// The dotted path of the cell that a scope comment names, as its parameters
/// are named: `Default/network-Llama/layers-CellList/3-Layer/Add-op0` gives
/// `layers.3`. `keepNetwork` is for models whose own first cell is `network`.
std::string getCellPath(StringRef scope, bool keepNetwork);

/// The Python variable in a node's name; empty if MindSpore made the name up.
StringRef getVariableName(StringRef nodeName);

/// For a node that cuts a micro-batch from the batch, its number.
std::optional<int32_t> getMicroBatch(StringRef scope);

/// What each dynamic dimension of the node's inputs is known to be a multiple
/// of, in the order in which they appear.
llvm::SmallVector<int64_t> getDivisors(const DumpNode &node);

// Strategies.cpp

/// A `#shard.strategy` from a literal with tuples of counts, or a `#shard.matrix_strategy` from
/// one with layouts. Null for `None`.
llvm::Expected<mlir::Attribute> convertStrategy(mlir::Attribute literal);

/// Some calls give an entry, `()`, to arguments that are not tensors. Removes those.
mlir::Attribute keepTensorEntries(mlir::Attribute strategy,
                                  llvm::ArrayRef<mlir::Attribute> arguments);

mlir::Attribute appendFreeEntries(mlir::Attribute strategy, unsigned count);

/// Whether the first layout of `literal` has a dimension of the form `("None", axis)`.
bool namesNoAxis(mlir::Attribute literal);

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_SPELLINGS_H
