#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_ITEMS_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_ITEMS_H

// MindSpore's graphs pass tuples, functions and monads around. The importer
// evaluates those while it reads, so that only tensors are left in the IR.

#include "Frameworks/MindSpore/Import/Dump.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"
#include "llvm/Support/Allocator.h"

namespace shardopt::ms {

struct Item {
  enum Kind : uint8_t {
    /// A value that holds no tensor and is not known until the model runs.
    Opaque,
    /// It orders side effects. The first, which follows none, has a `literal`.
    Monad,
    Literal,
    Tensor,
    Tuple,
    /// The subgraph `graph`.
    Graph,
    /// A function, `parts[0]`, and its first arguments.
    Partial,
    /// A selector, `parts[0]`, and the functions that it chooses between.
    Choice,
    /// `J(parts[0])`: a call gives the result and a Backward.
    Differentiated,
    Backward,
    /// `Shard(parts[0])`; `literal` holds the attributes for its calls.
    Sharded,
  };

  void appendTensors(llvm::SmallVectorImpl<mlir::Value> &tensors) const {
    if (kind == Tensor)
      tensors.push_back(tensor);
    for (const Item *part : parts)
      part->appendTensors(tensors);
  }

  /// Items with equal signatures can be passed to one function.
  void appendSignature(llvm::SmallVectorImpl<const void *> &signature) const {
    static constexpr char kKinds[Sharded + 1] = {};
    signature.push_back(&kKinds[kind == Literal ? Opaque : kind]);
    if (kind == Tensor)
      signature.push_back(tensor.getType().getAsOpaquePointer());
    else if (kind == Graph)
      signature.push_back(graph);
    else if (kind == Sharded)
      signature.push_back(literal.getAsOpaquePointer());
    for (const Item *part : parts)
      part->appendSignature(signature);
    signature.push_back(nullptr);
  }

  Kind kind = Opaque;
  mlir::Value tensor = {};
  mlir::Attribute literal = {};
  const DumpGraph *graph = nullptr;
  llvm::ArrayRef<const Item *> parts = {};
  /// The height and the number of items of the tree that `parts` unfolds to.
  unsigned depth = 1;
  uint64_t size = 1;
};

class ItemArena {
public:
  const Item *make(Item item) {
    item.parts = item.parts.copy(allocator);
    for (const Item *part : item.parts) {
      item.depth = std::max(item.depth, part->depth + 1);
      item.size += part->size;
    }
    return new (allocator) Item(item);
  }
  const Item *make(Item::Kind kind, llvm::ArrayRef<const Item *> parts = {}) {
    return make({.kind = kind, .parts = parts});
  }
  const Item *makeTensor(mlir::Value tensor) {
    return make({.kind = Item::Tensor, .tensor = tensor});
  }

  using TensorSource = llvm::function_ref<mlir::Value(mlir::Type)>;

  /// An item of `type` whose tensors come from `next`, in order.
  const Item *makeOfType(mlir::Type type, TensorSource next) {
    if (mlir::isa<mlir::TensorType>(type))
      return makeTensor(next(type));
    auto tuple = mlir::dyn_cast<mlir::TupleType>(type);
    if (!tuple)
      return make(Item::Opaque);
    llvm::SmallVector<const Item *> parts;
    for (mlir::Type element : tuple.getTypes())
      parts.push_back(makeOfType(element, next));
    return make(Item::Tuple, parts);
  }

  /// `item` as seen across a call, with its tensors replaced from `next`.
  const Item *carryOver(const Item *item, TensorSource next) {
    if (item->kind == Item::Tensor)
      return makeTensor(next(item->tensor.getType()));
    if (item->kind == Item::Literal)
      return make(Item::Opaque);
    if (item->kind == Item::Monad)
      return make(Item::Monad);
    if (item->parts.empty())
      return item;
    llvm::SmallVector<const Item *> parts;
    for (const Item *part : item->parts)
      parts.push_back(carryOver(part, next));
    return make({.kind = item->kind, .literal = item->literal, .parts = parts});
  }

private:
  llvm::BumpPtrAllocator allocator;
};

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_ITEMS_H
