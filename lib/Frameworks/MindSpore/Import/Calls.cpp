// From a dump's subgraphs to functions.

#include "Frameworks/MindSpore/Import/Importer.h"

#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace shardopt::ms {

const Item *Importer::call(Frame &frame, const Item *callee, Items arguments, CallStyle style) {
  switch (callee->kind) {
  case Item::Graph:
    return callGraph(frame, *callee->graph, arguments, style);
  case Item::Partial: {
    SmallVector<const Item *> all(callee->parts.drop_front());
    llvm::append_range(all, arguments);
    return call(frame, callee->parts[0], all, style);
  }
  case Item::Choice:
    return callEither(frame, callee->parts, arguments, style);
  case Item::Sharded:
    style.attributes = cast<DictionaryAttr>(callee->literal);
    return call(frame, callee->parts[0], arguments, style);
  case Item::Differentiated: {
    style.isDifferentiated = true;
    const Item *result = call(frame, callee->parts[0], arguments, style);
    return result ? arena.make(Item::Tuple, {result, arena.make(Item::Backward)}) : nullptr;
  }
  default:
    // The backward graph does not exist yet at this phase.
    return createOp(frame, callee->kind == Item::Backward ? kBackward : kIndirectCall, arguments,
                    spellings.getResultType(*frame.node));
  }
}

/// Any branch may run, so all are called and a Switch picks among the results.
const Item *Importer::callEither(Frame &frame, Items choice, Items arguments, CallStyle style) {
  llvm::SaveAndRestore branching(frame.isBranching, true);
  SmallVector<SmallVector<Value>> outcomes;
  const Item *form = nullptr;
  for (const Item *branch : choice.drop_front()) {
    if (!(form = call(frame, branch, arguments, style)))
      return nullptr;
    form->appendTensors(outcomes.emplace_back());
    if (outcomes.back().size() != outcomes.front().size())
      return error.reject(frame.node->call, "the branches return different numbers of tensors");
  }
  size_t index = 0;
  return arena.carryOver(form, [&](Type type) {
    SmallVector<const Item *> operands = {choice.front()};
    for (ArrayRef<Value> outcome : outcomes)
      operands.push_back(arena.makeTensor(outcome[index]));
    ++index;
    return createOp(frame, "Switch", operands, type)->tensor;
  });
}

const Item *Importer::callGraph(Frame &frame, const DumpGraph &graph, Items arguments,
                                CallStyle style) {
  // A loop is a graph that calls itself from one side of a branch. Its body
  // has been seen by then, so the way back is a single op.
  bool isConditional = false;
  unsigned depth = 0;
  for (Frame *active = &frame; active; active = active->caller, ++depth) {
    isConditional |= active->isBranching;
    if (active->graph != &graph)
      continue;
    if (!isConditional)
      return error.reject(frame.node->call,
                          "@" + graph.name +
                              " calls itself without end; recursion is supported only as a loop");
    return createOp(frame, kLoopBack, arguments, spellings.getResultType(*frame.node));
  }
  if (depth > kMaxNesting)
    return error.reject(frame.node->call, "calls " + kTooDeep);
  if (arguments.size() != graph.parameters.size())
    return error.reject(frame.node->call,
                        "@" + graph.name + " takes " + Twine(graph.parameters.size()) +
                            " arguments, but is given " + Twine(arguments.size()));
  Function *function = getFunction(frame, graph, arguments);
  if (!function)
    return nullptr;

  SmallVector<Value> operands;
  for (const Item *argument : arguments)
    argument->appendTensors(operands);
  for (Slot slot : llvm::make_first_range(function->captures))
    read(frame, slot)->appendTensors(operands);
  fuel -= static_cast<int64_t>(operands.size() + function->result->size);

  // A training step calls the network for its loss and again, under J, for its
  // gradients. Those are one computation.
  function->isForward |= style.isDifferentiated;
  SmallVector<func::CallOp> &earlier = frame.calls[function];
  func::CallOp op;
  if (function->isForward && !earlier.empty() &&
      llvm::equal(earlier.back().getOperands(), operands)) {
    op = earlier.back();
  } else {
    op = func::CallOp::create(frame.builder, locate(frame), function->op, operands);
    earlier.push_back(op);
    frame.function.callees.push_back(function);
  }
  if (style.attributes)
    constrainCall(op, style.attributes, arguments);
  auto next = op->result_begin();
  return arena.carryOver(function->result, [&](Type) { return *next++; });
}

/// `Cell.shard` speaks of the cell's arguments, and leaves free the values that the call captures.
void Importer::constrainCall(func::CallOp op, DictionaryAttr strategies, Items arguments) {
  if (Attribute results = strategies.get(names::kOutStrategy))
    op->setAttr(names::kOutStrategy, results);
  Attribute inputs = strategies.get(names::kStrategy);
  if (!inputs)
    return;
  SmallVector<Attribute> described;
  unsigned captured = op.getNumOperands();
  for (const Item *argument : arguments)
    captured -= countTensors(described.emplace_back(describeOperand(argument)));
  op->setAttr(names::kStrategy, appendFreeEntries(keepTensorEntries(inputs, described), captured));
}

Importer::Function *Importer::getFunction(Frame &caller, const DumpGraph &graph, Items arguments) {
  auto getSignature = [&](const Function &function) {
    SmallVector<const void *> signature;
    for (const Item *argument : arguments)
      argument->appendSignature(signature);
    for (Slot slot : llvm::make_first_range(function.captures)) {
      const Item *captured = read(caller, slot);
      if (!captured)
        break;
      captured->appendSignature(signature);
    }
    fuel -= static_cast<int64_t>(signature.size()) / 4;
    return signature;
  };
  for (Function *known : variants[&graph])
    if (getSignature(*known) == known->signature)
      return known;
  if (error)
    return nullptr;

  Function &function = createFunction(graph, graph.name);
  Frame frame(graph, function, &caller);
  for (const Item *argument : arguments)
    frame.slots.push_back(addArgument(frame, argument));
  if (failed(evaluateBody(frame)))
    return nullptr;
  function.signature = getSignature(function);
  variants[&graph].push_back(&function);
  return &function;
}

Importer::Function &Importer::createFunction(const DumpGraph &graph, StringRef name) {
  std::string symbol = name.str();
  while (!symbols.insert(symbol).second)
    symbol += "_" + std::to_string(functions.size());
  LocationAttr location = spellings.getLocation(graph.frames);
  Function &function = functions.emplace_back();
  function.op = func::FuncOp::create(location ? Location(location) : locateInDump(graph.name),
                                     symbol, builder.getFunctionType({}, {}));
  function.op.setPrivate();
  function.op.addEntryBlock();
  if (graph.stage && Context(*module).splitsGraph())
    function.op->setAttr(names::kStage, builder.getI64IntegerAttr(*graph.stage));
  module->push_back(function.op);
  return function;
}

const Item *Importer::addArgument(Frame &frame, const Item *item) {
  func::FuncOp op = frame.function.op;
  return arena.carryOver(item,
                         [&](Type type) { return op.front().addArgument(type, op.getLoc()); });
}

/// A value of an enclosing graph becomes an argument of each function between.
const Item *Importer::read(Frame &frame, Slot slot) {
  if (frame.graph == slot.first && slot.second < frame.slots.size())
    return frame.slots[slot.second];
  if (const Item *known = frame.function.captures.lookup(slot))
    return known;
  if (!frame.caller || frame.graph == slot.first)
    return error.reject(frame.node->call, "this call needs a value of @" + slot.first->name +
                                              " that is not defined here");
  const Item *outer = read(*frame.caller, slot);
  if (!outer)
    return nullptr;
  return frame.function.captures[slot] = addArgument(frame, outer);
}

/// MindSpore splits only the differentiated network. The rest of a training
/// step runs on whatever slices a device holds.
void Importer::markUpdateCode() {
  SmallVector<Function *> work;
  for (Function &function : functions)
    if (function.isForward)
      work.push_back(&function);
  if (work.empty())
    return;
  while (!work.empty())
    for (Function *callee : work.pop_back_val()->callees)
      if (!std::exchange(callee->isForward, true))
        work.push_back(callee);
  for (Function &function : functions)
    if (!function.isForward)
      function.op->setAttr(kUpdate, builder.getUnitAttr());
}

} // namespace shardopt::ms
