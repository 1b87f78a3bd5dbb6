#include "Verify/PerDevice/Chain.h"

#include "Verify/PerDevice/Communication.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <random>

using namespace mlir;

namespace shardopt::perdevice {
namespace {

/// A block may be a small share of the tensor.
constexpr int64_t kBlockProbes = 512, kProbes = 48, kSingleOpProbes = 12;

bool hasTable(Operation *op) {
  auto block = dyn_cast_if_present<MoveOp>(op);
  return block && !block.getAxes().getSpecs().empty();
}

Value stepBack(Operation *op, ArrayRef<Cut> axes, Point &point) {
  int64_t position = indexInGroup(axes, point.device);
  ArrayRef<int64_t> in = getShape(op->getOperand(0)), out = getShape(op->getResult(0));
  auto ungather = [&](unsigned dim, int64_t piece) {
    point.device = deviceInGroup(axes, point.device, point.index[dim] / piece);
    point.index[dim] %= piece;
  };
  if (isa<AllReduceOp, ReduceScatterOp>(op))
    point.device = deviceInGroup(axes, point.device, countDevices(axes) - 1);
  if (auto gather = dyn_cast<AllGatherOp>(op)) {
    ungather(gather.getDim(), in[gather.getDim()]);
  } else if (auto exchange = dyn_cast<AllToAllOp>(op)) {
    int64_t count = countDevices(axes);
    ungather(exchange.getConcatDim(), out[exchange.getConcatDim()] / count);
    point.index[exchange.getSplitDim()] += position * (in[exchange.getSplitDim()] / count);
  } else if (isa<AllSliceOp, ReduceScatterOp>(op)) {
    int64_t dim = op->getAttrOfType<IntegerAttr>("dim").getInt();
    point.index[dim] += position * out[dim];
  } else if (auto permute = dyn_cast<PermuteOp>(op)) {
    if (permute.getSources()[position] < 0)
      return {};
    point.device = deviceInGroup(axes, point.device, permute.getSources()[position]);
  } else if (auto rearrange = dyn_cast<RearrangeOp>(op)) {
    ArrayRef<int64_t> view = rearrange.getView(), order = rearrange.getOrder();
    auto viewed = delinearize(linearize(point.index, computeStrides(out)),
                              computeStrides(applyPermutation(view, order)));
    int64_t flat = linearize(viewed, applyPermutation(computeStrides(view), order));
    point.index = delinearize(flat, computeStrides(in));
  } else if (auto block = dyn_cast<MoveOp>(op)) {
    ArrayRef<int64_t> sizes = block.getSizes();
    auto to = block.getDestOffsets().slice(position * sizes.size(), sizes.size());
    auto from = block.getSourceOffsets().slice(position * sizes.size(), sizes.size());
    for (auto [at, begin, size] : llvm::zip_equal(point.index, to, sizes))
      if (begin < 0 || at < begin || at >= begin + size)
        return block.getDest();
    for (auto [at, begin, origin] : llvm::zip_equal(point.index, to, from))
      at += origin - begin;
  }
  return op->getOperand(0);
}

} // namespace

bool endsChain(Value value) {
  if (!isMovement(value.getDefiningOp()) || value.use_empty())
    return true;
  // One reshard may directly follow another.
  return llvm::any_of(value.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    return !isMovement(user) || isa<KeepFirstOp>(user) ||
           (use.getOperandNumber() == 0 && hasTable(user) && hasTable(value.getDefiningOp()));
  });
}

void Chain::add(Operation *op) {
  AxisMask mask = subAxes.getMask(groups[op] = getGroup(op));
  reduced |= isa<AllReduceOp, ReduceScatterOp>(op) ? mask : 0;
  kept |= isa<KeepFirstOp>(op) ? mask : 0;
  fetched |= isa<AllGatherOp, AllToAllOp, PermuteOp, MoveOp>(op) ? mask : 0;
  involved |= mask;
  hasBlocks |= isa<MoveOp>(op);
  hasPermute |= isa<PermuteOp>(op);
  reorders |= isa<RearrangeOp>(op) || hasTable(op);
  if (isa<AllGatherOp, AllToAllOp, PermuteOp>(op) ? !suspect || hasTable(suspect)
                                                  : !suspect && hasTable(op))
    suspect = op;
}

Chain::Chain(const SubAxes &subAxes, Value target) : target(target), subAxes(subAxes) {
  assert(isMovement(target.getDefiningOp()) && "a chain ends in a movement");
  llvm::SmallSetVector<Value, 1> sources;
  for (SmallVector<Operation *> pending = {target.getDefiningOp()}; !pending.empty();) {
    if (Operation *op = pending.pop_back_val(); !groups.contains(op)) {
      add(op);
      for (Value operand : op->getOperands()) {
        if (!endsChain(operand))
          pending.push_back(operand.getDefiningOp());
        else if (!isa<MoveOp>(op) || !operand.getDefiningOp<FillOp>())
          sources.insert(operand);
      }
    }
    if (!pending.empty() || sources.size() < 2)
      continue;
    // A reshard has one source, so a later one that blocks were moved into is a part of it.
    const auto *last = llvm::max_element(sources, [](Value a, Value b) {
      Operation *first = a.getDefiningOp<MoveOp>(), *second = b.getDefiningOp<MoveOp>();
      return second && (!first || (first->getBlock() == second->getBlock() &&
                                   first->isBeforeInBlock(second)));
    });
    if (auto block = last->getDefiningOp<MoveOp>()) {
      pending.push_back(block);
      sources.erase(last);
    }
  }
  if (sources.size() == 1)
    source = sources.front();
}

Chain::Trace Chain::trace(Point point) const {
  bool isWanted = false, isRepeated = false;
  AxisMask passed = 0;
  for (Value value = target; value != source;) {
    auto entry = groups.find(value.getDefiningOp());
    value = entry == groups.end() ? Value() : stepBack(entry->first, entry->second, point);
    if (!value)
      return {std::nullopt, isWanted};
    // Blocks travel by permutes. What another op has left unwritten is padding, and may go along.
    if (hasTable(entry->first))
      isWanted |= value != cast<MoveOp>(entry->first).getDest();
    else
      isWanted &= isa<PermuteOp>(entry->first);
    if (isa<AllReduceOp, ReduceScatterOp>(entry->first)) {
      AxisMask mask = subAxes.getMask(entry->second);
      isRepeated |= (std::exchange(passed, passed | mask) & mask) != 0;
    }
  }
  return {std::move(point), isRepeated || passed != reduced};
}

bool Chain::probe(function_ref<bool(const Point &)> holds) const {
  ArrayRef<int64_t> shape = getShape(target);
  int64_t numDevices = subAxes.getMesh().getNumDevices(), points = numDevices;
  int64_t probes = hasBlocks ? kBlockProbes : groups.size() > 1 ? kProbes : kSingleOpProbes;
  for (int64_t size : shape)
    points = std::min(points, probes + 1) * std::min(size, probes + 1);
  std::minstd_rand random;
  return llvm::all_of(llvm::seq(std::min(points, probes)), [&](int64_t rest) {
    auto below = [&](int64_t limit) {
      return (points <= probes ? std::exchange(rest, rest / limit)
                               : static_cast<int64_t>(random() / 8)) %
             limit;
    };
    return holds({below(numDevices), llvm::map_to_vector<4>(shape, below)});
  });
}

bool Chain::isBroken() const {
  // In every layout, the first device starts with an element.
  return hasBlocks && (!follow({0, Index(getShape(target).size())}) ||
                       !probe([&](const Point &point) { return !trace(point).isFaulty; }));
}

} // namespace shardopt::perdevice
