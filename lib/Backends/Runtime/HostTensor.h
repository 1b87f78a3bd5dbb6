#ifndef SHARDOPT_BACKENDS_RUNTIME_HOSTTENSOR_H
#define SHARDOPT_BACKENDS_RUNTIME_HOSTTENSOR_H

#include "shardopt/Layout/Layout.h"

#include <memory>

namespace shardopt {

/// How one element is stored. A `Bool` takes a byte, and a `Complex` is two floats.
struct Scalar {
  enum Kind : uint8_t { Bool, Signed, Unsigned, Float, BFloat, Complex };
  Kind kind = Float;
  unsigned bytes = 4;

  bool isInteger() const { return kind <= Unsigned; }
  /// Prints MLIR's name, such as `bf16`.
  std::string str() const;

  /// These take an element that is not complex, at any alignment.
  double readReal(const char *at) const;
  void writeReal(char *at, double value) const;
  /// These take an integer element.
  int64_t readInteger(const char *at) const;
  void writeInteger(char *at, int64_t value) const;

  friend bool operator==(Scalar, Scalar) = default;
};

/// A row-major tensor in memory. Copies share their elements.
struct HostTensor {
  using Shape = llvm::SmallVector<int64_t, 4>;

  /// A tensor of zeros.
  static HostTensor allocate(Scalar scalar, llvm::ArrayRef<int64_t> shape);
  HostTensor clone() const;

  int64_t getNumElements() const;
  size_t getNumBytes() const { return getNumElements() * scalar.bytes; }
  char *getElement(int64_t index) const { return data + index * scalar.bytes; }
  /// Prints an element that is not complex.
  std::string spellElement(int64_t index) const;
  /// The same elements, with a last dimension for the two parts if they are complex.
  HostTensor asReal() const;
  /// Sets every element to the one element of `value`.
  void fill(const HostTensor &value) const;

  Scalar scalar;
  Shape shape;
  char *data = nullptr;
  /// Null for a view of memory that belongs to someone else.
  std::shared_ptr<void> owner;
};

/// Copies a block of `sizes` elements between two tensors. Empty offsets are zeros.
void copyBlock(const HostTensor &from, llvm::ArrayRef<int64_t> fromOffsets, const HostTensor &to,
               llvm::ArrayRef<int64_t> toOffsets, llvm::ArrayRef<int64_t> sizes);

/// Writes `from` with dimension `order[i]` in place `i` into the elements of `to`.
void copyTransposed(const HostTensor &from, llvm::ArrayRef<int64_t> order, const HostTensor &to);

/// Combines `other` into `total`, element by element. `Max` and `Min` propagate NaN.
void combineInto(const HostTensor &total, const HostTensor &other, Combiner combiner);

/// Which side of a copy by boxes is the global tensor.
enum class BoxCopy : uint8_t { GlobalToLocal, LocalToGlobal, LocalToLocal };

/// Copies what `device` holds under `layout`, and leaves padding alone.
void copyBoxes(BoxCopy direction, const HostTensor &from, const HostTensor &to,
               const Layout &layout, llvm::ArrayRef<int64_t> globalShape, int64_t device);

} // namespace shardopt

#endif // SHARDOPT_BACKENDS_RUNTIME_HOSTTENSOR_H
