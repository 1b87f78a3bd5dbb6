#ifndef SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORTER_H
#define SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORTER_H

#include "Frameworks/MindSpore/Import/Items.h"
#include "Frameworks/MindSpore/Import/Spellings.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <deque>

namespace shardopt::ms {

/// Evaluates the entry graph. A subgraph becomes a function when it is first
/// called, and again only if a later call passes items of another form.
/// Methods return null after setting the error.
class Importer {
public:
  Importer(const Dump &dump, llvm::MemoryBufferRef buffer, mlir::MLIRContext *context,
           DumpError &error);

  mlir::OwningOpRef<mlir::ModuleOp> run();

private:
  using Items = llvm::ArrayRef<const Item *>;
  /// A graph's parameters are its first slots, and its nodes the rest.
  using Slot = std::pair<const DumpGraph *, unsigned>;

  struct Function {
    mlir::func::FuncOp op;
    /// The values of enclosing graphs that it takes after its arguments.
    llvm::MapVector<Slot, const Item *> captures;
    llvm::SmallVector<const void *> signature;
    const Item *result = nullptr;
    llvm::SmallVector<Function *> callees;
    bool isForward = false;
  };

  /// A graph that is being evaluated.
  struct Frame {
    Frame(const DumpGraph &graph, Function &function, Frame *caller)
        : graph(&graph), function(function), caller(caller),
          builder(mlir::OpBuilder::atBlockEnd(&function.op.front())) {}

    const DumpGraph *graph;
    Function &function;
    Frame *caller;
    mlir::OpBuilder builder;
    std::vector<const Item *> slots;
    const DumpNode *node = nullptr;
    /// Whether the call in progress is one side of a branch.
    bool isBranching = false;
    llvm::DenseMap<StringRef, const Item *> constants;
    llvm::DenseMap<Function *, llvm::SmallVector<mlir::func::CallOp>> calls;
  };

  /// What the items wrapped around a graph add to a call of it.
  struct CallStyle {
    bool isDifferentiated = false;
    mlir::DictionaryAttr attributes = {};
  };

  // Importer.cpp
  mlir::LogicalResult importEntry(const DumpGraph &graph);
  void describeModule(Function &main);
  mlir::LogicalResult evaluateBody(Frame &frame);
  const Item *evaluateNode(Frame &frame);
  const Item *evaluateOperand(Frame &frame, StringRef text, size_t position);
  const Item *evaluateFreeVariable(Frame &frame, StringRef text, size_t position);
  const Item *evaluatePrimitive(Frame &frame, StringRef name, Items operands, StringRef attributes);
  const Item *evaluateShard(Frame &frame, Items operands);
  const Item *createOp(Frame &frame, StringRef name, Items operands, mlir::Type result,
                       mlir::DictionaryAttr attributes = {});
  mlir::Attribute describeOperand(const Item *operand);
  std::string findCell(const Frame &frame) const;
  mlir::Location locate(const Frame &frame);
  mlir::Location locateInDump(StringRef text);

  // Context.cpp
  mlir::LogicalResult importContext();
  mlir::Attribute convertSetting(StringRef key, mlir::Attribute value);

  // Calls.cpp
  const Item *call(Frame &frame, const Item *callee, Items arguments, CallStyle style);
  const Item *callEither(Frame &frame, Items choice, Items arguments, CallStyle style);
  const Item *callGraph(Frame &frame, const DumpGraph &graph, Items arguments, CallStyle style);
  void constrainCall(mlir::func::CallOp op, mlir::DictionaryAttr strategies, Items arguments);
  Function *getFunction(Frame &caller, const DumpGraph &graph, Items arguments);
  Function &createFunction(const DumpGraph &graph, StringRef name);
  const Item *addArgument(Frame &frame, const Item *item);
  const Item *read(Frame &frame, Slot slot);
  void markUpdateCode();

  const Dump &dump;
  llvm::MemoryBufferRef buffer;
  mlir::Builder builder;
  DumpError &error;
  Spellings spellings;
  ItemArena arena;
  mlir::OwningOpRef<mlir::ModuleOp> module;

  llvm::DenseMap<StringRef, const DumpGraph *> graphs;
  llvm::DenseMap<std::pair<const DumpGraph *, StringRef>, unsigned> parameters;
  std::deque<Function> functions;
  llvm::DenseMap<const DumpGraph *, llvm::SmallVector<Function *, 1>> variants;
  llvm::StringSet<> symbols;
  llvm::DenseSet<StringRef> trainable;
  /// The types of the tensors that MindSpore takes for the data, if the dump marks them.
  std::optional<llvm::SmallVector<mlir::Type>> datasetTypes;
  int64_t microBatches = 0;
  bool keepNetworkInPaths = false;
  /// The steps of evaluation that are left. Nested tuples and calls can unfold
  /// to far more than the dump's size.
  int64_t fuel = 0;
  /// Filled when a node first needs its place in the dump.
  std::vector<const char *> lineStarts;
};

} // namespace shardopt::ms

#endif // SHARDOPT_FRAMEWORKS_MINDSPORE_IMPORT_IMPORTER_H
