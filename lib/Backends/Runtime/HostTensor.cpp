#include "Backends/Runtime/HostTensor.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MemAlloc.h"

#include <cmath>
#include <complex>
#include <cstring>

using namespace llvm;

namespace shardopt {
namespace {

template <typename T>
T load(const char *at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

template <typename T>
void store(char *at, T value) {
  std::memcpy(at, &value, sizeof(T));
}

const fltSemantics &getShortSemantics(Scalar scalar) {
  return scalar.kind == Scalar::BFloat ? APFloat::BFloat() : APFloat::IEEEhalf();
}

HostTensor::Shape getByteStrides(const HostTensor &tensor) {
  HostTensor::Shape strides(tensor.shape.size());
  int64_t stride = tensor.scalar.bytes;
  for (size_t dim = strides.size(); dim-- > 0; stride *= tensor.shape[dim])
    strides[dim] = stride;
  return strides;
}

char *getAddress(const HostTensor &tensor, ArrayRef<int64_t> strides, ArrayRef<int64_t> offsets) {
  char *address = tensor.data;
  for (auto [offset, stride] : zip(offsets, strides))
    address += offset * stride;
  return address;
}

void copyStrided(const char *from, ArrayRef<int64_t> fromStrides, char *to,
                 ArrayRef<int64_t> toStrides, ArrayRef<int64_t> sizes, int64_t runBytes) {
  while (!sizes.empty() && fromStrides[sizes.size() - 1] == runBytes &&
         toStrides[sizes.size() - 1] == runBytes)
    runBytes *= sizes.consume_back();
  if (sizes.empty()) {
    std::memcpy(to, from, runBytes);
    return;
  }
  for (int64_t index = 0; index < sizes[0]; ++index)
    copyStrided(from + index * fromStrides[0], fromStrides.drop_front(), to + index * toStrides[0],
                toStrides.drop_front(), sizes.drop_front(), runBytes);
}

template <typename T>
T combineReals(T a, T b, Combiner combiner) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product)
    return combiner == Combiner::Sum ? a + b : a * b;
  return std::isnan(b) || (combiner == Combiner::Max ? b > a : b < a) ? b : a;
}

uint64_t combineIntegers(uint64_t a, uint64_t b, unsigned bits, Combiner combiner) {
  bool less = SignExtend64(a, bits) < SignExtend64(b, bits);
  switch (combiner) {
  case Combiner::Sum:
    return a + b;
  case Combiner::Product:
    return a * b;
  case Combiner::Max:
    return less ? b : a;
  case Combiner::Min:
    return less ? a : b;
  case Combiner::UnsignedMax:
    return std::max(a, b);
  case Combiner::UnsignedMin:
    return std::min(a, b);
  case Combiner::And:
    return a & b;
  case Combiner::Or:
    return a | b;
  case Combiner::Xor:
    return a ^ b;
  }
  llvm_unreachable("every combiner is handled");
}

} // namespace

std::string Scalar::str() const {
  static constexpr StringLiteral prefixes[] = {"i", "i", "ui", "f", "bf", "complex<f"};
  unsigned bits = kind == Bool ? 1 : bytes * (kind == Complex ? 4 : 8);
  return (prefixes[kind] + Twine(bits) + (kind == Complex ? ">" : "")).str();
}

int64_t Scalar::readInteger(const char *at) const {
  uint64_t bits = 0;
  std::memcpy(&bits, at, bytes);
  return kind == Bool ? bits & 1 : kind == Signed ? SignExtend64(bits, 8 * bytes) : bits;
}

void Scalar::writeInteger(char *at, int64_t value) const {
  value &= kind == Bool ? 1 : -1;
  std::memcpy(at, &value, bytes);
}

double Scalar::readReal(const char *at) const {
  if (isInteger())
    return static_cast<double>(readInteger(at));
  if (bytes == 2)
    return APFloat(getShortSemantics(*this), APInt(16, load<uint16_t>(at))).convertToFloat();
  return bytes == 4 ? load<float>(at) : load<double>(at);
}

void Scalar::writeReal(char *at, double value) const {
  if (isInteger())
    return writeInteger(at, static_cast<int64_t>(value));
  if (bytes != 2)
    return bytes == 4 ? store(at, static_cast<float>(value)) : store(at, value);
  APFloat rounded(value);
  bool inexact = false;
  rounded.convert(getShortSemantics(*this), APFloat::rmNearestTiesToEven, &inexact);
  store<uint16_t>(at, rounded.bitcastToAPInt().getZExtValue());
}

HostTensor HostTensor::allocate(Scalar scalar, ArrayRef<int64_t> shape) {
  HostTensor tensor{scalar, Shape(shape), nullptr, nullptr};
  tensor.data = static_cast<char *>(safe_calloc(tensor.getNumBytes() + 1, 1));
  tensor.owner.reset(tensor.data, std::free);
  return tensor;
}

HostTensor HostTensor::clone() const {
  HostTensor copy = allocate(scalar, shape);
  copyBlock(*this, {}, copy, {}, shape);
  return copy;
}

int64_t HostTensor::getNumElements() const { return product_of(shape, int64_t{1}); }

std::string HostTensor::spellElement(int64_t index) const {
  if (scalar.isInteger())
    return std::to_string(scalar.readInteger(getElement(index)));
  std::string text;
  raw_string_ostream(text) << format("%.7g", scalar.readReal(getElement(index)));
  return text;
}

HostTensor HostTensor::asReal() const {
  HostTensor parts = *this;
  if (scalar.kind == Scalar::Complex) {
    parts.scalar = {Scalar::Float, scalar.bytes / 2};
    parts.shape.push_back(2);
  }
  return parts;
}

void HostTensor::fill(const HostTensor &value) const {
  if (getNumElements() != 0)
    copyStrided(value.data, {0}, data, {scalar.bytes}, {getNumElements()}, scalar.bytes);
}

void copyBlock(const HostTensor &from, ArrayRef<int64_t> fromOffsets, const HostTensor &to,
               ArrayRef<int64_t> toOffsets, ArrayRef<int64_t> sizes) {
  if (is_contained(sizes, 0))
    return;
  HostTensor::Shape fromStrides = getByteStrides(from), toStrides = getByteStrides(to);
  copyStrided(getAddress(from, fromStrides, fromOffsets), fromStrides,
              getAddress(to, toStrides, toOffsets), toStrides, sizes, from.scalar.bytes);
}

void copyTransposed(const HostTensor &from, ArrayRef<int64_t> order, const HostTensor &to) {
  if (from.getNumElements() == 0)
    return;
  HostTensor::Shape strides = getByteStrides(from), fromStrides;
  HostTensor view{to.scalar, {}, to.data, nullptr};
  for (int64_t dim : order) {
    view.shape.push_back(from.shape[dim]);
    fromStrides.push_back(strides[dim]);
  }
  copyStrided(from.data, fromStrides, to.data, getByteStrides(view), view.shape, from.scalar.bytes);
}

void combineInto(const HostTensor &total, const HostTensor &other, Combiner combiner) {
  Scalar scalar = total.scalar;
  auto apply = [&](auto combine) {
    for (int64_t index = 0, count = total.getNumElements(); index < count; ++index)
      combine(total.getElement(index), other.getElement(index));
  };
  if (scalar == Scalar{Scalar::Float, 4}) {
    apply([&](char *a, char *b) {
      store(a, combineReals(load<float>(a), load<float>(b), combiner));
    });
  } else if (scalar.isInteger()) {
    unsigned bits = scalar.kind == Scalar::Bool ? 1 : 8 * scalar.bytes;
    apply([&](char *a, char *b) {
      scalar.writeInteger(
          a, combineIntegers(scalar.readInteger(a), scalar.readInteger(b), bits, combiner));
    });
  } else if (scalar.kind != Scalar::Complex) {
    apply([&](char *a, char *b) {
      scalar.writeReal(a, combineReals(scalar.readReal(a), scalar.readReal(b), combiner));
    });
  } else {
    Scalar part = total.asReal().scalar;
    auto read = [&](char *at) {
      return std::complex(part.readReal(at), part.readReal(at + part.bytes));
    };
    apply([&](char *a, char *b) {
      std::complex<double> value =
          combiner == Combiner::Sum ? read(a) + read(b) : read(a) * read(b);
      part.writeReal(a, value.real());
      part.writeReal(a + part.bytes, value.imag());
    });
  }
}

void copyBoxes(BoxCopy direction, const HostTensor &from, const HostTensor &to,
               const Layout &layout, ArrayRef<int64_t> globalShape, int64_t device) {
  for (const Box &box : layout.getBoxes(globalShape, device)) {
    HostTensor::Shape global, local, sizes;
    for (const Run &run : box) {
      global.push_back(run.globalBegin);
      local.push_back(run.localBegin);
      sizes.push_back(run.length);
    }
    copyBlock(from, direction == BoxCopy::GlobalToLocal ? global : local, to,
              direction == BoxCopy::LocalToGlobal ? global : local, sizes);
  }
}

} // namespace shardopt
