// Types, constants and frames of a dump.

#include "Frameworks/MindSpore/Import/Spellings.h"

#include "Diagnostics/SourceFrames.h"
#include "Frameworks/MindSpore/Dialect.h"
#include "shardopt/Dialect/Shard.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace shardopt::ms {
namespace {

/// The text between the brackets of `Name(...)` or `Name[...]`.
std::optional<StringRef> unwrap(StringRef text, StringRef name) {
  if (text.consume_front(name) && consumeBrackets(text))
    return text;
  return std::nullopt;
}

std::string excerpt(StringRef text) {
  return ("'" + text.take_front(40) + (text.size() > 40 ? "...'" : "'")).str();
}

Type getElementType(StringRef name, Builder &builder) {
  bool isUnsigned = name.consume_front("U");
  unsigned width = 0;
  if (name.starts_with("Int") && !name.drop_front(3).getAsInteger(10, width) && width > 0 &&
      width <= 64)
    return isUnsigned ? builder.getIntegerType(width, /*isSigned=*/false)
                      : builder.getIntegerType(width);
  return llvm::StringSwitch<Type>(name)
      .Case("Bool", builder.getI1Type())
      .Case("Float16", builder.getF16Type())
      .Case("BFloat16", builder.getBF16Type())
      .Case("Float32", builder.getF32Type())
      .Case("Float64", builder.getF64Type())
      .Case("Float8E4M3FN", builder.getType<Float8E4M3FNType>())
      .Case("Float8E5M2", builder.getType<Float8E5M2Type>())
      .Case("HiFloat8", builder.getI8Type()) // MLIR has no such float
      .Case("Complex64", ComplexType::get(builder.getF32Type()))
      .Case("Complex128", ComplexType::get(builder.getF64Type()))
      .Default(nullptr);
}

/// Attributes that say nothing about the computation or its split.
bool isBookkeeping(StringRef key) {
  return key.empty() || key.contains('.') || key.ends_with("put_names") ||
         key.starts_with("side_effect_") || key.starts_with("infer_") || key == "cust_aicpu" ||
         key == kArguments;
}

} // namespace

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

Type Spellings::getType(StringRef text) {
  if (Type known = types.lookup(text))
    return known;
  if (!text.starts_with("<") || !text.contains('>'))
    return error.reject(text, "expected a type, but found " + excerpt(text));
  // A parameter's line goes on after its type.
  SmallVector<StringRef, 16> fields = splitList(text.drop_front());
  fields.resize(2);
  return types[text] = parseType(fields[0], fields[1].split('>').first);
}

Type Spellings::getResultType(const DumpNode &node) {
  constexpr StringRef arrow = ") -> (";
  size_t at = node.types.size();
  do
    at = node.types.rfind('-', at);
  while (at != StringRef::npos && (at < 2 || !node.types.substr(at - 2).starts_with(arrow)));
  if (at == StringRef::npos || !node.types.ends_with(")"))
    return error.reject(node.types, "expected '(inputs) -> (output)'");
  return getType(node.types.drop_front(at - 2 + arrow.size()).drop_back());
}

Type Spellings::getOperandType(const DumpNode &node, size_t index) {
  StringRef inputs = node.types.drop_front(node.types.empty() ? 0 : 1);
  for (StringRef field : splitList(inputs))
    if (field.starts_with("<") && index-- == 0)
      return getType(StringRef(field.data(), inputs.end() - field.data()));
  return error.reject(node.types, "expected a type for each operand");
}

Type Spellings::getConstantType(StringRef text) {
  SmallVector<StringRef, 16> fields = splitList(unwrap(text, "Tensor").value_or(""));
  fields.resize(2);
  std::optional<StringRef> shape = unwrap(fields[0], "shape=");
  if (!shape || !fields[1].consume_front("dtype="))
    return error.reject(text, "expected 'Tensor(shape=[...], dtype=...'");
  return parseTensorType(fields[1], *shape);
}

Type Spellings::parseType(StringRef kind, StringRef shape) {
  kind = unwrap(kind, "Ref").value_or(kind);
  if (std::optional<StringRef> element = unwrap(kind, "Tensor")) {
    if (!consumeBrackets(shape))
      return error.reject(kind, "expected a shape after " + excerpt(kind));
    return parseTensorType(*element, shape);
  }
  for (auto [list, shapeList] :
       {std::pair("Tuple", "TupleShape"), std::pair("List", "ListShape")}) {
    std::optional<StringRef> kinds = unwrap(kind, list);
    std::optional<StringRef> shapes = unwrap(shape, shapeList);
    if (kinds && shapes && kinds->contains("Tensor["))
      return parseTupleType(*kinds, *shapes);
  }
  if (kind.count('[') != kind.count(']') || kind.count('[') >= kMaxNesting)
    return error.reject(kind, "the brackets of this type do not match, or " + kTooDeep);
  return builder.getNoneType();
}

Type Spellings::parseTupleType(StringRef kinds, StringRef shapeList) {
  SmallVector<StringRef, 16> shapes = splitList(shapeList);
  SmallVector<Type> elements;
  for (StringRef kind : splitList(kinds)) {
    size_t count = 1;
    if (auto [once, times] = kind.rsplit('*'); !times.getAsInteger(10, count))
      kind = once;
    if (count > shapes.size() - elements.size())
      return error.reject(kinds, "this tuple has more types than shapes");
    for (; count > 0; --count)
      if (!elements.emplace_back(parseType(kind, shapes[elements.size()])))
        return nullptr;
  }
  return builder.getTupleType(elements);
}

Type Spellings::parseTensorType(StringRef element, StringRef dimensions) {
  if (element == "String")
    return builder.getNoneType();
  Type elementType = getElementType(element, builder);
  if (!elementType)
    return error.reject(element, excerpt(element) + " is not a known element type");
  if (dimensions == "-2")
    return UnrankedTensorType::get(elementType);
  SmallVector<int64_t> shape;
  int64_t bits = 128; // the widest element
  for (StringRef dimension : splitList(dimensions)) {
    int64_t size = 0;
    if (dimension.getAsInteger(10, size) || size < -1)
      return error.reject(dimension.empty() ? element : dimension,
                          excerpt(dimension) + " is not the size of a dimension");
    if (llvm::MulOverflow(bits, std::max<int64_t>(size, 1), bits))
      return error.reject(dimensions, "a tensor of shape (" + dimensions +
                                          ") is too large: its size overflows");
    shape.push_back(size < 0 ? ShapedType::kDynamic : size);
  }
  if (shape.size() > kMaxRank)
    return error.reject(dimensions, "a tensor may have at most " + Twine(kMaxRank) + " dimensions");
  return RankedTensorType::get(shape, elementType);
}

//===----------------------------------------------------------------------===//
// Literals and attributes
//===----------------------------------------------------------------------===//

Attribute Spellings::getLiteral(StringRef text) {
  if (Attribute known = literals.lookup(text))
    return known;
  return literals[text] = parseLiteral(text);
}

Attribute Spellings::parseLiteral(StringRef text) {
  if (StringRef inner = text; consumeBrackets(inner)) {
    if (text.starts_with("{"))
      return parseDictionary(inner);
    SmallVector<Attribute> elements;
    for (StringRef element : splitList(inner))
      if (!elements.emplace_back(getLiteral(element)))
        return nullptr;
    return builder.getArrayAttr(elements);
  }
  if (text == "None")
    return TypeAttr::get(builder.getNoneType());
  if (text == "true" || text == "True" || text == "Bool(1)")
    return builder.getBoolAttr(true);
  if (text == "false" || text == "False" || text == "Bool(0)")
    return builder.getBoolAttr(false);

  // Newer releases give a number's type: I64(1), F32(0.5).
  StringRef number = text;
  if (StringRef inner = text.ltrim("IUBF").ltrim("0123456789");
      inner.size() < text.size() && consumeBrackets(inner))
    number = inner;
  if (int64_t integer = 0; !number.getAsInteger(10, integer))
    return builder.getI64IntegerAttr(integer);
  if (double real = 0; number.size() < 40 && llvm::to_float(number, real))
    return builder.getF64FloatAttr(real);
  if (text.size() >= 2 && (text[0] == '"' || text[0] == '\''))
    text = text.drop_front().drop_back();
  return builder.getStringAttr(text);
}

Attribute Spellings::parseDictionary(StringRef entries) {
  NamedAttrList dictionary;
  for (StringRef entry : splitList(entries)) {
    auto [key, text] = entry.split(':');
    Attribute value = getLiteral(text.trim());
    if (!value)
      return nullptr;
    if (key = key.trim("'\" \t"); !key.empty())
      dictionary.set(key, value);
  }
  return dictionary.getDictionary(builder.getContext());
}

Attribute Spellings::getStrategy(Attribute literal, StringRef at) {
  llvm::Expected<Attribute> strategy = convertStrategy(literal);
  return strategy ? *strategy : error.reject(at, llvm::toString(strategy.takeError()));
}

DictionaryAttr Spellings::getAttributes(StringRef text) {
  if (DictionaryAttr known = attributeLists.lookup(text))
    return known;
  NamedAttrList attributes;
  for (StringRef rest = text; rest.contains('{');) {
    StringRef title = rest.take_front(rest.find('{'));
    rest = rest.drop_front(title.size());
    size_t length = findBracketEnd(rest);
    if (length == StringRef::npos)
      return error.reject(rest, "this '{' is never closed, or its brackets " + kTooDeep);
    StringRef entries = rest.slice(1, length - 1);
    rest = rest.drop_front(length);
    if (entries.consume_front("instance name:"))
      attributes.set(names::kInstance, builder.getStringAttr(entries.trim()));
    else if (failed(parseAttributes(entries, attributes)))
      return nullptr;
  }
  return attributeLists[text] = attributes.getDictionary(builder.getContext());
}

LogicalResult Spellings::parseAttributes(StringRef entries, NamedAttrList &attributes) {
  for (StringRef entry : splitList(entries)) {
    auto [key, text] = entry.split(':');
    key = key.rtrim();
    text = text.ltrim();
    if (isBookkeeping(key) || text == "None")
      continue;
    Attribute value = getLiteral(text);
    bool isLayout = key == "in_layout" || key == "out_layout";
    if (value && (isLayout || key == "in_strategy" || key == "out_strategy")) {
      if (key == "out_layout" && namesNoAxis(value))
        attributes.set(kScattersWhole, builder.getUnitAttr());
      value = getStrategy(value, entry);
      key = key.starts_with("in") ? names::kStrategy : names::kOutStrategy;
      // Where an op has both, the layout says more. A search's choice follows the user's.
      if (value && !isLayout && isa_and_present<MatrixStrategyAttr>(attributes.get(key)))
        continue;
    }
    if (!value)
      return failure();
    attributes.set(key, value);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Locations and names
//===----------------------------------------------------------------------===//

LocationAttr Spellings::getLocation(StringRef frames) {
  auto [entry, isNew] = stacks.try_emplace(frames);
  if (!isNew)
    return entry->second;

  // Each function's `def` is followed by the lines that control passed through.
  // Only the last of them is part of the stack.
  struct Activation {
    FrameLine definition, current;
  };
  SmallVector<Activation> stack;
  while (!frames.empty()) {
    std::optional<FrameLine> frame = parseFrame(takeLine(frames));
    if (!frame)
      continue;
    StringRef code = frame->source.ltrim();
    bool startsFunction = code.starts_with("def ") || code.starts_with("@");
    auto owner = llvm::find_if(llvm::reverse(stack), [&](Activation &outer) {
      const FrameLine &function = outer.definition;
      return function.file == frame->file && function.line <= frame->line &&
             frame->line <= function.last;
    });
    if (!startsFunction && owner != stack.rend()) {
      owner->current = *frame;
      stack.erase(owner.base(), stack.end());
      continue;
    }
    if (stack.size() == kMaxNesting)
      stack.erase(stack.begin());
    stack.push_back({*frame, *frame});
  }

  LocationAttr location;
  for (const Activation &activation : stack) {
    const FrameLine &at = activation.current;
    Location frame =
        makeFrame(builder.getContext(), {at.file.str(), at.line, at.column, at.source.str()});
    location = location ? CallSiteLoc::get(frame, location) : LocationAttr(frame);
  }
  return entry->second = location;
}

std::string getCellPath(StringRef scope, bool keepNetwork) {
  bool endsInOp = scope.starts_with("Fullname");
  scope = scope.split('(').second.rtrim(')').split('/').second;
  std::string path;
  bool wrapped = false;
  while (!scope.empty()) {
    auto [cell, rest] = scope.split('/');
    if (endsInOp && rest.empty())
      break;
    scope = rest;
    cell = cell.rsplit('-').first;
    // Training wrappers hold the model under these names, and add nothing to
    // the names of its parameters.
    if (path.empty() && (cell == "network" || cell == "_backbone")) {
      wrapped = true;
      continue;
    }
    if (!path.empty())
      path += '.';
    path += cell;
  }
  if (keepNetwork && wrapped)
    return path.empty() ? "network" : "network." + path;
  return path;
}

StringRef getVariableName(StringRef name) {
  name = name.substr(name.rfind('$') + 1);
  name.consume_front("\xD1\x84"); // marks a variable that control flow merges
  if (name.empty() || llvm::isDigit(name[0]) || name.contains("CNode"))
    return {};
  return name;
}

std::optional<int32_t> getMicroBatch(StringRef scope) {
  StringRef rest = scope.split("/micro_inputs-CellList/").second;
  int32_t number = 0;
  if (rest.consumeInteger(10, number) || number < 0)
    return std::nullopt;
  return number;
}

SmallVector<int64_t> getDivisors(const DumpNode &node) {
  // `S:[s1<[2,inf]|2N>, 16]` is a shape whose first dimension is even, and
  // `|8N+4` one that is 4 modulo 8. `V:` is a value.
  SmallVector<int64_t> divisors;
  StringRef inputs = node.symbols.split(" -> ").first.trim();
  consumeBrackets(inputs);
  for (StringRef input : splitList(inputs)) {
    if (!input.consume_front("S:"))
      continue;
    while (input.contains('<')) {
      StringRef facts;
      std::tie(facts, input) = input.split('<').second.split('>');
      facts = facts.split('|').second;
      int64_t step = 1, offset = 0;
      if (facts.consumeInteger(10, step) || !facts.consume_front("N") || step < 1)
        step = 1;
      if (facts.consume_front("+") && !facts.consumeInteger(10, offset) && offset > 0)
        step = std::gcd(step, offset);
      divisors.push_back(step);
    }
  }
  return divisors;
}

} // namespace shardopt::ms
