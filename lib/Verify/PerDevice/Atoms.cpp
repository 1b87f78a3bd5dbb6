#include "Verify/PerDevice/Atoms.h"

#include "Support/Divisors.h"
#include "Support/Wording.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <set>

using namespace mlir;

namespace shardopt::states {
namespace {

/// The layouts and groups that a module's per-device code names.
struct Mentions {
  explicit Mentions(ModuleOp module) {
    auto add = [&](Attribute attribute) {
      if (isa_and_present<AxesAttr, LayoutAttr>(attribute))
        all.insert(attribute);
    };
    module.walk([&](Operation *op) {
      if (auto function = dyn_cast<FunctionOpInterface>(op);
          function && op->hasAttr(names::kPerDevice)) {
        for (unsigned index : llvm::seq(function.getNumArguments()))
          add(function.getArgAttr(index, names::kLayout));
        for (unsigned index : llvm::seq(function.getNumResults()))
          add(function.getResultAttr(index, names::kLayout));
      }
      if (!isa_and_present<ShardDialect>(op->getDialect()) || isa<ConstraintOp, ReshardOp>(op))
        return;
      Attribute axes = op->getInherentAttr("axes").value_or(nullptr);
      add(axes);
      add(op->getInherentAttr("layout").value_or(nullptr));
      if (isa<PermuteOp, MoveOp>(op))
        tabled.insert(axes);
    });
  }

  SetVector<Attribute> all;
  /// The groups of ops with a table of devices, which may tell any part of an axis apart.
  DenseSet<Attribute> tabled;
};

std::pair<FlatSymbolRefAttr, std::vector<CutSpec>> getSpecs(Attribute mention) {
  if (auto axes = dyn_cast<AxesAttr>(mention))
    return {axes.getMesh(), axes.getSpecs()};
  auto layout = cast<LayoutAttr>(mention);
  std::vector<CutSpec> specs = layout.getSpec().partial;
  for (const DimSpec &dim : layout.getSpec().dims)
    llvm::append_range(specs, dim.cuts);
  return {layout.getMesh(), specs};
}

/// Cuts a part of an axis into its prime factors, if they can stand in only one order.
void appendPrimes(SmallVectorImpl<Cut> &atoms, Cut part) {
  SmallVector<int64_t> divisors = listDivisors(part.size);
  int64_t prime = divisors[1];
  if (llvm::any_of(llvm::drop_begin(divisors), [&](int64_t d) { return d % prime != 0; }))
    return atoms.push_back(part);
  for (; part.size > 1; part = part.minor(part.size / prime))
    atoms.push_back(part.major(prime));
}

} // namespace

std::optional<Atoms> Atoms::find(ModuleOp module) {
  Mentions mentions(module);
  MeshOp declared;
  // The strides at which each axis is cut.
  std::map<int32_t, std::set<int64_t, std::greater<>>> borders;
  std::set<int32_t> tabled;
  for (Attribute mention : mentions.all) {
    auto [name, specs] = getSpecs(mention);
    if (!declared)
      declared = module.lookupSymbol<MeshOp>(name);
    if (!declared || declared.getSymName() != name.getValue())
      return std::nullopt;
    for (const CutSpec &spec : specs) {
      std::optional<Cut> cut = llvm::expectedToOptional(resolveCut(spec, declared.getMesh()));
      if (!cut || !cut->isAxis())
        continue;
      borders[cut->meshAxis].insert({cut->stride, cut->stride * cut->size});
      if (mentions.tabled.contains(mention))
        tabled.insert(cut->meshAxis);
    }
  }
  if (!declared)
    return std::nullopt;

  Atoms found;
  found.mesh = declared.getMesh();
  for (Cut axis : found.mesh.getCuts()) {
    auto &own = borders[axis.meshAxis];
    own.insert({axis.stride, axis.stride * axis.size});
    auto parts = llvm::zip(own, llvm::drop_begin(own));
    if (llvm::any_of(parts, [](auto part) { return std::get<0>(part) % std::get<1>(part) != 0; })) {
      found.opaque |= bitOf(found.size());
      found.atoms.push_back(axis);
      continue;
    }
    for (auto [top, stride] : parts) {
      Cut part{top / stride, static_cast<int32_t>(stride), axis.meshAxis};
      tabled.contains(axis.meshAxis) ? appendPrimes(found.atoms, part)
                                     : found.atoms.push_back(part);
    }
  }
  return found;
}

Cuts Atoms::resolve(AxesAttr axes) const {
  Cuts cuts;
  for (const CutSpec &spec : axes.getSpecs())
    appendCut(cuts, llvm::cantFail(resolveCut(spec, mesh)));
  return cuts;
}

SmallVector<unsigned, 4> Atoms::list(ArrayRef<Cut> axes) const {
  SmallVector<unsigned, 4> found;
  for (Cut axis : axes)
    for (auto [index, atom] : llvm::enumerate(atoms))
      if (axis.overlaps(atom))
        found.push_back(index);
  return found;
}

AtomMask Atoms::getMask(ArrayRef<Cut> axes) const {
  AtomMask mask = 0;
  for (unsigned atom : list(axes))
    mask |= bitOf(atom);
  return mask;
}

Cuts Atoms::getCuts(AtomMask mask) const {
  Cuts cuts;
  for (auto [index, atom] : llvm::enumerate(atoms))
    if (mask & bitOf(index))
      appendCut(cuts, atom);
  return cuts;
}

std::string Atoms::spell(AtomMask mask) const {
  return joinWords(
      llvm::map_to_vector(getCuts(mask), [&](Cut cut) { return getSpec(cut, mesh).str(); }));
}

} // namespace shardopt::states
