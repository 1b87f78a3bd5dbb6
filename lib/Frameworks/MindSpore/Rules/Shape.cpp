// MindSpore's primitives that rearrange, join, cut or repeat tensors.

#include "Frameworks/MindSpore/Rules/Builder.h"

using namespace mlir;

namespace shardopt::ms {

static constexpr StringLiteral kSliced = "it takes only a part of it";

static void describeReshape(PrimitiveBuilder &b) {
  b.require(b.numInputs() > 0);
  if (!b.fits)
    return;
  ArrayRef<int64_t> from = b.rule.operands[0].shape, to = b.rule.results[0].shape;
  b.require(llvm::is_contained(from, kDynamicSize) || llvm::is_contained(to, kDynamicSize) ||
            llvm::product_of(from) == llvm::product_of(to));
  if (b.fits)
    b.rule = FactorRule::reshape(b.op);
}

/// A reshape that MindSpore does not treat as one.
static void describeRegrouping(PrimitiveBuilder &b) {
  describeReshape(b);
  b.rule.isReshape = false;
}

/// The second argument is the shape of the result, or a tensor of that shape.
static PrimitiveTable::Describe toGivenShape(void (*describe)(PrimitiveBuilder &)) {
  return [=](PrimitiveBuilder &b) {
    describe(b);
    Numbers shape = b.getInts("shape", 1);
    b.fixesBatchSize = b.numInputs() > 1 || (!shape.empty() && shape.front() != -1);
  };
}

/// Adds or removes dimensions of size 1.
static void describeUnitDims(PrimitiveBuilder &b) {
  int64_t next = 0;
  for (int64_t dim = 0; dim < b.rank(0); ++dim) {
    if (b.size({0, dim}) == 1) {
      b.link({{0, dim}});
      continue;
    }
    while (next < b.rank(b.result()) && b.size({b.result(), next}) == 1)
      ++next;
    b.link({{0, dim}, {b.result(), next++}});
  }
  b.cutByDefault({0, 0});
}

static void permute(PrimitiveBuilder &b, Numbers order) {
  b.require(static_cast<int64_t>(order.size()) == b.rank(0));
  for (int64_t &dim : order)
    dim = b.wrap(dim, b.rank(0));
  for (int64_t dim = 0; dim < b.rank(0); ++dim)
    b.link({{0, dim}, {b.result(), llvm::find(order, dim) - order.begin()}});
  b.cutByDefault({0, 0});
  b.resultLayout = Primitive::ResultLayout::Unknown;
}

static void describeTranspose(PrimitiveBuilder &b) { permute(b, b.getInts("perm", 1)); }

static void describeSwap(PrimitiveBuilder &b) {
  Numbers order = llvm::to_vector(llvm::seq(b.rank(0)));
  int64_t first = b.wrap(b.getInt("dim0", 1, 0), b.rank(0));
  int64_t second = b.wrap(b.getInt("dim1", 2, 1), b.rank(0));
  if (b.fits)
    std::swap(order[first], order[second]);
  permute(b, order);
}

static void describeBroadcast(PrimitiveBuilder &b) {
  for (int64_t dim = -b.rank(0); dim < 0; ++dim)
    if (b.size({0, dim}) != 1)
      b.link({{0, dim}, {b.result(), dim}});
  b.cutByDefault({0, 0});
}

/// The strategy describes the result, and cuts the copies where there is more than one.
static void describeTile(PrimitiveBuilder &b) {
  TensorIndex result = b.result();
  for (int64_t dim = -b.rank(result); dim < 0; ++dim) {
    TensorIndex source = -dim <= b.rank(0) ? 0 : kAbsent;
    int64_t from = b.size({source, dim}), to = b.size({result, dim});
    if (from == to || from <= 0 || to <= 0)
      b.link({{source, dim}, {result, dim}});
    else
      b.link({{result, dim}}, {.size = to / from});
    // A Layout describes the input, and may not split a dimension that is repeated.
    b.layouts = from > 1 && to > from ? Layouts::Unreliable : b.layouts;
  }
  b.rule.strategyTensors = {static_cast<unsigned>(result)};
  b.resultLayout = Primitive::ResultLayout::Unknown;
  b.cutByDefault({result, 0});
  if (b.rank(0) > 0 && b.size({0, 0}) > 0)
    b.batchSize = b.size({0, 0});
}

/// Whether the user asks for the op to be applied to each device's own part.
static bool isLocal(const PrimitiveBuilder &b) {
  return b.getInt("skip_redistribution", -1, 0) || b.op->hasAttr("strided_slice_flag");
}

static PrimitiveTable::Describe acrossAxis(int position, StringRef reason) {
  return [=](PrimitiveBuilder &b) {
    int64_t axis = b.getAxis(position, 0, b.rank(0));
    b.alignAll(isLocal(b) ? ArrayRef<int64_t>() : axis, reason);
    if (axis != 0)
      b.cutByDefault({0, 0});
  };
}

/// The tensor `stack` has the dimension `axis`, which all the others lack.
static void linkAroundAxis(PrimitiveBuilder &b, TensorIndex stack, int64_t axis) {
  for (int64_t dim = 0; dim < b.rank(stack); ++dim) {
    Dims dims = {{stack, dim}};
    for (TensorIndex tensor = 0; tensor < b.numTensors() && dim != axis; ++tensor)
      if (tensor != stack)
        dims.push_back({tensor, dim - (dim > axis)});
    b.linkOrKeep(dims, dim == axis, "its elements are separate tensors");
  }
  b.cutByDefaultIfFree({0, 0});
}

/// Dimensions whose size changes stay whole.
static PrimitiveTable::Describe resizing(StringRef reason) {
  return [=](PrimitiveBuilder &b) {
    for (int64_t dim = 0; dim < b.rank(0); ++dim)
      b.linkOrKeep({{0, dim}, {b.result(), dim}}, b.size({0, dim}) != b.size({b.result(), dim}),
                   reason);
    b.cutByDefaultIfFree({0, 0});
  };
}

/// `StridedSlice(x, begin, end, strides, begin_mask, end_mask, ellipsis, new_axis, shrink_axis)`
static void describeStridedSlice(PrimitiveBuilder &b) {
  Numbers strides = b.getInts("strides", 3);
  auto isSet = [&](StringRef mask, int position, int64_t bit) {
    return bit < 63 && (b.getInt(mask, position, 0) >> bit & 1);
  };
  auto count = static_cast<int64_t>(strides.size());
  int64_t from = 0, to = 0;
  auto pass = [&](int64_t stride) {
    Dims dims = {{0, from++}, {b.result(), to++}};
    if (isLocal(b))
      b.link(b.size(dims[1]) == 1 ? ArrayRef(dims).take_front() : dims);
    else
      b.linkOrKeep(dims, stride != 1 || b.size(dims[0]) != b.size(dims[1]), kSliced);
  };
  for (int64_t entry = 0; entry < count && b.fits; ++entry) {
    if (isSet("ellipsis_mask", 6, entry)) {
      int64_t later = llvm::count_if(llvm::seq(entry + 1, count),
                                     [&](int64_t at) { return !isSet("new_axis_mask", 7, at); });
      while (from < b.rank(0) - later)
        pass(1);
    } else if (isSet("new_axis_mask", 7, entry)) {
      ++to;
    } else if (isSet("shrink_axis_mask", 8, entry)) {
      b.keepWhole({{0, from++}}, kSliced);
    } else {
      pass(strides[entry]);
    }
  }
  while (from < b.rank(0))
    pass(1);
  b.cutByDefaultIfFree({0, 0});
  if (count > b.rank(0) && b.getInt("new_axis_mask", 7, 0))
    b.refuse("has more indices than its input has dimensions, which MindSpore cannot split; add "
             "the new axes with ExpandDims");
}

void addShapePrimitives(PrimitiveTable &table) {
  table.add("Reshape", describeReshape, Handling::Follows);
  table.addBatchOnly("Flatten FlattenExt", describeRegrouping);
  table.addBatchOnly("View ViewAs", toGivenShape(describeRegrouping));
  table.add("ExpandDims Squeeze", describeUnitDims);
  table.addBatchOnly("ExpandDimsView", describeUnitDims);
  table.add("Transpose", describeTranspose);
  table.addBatchOnly("TransposeView", describeTranspose);
  table.addBatchOnly("TransposeExt TransposeExtView", describeSwap);
  table.add("BroadcastTo", describeBroadcast);
  table.addBatchOnly("BroadcastToView ExpandAs", toGivenShape(describeBroadcast));
  table.add("Tile", describeTile);
  table.add("RepeatInterleave RepeatInterleaveInt RepeatElements", [](PrimitiveBuilder &b) {
    if (b.rank(0) != b.rank(b.result()))
      return describeBatch(b);
    for (int64_t dim = 0; dim < b.rank(0); ++dim)
      b.link({{0, dim}, {b.result(), dim}});
    b.cutByDefault({0, 0});
  });

  constexpr StringLiteral kCuts = "it cuts it into several tensors";
  table.add("Concat", acrossAxis(1, "it joins its inputs along it"));
  table.add("Split", acrossAxis(1, kCuts));
  table.add("SplitV", [=](PrimitiveBuilder &b) {
    b.alignAll({b.wrap(b.getInt("split_dim", -1, 0), b.rank(0))}, kCuts);
    b.cutByDefaultIfFree({0, 0});
  });
  table.add("SplitWithSize SplitTensor", acrossAxis(2, kCuts));
  table.addBatchOnly("SplitWithSizeView SplitTensorView Chunk ChunkView", acrossAxis(2, kCuts));
  table.add("Stack StackExt", [](PrimitiveBuilder &b) {
    linkAroundAxis(b, b.result(), b.getAxis(1, 0, b.rank(b.result())));
  });
  table.addBatchOnly("Unstack UnstackExt UnstackExtView SelectExt SelectExtView",
                     [](PrimitiveBuilder &b) { linkAroundAxis(b, 0, b.getAxis(1, 0, b.rank(0))); });

  table.add("StridedSlice", describeStridedSlice);
  table.add("Slice SliceExt", resizing(kSliced));
  table.addBatchOnly("SliceExtView", resizing(kSliced));
  table.addBatchOnly("Narrow NarrowView", [](PrimitiveBuilder &b) {
    resizing(kSliced)(b);
    b.fixesBatchSize = b.getAxis(1, 0, b.rank(0)) == 0;
  });
  table.add("PadV3", resizing("it pads it"));
  table.addBatchOnly("Pad ConstantPadND MirrorPad ReflectionPad1D ReflectionPad2D "
                     "ReplicationPad1D ReplicationPad2D",
                     resizing("it pads it"));
  table.markLinear("BroadcastTo Concat ExpandDims Slice SliceExt Split SplitWithSize Squeeze Stack "
                   "StridedSlice Tile Transpose TransposeView");
  table.setLayouts(Layouts::Refused,
                   "BroadcastTo Concat PadV3 Slice SliceExt Stack StackExt StridedSlice");
  table.addBatchOnly("AsStrided Col2ImExt Diagonal DiagonalView Repeat Im2Col Im2ColExt "
                     "DepthToSpace SpaceToDepth Diag DiagExt Meshgrid PixelShuffle",
                     describeBatch);
}

} // namespace shardopt::ms
