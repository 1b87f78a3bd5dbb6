// From a dump's nodes to ms ops.

#include "Frameworks/MindSpore/Import/Importer.h"

#include "Diagnostics/SourceFrames.h"
#include "Frameworks/MindSpore/Context.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace shardopt::ms {
namespace {

/// `para12_lm_head.weight` is the parameter `lm_head.weight`.
StringRef getParameterName(StringRef spelling) {
  auto [number, name] = spelling.split('_');
  return name.empty() ? number : name;
}

/// Uses may spell the name of a parameter otherwise than its declaration, but not its number.
StringRef getParameterKey(StringRef spelling) { return spelling.split('_').first; }

bool isMonad(StringRef text) {
  return text == "U" || text == "IO" || text.starts_with("UMonad") || text.starts_with("IOMonad");
}

/// Splits `Callee(operands) attributes`. The callee of an indirect call can
/// have brackets of its own: `%3[@FuncUnion(@f, @g)]` or `$(@graph:f)`.
LogicalResult splitCall(StringRef text, StringRef &callee, SmallVectorImpl<StringRef> &operands,
                        StringRef &attributes) {
  size_t open = text.starts_with("$(") ? 1 : text.find_first_of("([");
  if (open == StringRef::npos)
    return failure();
  callee = text.take_front(open);
  text = text.drop_front(open);
  size_t length = findBracketEnd(text);
  if (callee == "$" && length != StringRef::npos) {
    callee = StringRef(callee.data(), length + 1);
    text = text.drop_front(length);
    length = findBracketEnd(text);
  }
  if (text.starts_with("[") && length != StringRef::npos) {
    text = text.drop_front(length);
    length = findBracketEnd(text);
  }
  if (!text.starts_with("(") || length == StringRef::npos)
    return failure();
  operands = splitList(text.slice(1, length - 1));
  attributes = text.drop_front(length);
  return success();
}

} // namespace

Importer::Importer(const Dump &dump, llvm::MemoryBufferRef buffer, MLIRContext *context,
                   DumpError &error)
    : dump(dump), buffer(buffer), builder(context), error(error), spellings(context, error),
      fuel(1'000'000 + static_cast<int64_t>(buffer.getBufferSize())) {}

OwningOpRef<ModuleOp> Importer::run() {
  for (const DumpGraph &graph : dump.graphs) {
    if (!graphs.try_emplace(graph.name, &graph).second)
      return error.reject(graph.name, "@" + graph.name + " is defined twice");
    for (auto [index, name] : llvm::enumerate(graph.parameters))
      parameters[{&graph, getParameterKey(name)}] = index;
  }
  const DumpGraph *entry = graphs.lookup(dump.entry);
  if (!entry)
    return error.reject(dump.entry, "the dump lacks its entry graph @" + dump.entry);
  module = ModuleOp::create(
      FileLineColLoc::get(builder.getContext(), buffer.getBufferIdentifier(), 1, 1));
  if (failed(importContext()) || failed(importEntry(*entry)))
    return nullptr;
  markUpdateCode();
  return std::move(module);
}

LogicalResult Importer::importEntry(const DumpGraph &graph) {
  Function &main = createFunction(graph, "main");
  Block &body = main.op.front();
  Frame frame(graph, main, nullptr);
  SmallVector<const DumpParameter *> sources;
  for (const DumpParameter &parameter : dump.parameters) {
    Type type = spellings.getType(parameter.type);
    if (!type)
      return failure();
    parameters[{&graph, getParameterKey(parameter.name)}] = frame.slots.size();
    frame.slots.push_back(arena.makeOfType(type, [&](Type tensor) {
      sources.push_back(&parameter);
      return body.addArgument(tensor, main.op.getLoc());
    }));
    keepNetworkInPaths |= getParameterName(parameter.name).starts_with("network.");
  }
  if (failed(evaluateBody(frame)))
    return failure();

  SmallVector<DictionaryAttr> descriptions;
  for (auto [source, type] : llvm::zip(sources, body.getArgumentTypes())) {
    NamedAttrList attributes;
    attributes.set(names::kName, builder.getStringAttr(getParameterName(source->name)));
    auto ranked = dyn_cast<RankedTensorType>(type);
    if (source->isWeight)
      attributes.set(names::kParameter, builder.getUnitAttr());
    else if (ranked && ranked.getRank() > 0)
      attributes.set(names::kBatchDim, builder.getI64IntegerAttr(0));
    if (trainable.contains(source->name))
      attributes.set(kTrainable, builder.getUnitAttr());
    descriptions.push_back(attributes.getDictionary(builder.getContext()));
  }
  main.op.setAllArgAttrs(descriptions);
  main.op.setPublic();
  // A training step's entry is the framework's wrapper. What concerns the whole program is said at
  // the model's own `construct` or, if MindSpore has inlined that, at its first op.
  auto isOwn = [](Operation *op) { return !isFrameworkFile(getModelFrame(op->getLoc()).file); };
  SmallVector<Operation *> places(llvm::make_pointer_range(*module->getBody()));
  for (Function &function : functions)
    llvm::append_range(places, llvm::make_pointer_range(function.op.front()));
  if (auto *own = llvm::find_if(places, isOwn); own != places.end())
    main.op->setLoc((*own)->getLoc());
  describeModule(main);
  return success();
}

void Importer::describeModule(Function &main) {
  Operation *op = module->getOperation();
  op->setAttr(names::kTarget,
              builder.getStringAttr(dump.isOldFormat ? "mindspore@2.0" : "mindspore@2.10"));
  if (llvm::is_contained(dump.flags, "training"))
    op->setAttr(kTraining, builder.getUnitAttr());
  if (llvm::is_contained(dump.flags, "has_shard"))
    op->setAttr(kPropagation, builder.getUnitAttr());
  if (llvm::any_of(dump.graphs, [](auto &graph) { return graph.reused; }))
    op->setAttr(kLazyInline, builder.getUnitAttr());
  if (Context(op).get<ArrayAttr>(kDatasetStrategy)) {
    if (!datasetTypes) {
      datasetTypes.emplace();
      for (BlockArgument argument : main.op.getArguments())
        if (!main.op.getArgAttr(argument.getArgNumber(), names::kParameter))
          datasetTypes->push_back(argument.getType());
    }
    op->setAttr(kDatasetTypes, builder.getTypeArrayAttr(*datasetTypes));
  }
  if (microBatches > 0 && Context(op).splitsGraph())
    main.op->setAttr(names::kPipeline,
                     PipelineAttr::get(builder.getContext(),
                                       SymbolRefAttr::get(builder.getContext(), "mesh"), "pp",
                                       microBatches));
}

LogicalResult Importer::evaluateBody(Frame &frame) {
  frame.slots.reserve(frame.slots.size() + frame.graph->nodes.size());
  for (const DumpNode &node : frame.graph->nodes) {
    frame.node = &node;
    const Item *item = evaluateNode(frame);
    if (!item || error)
      return failure();
    if (item->depth > kMaxNesting)
      return error.set(node.call, "tuples or functions " + kTooDeep + " here");
    frame.slots.push_back(item);
  }
  Function &function = frame.function;
  function.result = frame.slots.back();
  SmallVector<Value> results;
  function.result->appendTensors(results);
  func::ReturnOp::create(frame.builder, locate(frame), results);
  function.op.setFunctionType(builder.getFunctionType(function.op.front().getArgumentTypes(),
                                                      ValueRange(results).getTypes()));
  return success();
}

const Item *Importer::evaluateNode(Frame &frame) {
  const DumpNode &node = *frame.node;
  StringRef callee, attributes;
  SmallVector<StringRef, 16> texts;
  if (failed(splitCall(node.call, callee, texts, attributes)))
    return error.reject(node.call, "the brackets of this node do not match, or " + kTooDeep);
  if (callee == "UpdateState")
    return arena.make(Item::Monad);
  if (callee == "RefToEmbed" && !texts.empty()) {
    // Names a parameter whose gradient is asked for: `%p` or `$(@graph:p)`.
    StringRef name = texts[0];
    trainable.insert(name.consume_front("%") ? name : name.rsplit(':').second.rtrim(')'));
    return arena.make(Item::Opaque);
  }

  SmallVector<const Item *, 16> operands;
  for (StringRef text : texts) {
    const Item *operand = evaluateOperand(frame, text, operands.size());
    if (!operand)
      return nullptr;
    operands.push_back(operand);
    fuel -= static_cast<int64_t>(operand->size);
    if (fuel < 0)
      return error.reject(node.call, "the tuples and calls of this dump unfold to "
                                     "many times its size; it is not checked");
    // Their other operands only order side effects.
    if (callee == "Load" || callee == "Depend" || callee == "Return")
      return operand;
  }

  if (callee.consume_front("call "))
    callee = callee.ltrim();
  if (callee.empty() || !StringRef("%$@").contains(callee[0])) {
    callee.consume_front("PrimFunc_");
    return evaluatePrimitive(frame, callee, operands, attributes);
  }
  const Item *function = evaluateOperand(frame, callee, StringRef::npos);
  return function ? call(frame, function, operands, {}) : nullptr;
}

const Item *Importer::evaluateOperand(Frame &frame, StringRef text, size_t position) {
  if (StringRef name = text; name.consume_front("%")) {
    const DumpGraph *graph = frame.graph;
    size_t nodesDone = frame.node - graph->nodes.data();
    if (size_t number = 0; !name.getAsInteger(10, number) && number < nodesDone)
      return frame.slots[frame.slots.size() - nodesDone + number];
    for (Frame *owner = &frame; owner; owner = owner->caller)
      if (auto it = parameters.find({owner->graph, getParameterKey(name)}); it != parameters.end())
        return read(frame, {owner->graph, it->second});
    return error.reject(text, "'" + text + "' is not defined before this use");
  }
  if (text.starts_with("$("))
    return evaluateFreeVariable(frame, text, position);
  if (text.starts_with("@")) {
    if (const DumpGraph *graph = graphs.lookup(text.drop_front()))
      return arena.make({.kind = Item::Graph, .graph = graph});
    return error.reject(text, "the dump lacks subgraph " + text);
  }
  if (isMonad(text))
    return arena.make({.kind = Item::Monad, .literal = builder.getUnitAttr()});
  if (text.starts_with("Tensor(")) {
    if (const Item *known = frame.constants.lookup(text))
      return known;
    const Item *constant = createOp(frame, kConstant, {}, spellings.getConstantType(text));
    return frame.constants[text] = constant;
  }
  if ((text.contains('@') || text.contains("Tensor(")) && !text.starts_with("{") &&
      consumeBrackets(text)) {
    SmallVector<const Item *> parts;
    for (StringRef part : splitList(text))
      if (!parts.emplace_back(evaluateOperand(frame, part, StringRef::npos)))
        return nullptr;
    return arena.make(Item::Tuple, parts);
  }
  Attribute literal = spellings.getLiteral(text);
  return literal ? arena.make({.kind = Item::Literal, .literal = literal}) : nullptr;
}

const Item *Importer::evaluateFreeVariable(Frame &frame, StringRef text, size_t position) {
  auto [graphName, name] = text.drop_front(2).drop_back().rsplit(':');
  graphName.consume_front("@");
  Frame *owner = &frame;
  while (owner && owner->graph->name != graphName)
    owner = owner->caller;
  if (!owner)
    return error.reject(text, "'" + text + "' is used outside its graph");
  const DumpGraph *graph = owner->graph;
  if (auto it = parameters.find({graph, getParameterKey(name)}); it != parameters.end())
    return read(frame, {graph, it->second});

  // A node is named by its Python variable, which may be assigned many times. The latest value of
  // the right type is the likely one, but an earlier one may live on under another name.
  Type type;
  if (position != StringRef::npos && !(type = spellings.getOperandType(*frame.node, position)))
    return nullptr;
  size_t nodesDone = owner->node - graph->nodes.data();
  std::optional<unsigned> latest;
  for (size_t back = 1; back <= nodesDone && !error; ++back) {
    const DumpNode &node = graph->nodes[nodesDone - back];
    unsigned slot = owner->slots.size() - back;
    if (node.name != name || (type && spellings.getResultType(node) != type))
      continue;
    latest = latest.value_or(slot);
    // The kinds up to Literal hold no tensor.
    if (owner->slots[slot] != owner->slots[*latest] && owner->slots[slot]->kind > Item::Literal)
      frame.function.op->setAttr(kAmbiguous, builder.getStringAttr(name));
  }
  return latest ? read(frame, {graph, *latest})
                : error.reject(text, "'" + text + "' is not defined before this use");
}

const Item *Importer::evaluatePrimitive(Frame &frame, StringRef name, Items operands,
                                        StringRef attributes) {
  if (name == "_VirtualDataset") {
    SmallVector<Value> tensors;
    for (const Item *operand : operands)
      operand->appendTensors(tensors);
    datasetTypes = llvm::to_vector(ValueRange(tensors).getTypes());
  }
  if (name == "MakeTuple" || name == "make_list" || name == "_VirtualDataset")
    return arena.make(Item::Tuple, operands);
  if (!operands.empty()) {
    if (name == "J")
      return arena.make(Item::Differentiated, operands.front());
    if (name == "Partial")
      return arena.make(Item::Partial, operands);
    if (name == "Shard")
      return evaluateShard(frame, operands);
  }
  Type result = spellings.getResultType(*frame.node);
  if (!result)
    return nullptr;
  if (name == "Switch" && operands.size() == 3 && isa<NoneType>(result))
    return arena.make(Item::Choice, operands);
  if (name == "switch_layer" && operands.size() == 2 && !operands[1]->parts.empty()) {
    SmallVector<const Item *> parts = {operands[0]};
    llvm::append_range(parts, operands[1]->parts);
    return arena.make(Item::Choice, parts);
  }
  if ((name == "TupleGetItem" || name == "list_getitem" || name == "RealTupleGetItem") &&
      operands.size() == 2 && operands[0]->kind == Item::Tuple)
    if (auto index = dyn_cast_if_present<IntegerAttr>(operands[1]->literal)) {
      auto count = static_cast<int64_t>(operands[0]->parts.size());
      int64_t at = index.getValue().getSExtValue();
      if (at < -count || at >= count)
        return error.reject(frame.node->call,
                            "a tuple of " + Twine(count) + " has no element " + Twine(at));
      return operands[0]->parts[at < 0 ? at + count : at];
    }
  if (name.empty() || !llvm::all_of(name, llvm::isPrint))
    return error.reject(frame.node->call, "expected the name of a primitive");
  constexpr uint64_t kMaxArguments = 16384;
  if (llvm::sum_of(llvm::map_range(operands, [](const Item *item) { return item->size; })) >
      kMaxArguments)
    return error.reject(frame.node->call, "this primitive has more than " + Twine(kMaxArguments) +
                                              " arguments, counting those in tuples");
  DictionaryAttr parsed = spellings.getAttributes(attributes);
  return parsed ? createOp(frame, name, operands, result, parsed) : nullptr;
}

/// `Shard(cell, in_strategy, out_strategy, device, level)`
const Item *Importer::evaluateShard(Frame &frame, Items operands) {
  NamedAttrList attributes;
  for (auto [name, operand] :
       llvm::zip(std::array{names::kStrategy, names::kOutStrategy}, operands.drop_front()))
    if (Attribute strategy = spellings.getStrategy(operand->literal, frame.node->call))
      attributes.set(name, strategy);
  return arena.make({.kind = Item::Sharded,
                     .literal = attributes.getDictionary(builder.getContext()),
                     .parts = operands.take_front()});
}

Attribute Importer::describeOperand(const Item *operand) {
  if (operand->kind == Item::Tensor)
    return builder.getUnitAttr();
  if (operand->kind == Item::Literal)
    return operand->literal;
  if (operand->parts.empty())
    return builder.getStringAttr(kUnknownArgument);
  return builder.getArrayAttr(
      llvm::map_to_vector(operand->parts, [&](const Item *part) { return describeOperand(part); }));
}

const Item *Importer::createOp(Frame &frame, StringRef name, Items operands, Type result,
                               DictionaryAttr attributes) {
  if (!result)
    return nullptr;
  SmallVector<Type> types;
  builder.getTupleType(result).getFlattenedTypes(types);
  llvm::erase_if(types, llvm::IsaPred<NoneType>);
  if (types.empty()) // shape arithmetic, printing and the like
    return arena.make(Item::Opaque);

  SmallString<64> fullName({MindSporeDialect::getDialectNamespace(), ".", name});
  OperationState state(locate(frame), fullName);
  state.addTypes(types);
  SmallVector<Attribute> arguments;
  for (const Item *operand : operands) {
    operand->appendTensors(state.operands);
    if (operand->kind != Item::Monad)
      arguments.push_back(describeOperand(operand));
    else if (!operand->literal && (name.ends_with("View") || name.starts_with("Inplace")))
      state.attributes.set(kAfterEffect, builder.getUnitAttr());
  }
  if (attributes)
    state.addAttributes(attributes.getValue());
  if (!llvm::all_of(arguments, llvm::IsaPred<UnitAttr>)) {
    state.addAttribute(kArguments, builder.getArrayAttr(arguments));
    if (Attribute strategy = state.attributes.get(names::kStrategy);
        strategy && (name == "GroupedMatmul" || state.attributes.get(kSelfDefined)))
      state.attributes.set(names::kStrategy, keepTensorEntries(strategy, arguments));
  }

  const DumpNode &node = *frame.node;
  if (std::string path = findCell(frame); !path.empty())
    state.addAttribute(names::kScope, builder.getStringAttr(path));
  if (name != kConstant) {
    if (StringRef variable = getVariableName(node.name); !variable.empty())
      state.addAttribute(names::kName, builder.getStringAttr(variable));
    if (SmallVector<int64_t> divisors = getDivisors(node); !divisors.empty())
      state.addAttribute(kDivisors, builder.getDenseI64ArrayAttr(divisors));
  }
  if (name == "StridedSlice")
    if (std::optional<int32_t> number = getMicroBatch(node.scope))
      microBatches = std::max(microBatches, *number + int64_t{1});

  auto next = frame.builder.create(state)->result_begin();
  return arena.makeOfType(result, [&](Type) { return *next++; });
}

/// A function such as `ops.cast` is traced once, so its node can bear the scope of another caller.
/// The graph's own scope, which its Return has, is then all that is known.
std::string Importer::findCell(const Frame &frame) const {
  std::string outer = getCellPath(frame.graph->nodes.back().scope, keepNetworkInPaths);
  std::string own = getCellPath(frame.node->scope, keepNetworkInPaths);
  StringRef innermost = frame.node->frames.substr(frame.node->frames.rfind('\n') + 1);
  bool isInside = outer.empty() || StringRef(own).starts_with(outer + ".");
  return isInside && !innermost.contains("/mindspore/ops/") ? own : outer;
}

Location Importer::locate(const Frame &frame) {
  // A node that the compiler added has no frames, and belongs to its graph.
  for (StringRef frames : {frame.node->frames, frame.graph->frames})
    if (LocationAttr location = spellings.getLocation(frames))
      return location;
  return locateInDump(frame.node->call);
}

Location Importer::locateInDump(StringRef text) {
  if (lineStarts.empty())
    for (StringRef rest = buffer.getBuffer(); !rest.empty(); takeLine(rest))
      lineStarts.push_back(rest.data());
  auto line = llvm::upper_bound(lineStarts, text.data()) - lineStarts.begin();
  return FileLineColLoc::get(builder.getContext(), buffer.getBufferIdentifier(), line, 1);
}

} // namespace shardopt::ms
