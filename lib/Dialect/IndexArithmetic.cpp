#include "Dialect/IndexArithmetic.h"

using namespace mlir;
using namespace shardopt;

namespace {

/// One of a split's unequal segments. Its outer cuts select a piece, and the last run of axes
/// selects a block of that, which may reach into padding.
struct Segment {
  Segment(const Split &split, int64_t size) : size(size), outer(dropLastAxes(split.getCuts())) {
    lastAxes = split.getCuts().drop_front(outer.size());
    piece = size / countPieces(outer);
    localPieces = countLocalPieces(outer);
    localSize = Split(split.getCuts(), {}, split.getPadding()).getLocalSize(size);
    block = localSize / localPieces;
  }

  int64_t size;
  ArrayRef<Cut> outer, lastAxes;
  int64_t piece, localPieces, localSize, block;
};

} // namespace

Value IndexArithmetic::apply(Operator kind, Value left, int64_t right) {
  if (kind != Operator::Remainder && right == (kind == Operator::Add ? 0 : 1))
    return left;
  return emitBinary(kind, left, emitConstant(right));
}

Value IndexArithmetic::emitDigit(Value number, int64_t stride, int64_t size) {
  return apply(Operator::Remainder, apply(Operator::Divide, number, stride), size);
}

Value IndexArithmetic::appendDigit(Value number, int64_t size, Value digit) {
  return number ? emitBinary(Operator::Add, apply(Operator::Multiply, number, size), digit) : digit;
}

Value IndexArithmetic::emitIndexInGroup(ArrayRef<Cut> axes) {
  Value index;
  for (Cut axis : axes)
    index = appendDigit(index, axis.size, emitDigit(emitDeviceId(), axis.stride, axis.size));
  return index ? index : emitConstant(0);
}

Value IndexArithmetic::emitGlobalIndex(Value local, const Split &split, int64_t size) {
  if (size == 0)
    return emitConstant(-1);
  if (split.isPlain())
    return appendDigit(emitIndexInGroup(split.getCuts()), split.getLocalSize(size), local);
  Value result;
  int64_t globalBegin = 0, localBegin = 0;
  for (int64_t segmentSize : split.getSegmentSizes(size)) {
    Segment segment(split, segmentSize);
    Value position = apply(Operator::Add, local, -localBegin), piece;
    int64_t stride = segment.localSize;
    for (Cut cut : segment.outer)
      piece = appendDigit(piece, cut.size,
                          cut.isAxis() ? emitIndexInGroup(cut)
                                       : emitDigit(position, stride /= cut.size, cut.size));
    Value inPiece = appendDigit(emitIndexInGroup(segment.lastAxes), segment.block,
                                emitDigit(position, 1, segment.block));
    Value global = apply(Operator::Add, appendDigit(piece, segment.piece, inPiece), globalBegin);
    if (split.isPadded())
      global = emitIfLess(inPiece, emitConstant(segment.piece), global, emitConstant(-1));
    result = result ? emitIfLess(local, emitConstant(localBegin), result, global) : global;
    globalBegin += segment.size;
    localBegin += segment.localSize;
  }
  return result;
}

Value IndexArithmetic::emitLocalIndex(Value global, const Split &split, int64_t size) {
  Value absent = emitConstant(-1), result = absent;
  if (size == 0)
    return absent;
  int64_t globalBegin = 0, localBegin = 0;
  for (int64_t segmentSize : split.getSegmentSizes(size)) {
    Segment segment(split, segmentSize);
    Value position = apply(Operator::Add, global, -globalBegin), owner, localPiece;
    int64_t stride = segment.size;
    for (Cut cut : segment.outer) {
      Value &number = cut.isAxis() ? owner : localPiece;
      number = appendDigit(number, cut.size, emitDigit(position, stride /= cut.size, cut.size));
    }
    Value inPiece = emitDigit(position, 1, segment.piece);
    owner = appendDigit(owner, countDevices(segment.lastAxes),
                        apply(Operator::Divide, inPiece, segment.block));
    Value local = appendDigit(localPiece, segment.block, emitDigit(inPiece, 1, segment.block));
    Value self = emitIndexInGroup(split.getAxes());
    local = emitIfLess(owner, self, absent, apply(Operator::Add, local, localBegin));
    local = emitIfLess(self, owner, absent, local);
    result = emitIfLess(global, emitConstant(globalBegin), result, local);
    globalBegin += segment.size;
    localBegin += segment.localSize;
  }
  return emitIfLess(global, emitConstant(size), result, absent);
}
