#include "Frameworks/StableHLO/StableHLO.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/DialectImplementation.h"

using namespace mlir;

namespace shardopt::hlo {
namespace {

class OpaqueDialect : public Dialect {
public:
  OpaqueDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    allowUnknownOperations();
    allowUnknownTypes();
  }

  Attribute parseAttribute(DialectAsmParser &parser, Type type) const override {
    return OpaqueAttr::get(StringAttr::get(getContext(), getNamespace()),
                           parser.getFullSymbolSpec(), type ? type : NoneType::get(getContext()));
  }
};

} // namespace

void loadOpaqueDialects(MLIRContext *context) {
  static SelfOwningTypeID stablehlo, sdy;
  auto load = [&](StringRef name, TypeID id) {
    if (!context->getOrLoadDialect(name))
      context->getOrLoadDialect(name, id,
                                [&] { return std::make_unique<OpaqueDialect>(name, context, id); });
  };
  load("stablehlo", stablehlo);
  load("sdy", sdy);
}

} // namespace shardopt::hlo
