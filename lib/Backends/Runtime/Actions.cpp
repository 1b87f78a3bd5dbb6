// What each `shard.*` op on tensors does when a device reaches it.

#include "Backends/Runtime/Sites.h"

#include "Dialect/Collectives.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace shardopt;

std::optional<Scalar> shardopt::getScalar(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type)) {
    Type part = complex.getElementType();
    if (!part.isF32() && !part.isF64())
      return std::nullopt;
    return Scalar{Scalar::Complex, part.getIntOrFloatBitWidth() / 4};
  }
  if (!type.isIntOrIndexOrFloat())
    return std::nullopt;
  unsigned bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  if (type.isF16() || type.isF32() || type.isF64() || type.isBF16())
    return Scalar{type.isBF16() ? Scalar::BFloat : Scalar::Float, bits / 8};
  if (type.isInteger(1))
    return Scalar{Scalar::Bool, 1};
  if (!type.isIntOrIndex() || !llvm::is_contained({8U, 16U, 32U, 64U}, bits))
    return std::nullopt;
  return Scalar{type.isUnsignedInteger() ? Scalar::Unsigned : Scalar::Signed, bits / 8};
}

HostTensor shardopt::getElement(TypedAttr value) {
  HostTensor element = HostTensor::allocate(*getScalar(getElementTypeOrSelf(value.getType())), {});
  if (auto integer = dyn_cast<IntegerAttr>(value))
    element.scalar.writeInteger(element.data, integer.getValue().getSExtValue());
  else if (auto real = dyn_cast<FloatAttr>(value))
    element.scalar.writeReal(element.data, real.getValueAsDouble());
  else
    llvm::copy(cast<DenseElementsAttr>(value).getRawData(), element.data);
  return element;
}

RuntimeSite::Action shardopt::getAction(Operation *op) {
  using Call = RuntimeSite::Call;
  auto axesAttr = op->getAttrOfType<AxesAttr>("axes");
  Cuts axes = axesAttr ? resolveAxes(op, axesAttr) : Cuts();
  auto exchange = [&](std::optional<unsigned> split, std::optional<unsigned> concat,
                      Combiner combiner = Combiner::Sum) {
    return [=](const Call &call) {
      return call.device.exchange(axes, call.buffers[0], split, call.buffers[1], concat, combiner);
    };
  };
  auto local = [&](auto body) {
    return [=](const Call &call) {
      body(call.buffers.front(), call.buffers.back(), indexInGroup(axes, call.device.getId()));
      return true;
    };
  };
  using Buffer = const HostTensor &;
  return llvm::TypeSwitch<Operation *, RuntimeSite::Action>(op)
      .Case([&](AllGatherOp op) { return exchange(std::nullopt, op.getDim()); })
      .Case([&](AllToAllOp op) { return exchange(op.getSplitDim(), op.getConcatDim()); })
      .Case(
          [&](ReduceScatterOp op) { return exchange(op.getDim(), std::nullopt, op.getCombiner()); })
      .Case([&](AllReduceOp op) {
        return [axes, combiner = op.getCombiner()](const Call &call) {
          return call.device.allReduce(axes, call.buffers[0], call.buffers[1], combiner);
        };
      })
      .Case([&](PermuteOp op) {
        return [axes, sources = op.getSources()](const Call &call) {
          return call.device.permute(axes, sources, call.buffers[0], call.buffers[1]);
        };
      })
      .Case([&](SendOp op) {
        return [axes, peer = op.getPeer(), tag = op.getTag()](const Call &call) {
          call.device.send(axes, peer, tag, call.buffers[0]);
          return true;
        };
      })
      .Case([&](RecvOp op) {
        return [axes, peer = op.getPeer(), tag = op.getTag()](const Call &call) {
          return call.device.receive(axes, peer, tag, call.buffers[0]);
        };
      })
      .Case([&](AllSliceOp op) {
        return local([dim = op.getDim()](Buffer input, Buffer result, int64_t position) {
          copyPiece(input, dim, position, result);
        });
      })
      .Case([&](FillOp op) {
        return local([value = getElement(op.getValue())](Buffer, Buffer result, int64_t) {
          result.fill(value);
        });
      })
      .Case([&](KeepFirstOp op) {
        return local([value = getElement(op.getValue())](Buffer input, Buffer result, int64_t at) {
          at == 0 ? copyBlock(input, {}, result, {}, input.shape) : result.fill(value);
        });
      })
      .Case([&](RearrangeOp op) {
        return local(
            [view = op.getView(), order = op.getOrder()](Buffer input, Buffer result, int64_t) {
              copyTransposed({input.scalar, HostTensor::Shape(view), input.data, nullptr}, order,
                             result);
            });
      })
      .Case([&](MoveOp op) {
        return local([sizes = op.getSizes(), from = op.getSourceOffsets(),
                      to = op.getDestOffsets()](Buffer source, Buffer dest, int64_t position) {
          size_t rank = sizes.size(), row = position * rank;
          if (from[row] >= 0)
            copyBlock(source, from.slice(row, rank), dest, to.slice(row, rank), sizes);
        });
      })
      .Case([&](MaskPaddingOp op) {
        return [layout = resolveLayout(op, op.getLayout(), op.getGlobalShape()),
                shape = op.getGlobalShape(), value = getElement(op.getValue())](const Call &call) {
          call.buffers[1].fill(value);
          copyBoxes(BoxCopy::LocalToLocal, call.buffers[0], call.buffers[1], layout, shape,
                    call.device.getId());
          return true;
        };
      })
      .Default([](Operation *) { return nullptr; });
}
