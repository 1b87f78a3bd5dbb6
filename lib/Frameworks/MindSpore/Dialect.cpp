#include "Frameworks/MindSpore/Dialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;

MLIR_DEFINE_EXPLICIT_TYPE_ID(shardopt::ms::MindSporeDialect)

namespace shardopt::ms {

using Operands = SmallVector<OpAsmParser::UnresolvedOperand>;

/// `(%x, [%y, %z], 1, none)`, or the same in square brackets for a tuple.
static ParseResult parseArguments(OpAsmParser &parser, OpAsmParser::Delimiter brackets,
                                  Operands &operands, SmallVectorImpl<Attribute> &arguments) {
  return parser.parseCommaSeparatedList(brackets, [&]() -> ParseResult {
    OpAsmParser::UnresolvedOperand operand;
    if (OptionalParseResult parsed = parser.parseOptionalOperand(operand); parsed.has_value()) {
      operands.push_back(operand);
      arguments.push_back(parser.getBuilder().getUnitAttr());
      return *parsed;
    }
    if (*parser.getCurrentLocation().getPointer() != '[')
      return parser.parseAttribute(arguments.emplace_back());
    SmallVector<Attribute> elements;
    if (parseArguments(parser, OpAsmParser::Delimiter::Square, operands, elements))
      return failure();
    arguments.push_back(parser.getBuilder().getArrayAttr(elements));
    return success();
  });
}

static ParseResult parsePrimitive(OpAsmParser &parser, OperationState &state) {
  Operands operands;
  SmallVector<Attribute> arguments;
  FunctionType type;
  if (parseArguments(parser, OpAsmParser::Delimiter::Paren, operands, arguments) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type) ||
      parser.resolveOperands(operands, type.getInputs(), parser.getNameLoc(), state.operands))
    return failure();
  state.addTypes(type.getResults());
  if (!llvm::all_of(arguments, llvm::IsaPred<UnitAttr>))
    state.attributes.set(kArguments, parser.getBuilder().getArrayAttr(arguments));
  return success();
}

static void printArguments(OpAsmPrinter &printer, ArrayAttr arguments, OperandRange &operands) {
  llvm::interleaveComma(arguments, printer, [&](Attribute argument) {
    if (isa<UnitAttr>(argument)) {
      printer << operands.front();
      operands = operands.drop_front();
    } else if (auto tuple = dyn_cast<ArrayAttr>(argument)) {
      printer << '[';
      printArguments(printer, tuple, operands);
      printer << ']';
    } else if (auto integer = dyn_cast<IntegerAttr>(argument);
               integer && integer.getType().isSignlessInteger(64)) {
      printer << integer.getInt();
    } else {
      printer << argument;
    }
  });
}

static void printPrimitive(Operation *op, OpAsmPrinter &printer) {
  OperandRange operands = op->getOperands();
  printer << '(';
  if (auto arguments = op->getAttrOfType<ArrayAttr>(kArguments))
    printArguments(printer, arguments, operands);
  else
    printer << operands;
  printer << ')';
  printer.printOptionalAttrDict(op->getAttrs(), {kArguments});
  printer << " : ";
  printer.printFunctionalType(op);
}

MindSporeDialect::MindSporeDialect(MLIRContext *context)
    : Dialect(getDialectNamespace(), context, TypeID::get<MindSporeDialect>()) {
  allowUnknownOperations();
}

std::optional<Dialect::ParseOpHook> MindSporeDialect::getParseOperationHook(StringRef) const {
  return ParseOpHook(parsePrimitive);
}

llvm::unique_function<void(Operation *, OpAsmPrinter &)>
MindSporeDialect::getOperationPrinter(Operation *op) const {
  Attribute arguments = op->getAttr(kArguments);
  bool argumentsFit =
      !arguments || (isa<ArrayAttr>(arguments) && countTensors(arguments) == op->getNumOperands());
  bool isBareName = llvm::all_of(op->getName().stripDialect(),
                                 [](char c) { return llvm::isAlnum(c) || c == '_'; });
  if (!argumentsFit || !isBareName || op->getNumRegions() || op->getNumSuccessors() ||
      op->getPropertiesAsAttribute())
    return nullptr;
  return printPrimitive;
}

bool isPrimitive(Operation *op) { return isa_and_present<MindSporeDialect>(op->getDialect()); }

std::optional<SmallVector<int64_t, 4>> getIntegers(Attribute literal) {
  auto tuple = dyn_cast_if_present<ArrayAttr>(literal);
  SmallVector<int64_t, 4> integers;
  for (Attribute element : tuple ? tuple.getValue() : ArrayRef(literal)) {
    auto integer = dyn_cast_if_present<IntegerAttr>(element);
    if (!integer || !integer.getValue().isSignedIntN(64))
      return std::nullopt;
    integers.push_back(isa<BoolAttr>(integer) ? integer.getValue().isOne()
                                              : integer.getValue().getSExtValue());
  }
  return integers;
}

unsigned countTensors(Attribute argument) {
  auto tuple = dyn_cast<ArrayAttr>(argument);
  return tuple ? llvm::sum_of(llvm::map_range(tuple, countTensors)) : isa<UnitAttr>(argument);
}

} // namespace shardopt::ms
