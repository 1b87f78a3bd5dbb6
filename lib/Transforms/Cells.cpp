#include "Transforms/Cells.h"

#include "Analysis/CallTree.h"
#include "Plan/Names.h"
#include "shardopt/Dialect/Shard.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace shardopt {

Cells::Cells(ModuleOp module) {
  llvm::StringSet<> owners;
  module.walk([&](Operation *op) {
    if (auto scope = op->getAttrOfType<StringAttr>(names::kScope); scope && !scope.empty())
      scopes.insert(scope);
    auto function = dyn_cast<FunctionOpInterface>(op);
    for (unsigned index = 0; function && index < function.getNumArguments(); ++index)
      if (auto name = function.getArgAttrOfType<StringAttr>(index, names::kName))
        for (StringRef cell = getParentName(name); !cell.empty() && owners.insert(cell).second;)
          cell = getParentName(cell);
  });

  // The wrappers are the start whose removal turns the most cells into owners of parameters.
  llvm::StringSet<> seen;
  llvm::MapVector<StringRef, unsigned> votes;
  for (StringRef scope : scopes)
    for (StringRef cell = scope; !cell.empty() && seen.insert(cell).second;
         cell = getParentName(cell))
      for (StringRef rest = cell; !rest.empty(); rest = rest.split('.').second)
        if (owners.contains(rest))
          ++votes[cell.drop_back(rest.size())];
  if (!votes.empty())
    wrappers = llvm::max_element(votes, llvm::less_second())->first;
}

SmallVector<StringRef> Cells::getPaths(StringAttr scope) const {
  SmallVector<StringRef> paths = {scope.getValue()};
  for (StringRef left = wrappers; !left.empty(); left = left.split('.').second) {
    auto [first, rest] = paths.back().split('.');
    if (rest.empty() || first != left.split('.').first)
      break;
    paths.push_back(rest);
  }
  std::reverse(paths.begin(), paths.end());
  return paths;
}

namespace {

class StageMarker {
public:
  explicit StageMarker(function_ref<std::optional<int64_t>(Operation *)> getStage)
      : getStage(getStage) {}

  /// Visits callers before callees. What only a cycle reaches is left for the verifier to report.
  void run(ArrayRef<FunctionOpInterface> entries) {
    for (FunctionOpInterface function : entries.front()->getBlock()->getOps<FunctionOpInterface>())
      function.walk([&](CallOpInterface call) {
        if (FunctionOpInterface callee = calls.getCallee(call))
          functions[callee].calls.push_back(call);
      });
    for (FunctionOpInterface entry : entries)
      for (BlockArgument argument : entry.getArguments())
        if (entry.getArgAttr(argument.getArgNumber(), names::kParameter))
          parameters[argument] = argument;

    SmallVector<FunctionOpInterface> ready(entries);
    llvm::erase_if(ready,
                   [&](FunctionOpInterface entry) { return !functions[entry].calls.empty(); });
    while (!ready.empty()) {
      FunctionOpInterface function = ready.pop_back_val();
      bool isShared = bindCalls(function);
      function.getFunctionBody().walk([&](Operation *op) {
        // Asking also tells the plan of a conflict, which a borrowed scope cannot have.
        if (!isShared)
          mark(op, getStage(op));
        if (FunctionOpInterface callee = calls.getCallee(op)) {
          Function &state = functions[callee];
          state.hasSharedCaller |= isShared;
          if (++state.callsSeen == state.calls.size())
            ready.push_back(callee);
        }
      });
    }
  }

private:
  struct Function {
    SmallVector<CallOpInterface> calls;
    size_t callsSeen = 0;
    bool hasSharedCaller = false;
  };

  static void mark(Operation *op, std::optional<int64_t> stage) {
    if (stage && !op->hasAttr(names::kStage))
      op->setAttr(names::kStage, Builder(op->getContext()).getI64IntegerAttr(*stage));
  }

  /// Passes the parameters on to the body, and returns whether that serves several layers.
  bool bindCalls(FunctionOpInterface function) {
    Function &state = functions[function];
    if (state.calls.empty())
      return false;
    SmallVector<unsigned> varying;
    for (BlockArgument argument : function.getArguments()) {
      unsigned index = argument.getArgNumber();
      auto passed = llvm::map_to_vector(state.calls, [&](CallOpInterface call) {
        return parameters.lookup(call->getOperand(index));
      });
      if (!llvm::all_equal(passed))
        varying.push_back(index);
      else if (passed.front())
        parameters[argument] = passed.front();
    }
    for (CallOpInterface call : state.calls)
      mark(call, findCommonStage(call, varying));
    auto getMark = [](CallOpInterface call) { return call->getAttr(names::kStage); };
    return state.hasSharedCaller || !varying.empty() ||
           !llvm::all_equal(llvm::map_to_vector(state.calls, getMark));
  }

  std::optional<int64_t> findCommonStage(CallOpInterface call, ArrayRef<unsigned> operands) const {
    SmallVector<int64_t> stages;
    for (unsigned index : operands)
      if (BlockArgument parameter = parameters.lookup(call->getOperand(index)))
        if (auto stage =
                cast<FunctionOpInterface>(parameter.getOwner()->getParentOp())
                    .getArgAttrOfType<IntegerAttr>(parameter.getArgNumber(), names::kStage))
          stages.push_back(stage.getValue().getSExtValue());
    return !stages.empty() && llvm::all_equal(stages) ? std::optional(stages.front())
                                                      : std::nullopt;
  }

  function_ref<std::optional<int64_t>(Operation *)> getStage;
  CallTree calls;
  DenseMap<Operation *, Function> functions;
  /// The argument of an entry function that a value is.
  DenseMap<Value, BlockArgument> parameters;
};

} // namespace

void markStages(ArrayRef<FunctionOpInterface> entries,
                function_ref<std::optional<int64_t>(Operation *)> getStage) {
  StageMarker(getStage).run(entries);
}

} // namespace shardopt
