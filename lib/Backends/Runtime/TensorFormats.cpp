#include "Backends/Runtime/TensorFiles.h"

#include "Support/Files.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Regex.h"

using namespace llvm;
using namespace shardopt::checkpoint;

namespace shardopt {

static constexpr StringLiteral kNpyMagic = "\x93NUMPY";
/// NumPy's letter for each `Scalar::Kind`.
static constexpr StringLiteral kNpyKinds = "biuf?c";

std::string getStoredName(Scalar scalar) {
  static constexpr StringLiteral prefixes[] = {"", "I", "U", "F", "BF", "C"};
  return scalar.kind == Scalar::Bool ? "BOOL"
                                     : (prefixes[scalar.kind] + Twine(8 * scalar.bytes)).str();
}

std::optional<Scalar> parseStoredName(StringRef name) {
  using enum Scalar::Kind;
  static constexpr Scalar known[] = {{Bool, 1},     {Signed, 1},   {Signed, 2},   {Signed, 4},
                                     {Signed, 8},   {Unsigned, 1}, {Unsigned, 2}, {Unsigned, 4},
                                     {Unsigned, 8}, {Float, 2},    {Float, 4},    {Float, 8},
                                     {BFloat, 2},   {Complex, 8},  {Complex, 16}};
  for (Scalar scalar : known)
    if (getStoredName(scalar) == name)
      return scalar;
  return std::nullopt;
}

Expected<HostTensor> convertElements(const HostTensor &tensor, Scalar scalar) {
  if (tensor.scalar == scalar)
    return tensor;
  if ((scalar.isInteger() && !tensor.scalar.isInteger()) ||
      (scalar.kind == Scalar::Complex) != (tensor.scalar.kind == Scalar::Complex))
    return createStringError("holds " + tensor.scalar.str() + ", which does not convert to " +
                             scalar.str());
  HostTensor converted = HostTensor::allocate(scalar, tensor.shape);
  HostTensor from = tensor.asReal(), to = converted.asReal();
  for (int64_t index = 0, count = from.getNumElements(); index < count; ++index) {
    if (!scalar.isInteger()) {
      to.scalar.writeReal(to.getElement(index), from.scalar.readReal(from.getElement(index)));
      continue;
    }
    int64_t value = from.scalar.readInteger(from.getElement(index));
    scalar.writeInteger(to.getElement(index), value);
    // MLIR's integers have no sign, so unsigned data of the same width keeps its bits.
    bool keepsBits = from.scalar.bytes == scalar.bytes && scalar.kind == Scalar::Signed;
    if (!keepsBits && scalar.readInteger(to.getElement(index)) != value)
      return createStringError("holds " + Twine(value) + ", which does not fit " + scalar.str());
  }
  return converted;
}

/// The groups of `pattern`, where it follows a key of the Python dictionary `header`.
static SmallVector<StringRef> findEntry(StringRef header, StringRef key, StringRef pattern) {
  SmallVector<StringRef> groups;
  Regex(("['\"]" + key + "['\"] *: *" + pattern).str()).match(header, &groups);
  return groups;
}

Expected<NpyArray> readNpy(const ByteSource &file) {
  constexpr uint64_t kStartBytes = 12, kMaxHeaderBytes = 1 << 16;
  std::string start, header;
  if (Error error = file.readString(0, std::min(file.size(), kStartBytes)).moveInto(start))
    return error;
  if (start.size() < kStartBytes || !StringRef(start).starts_with(kNpyMagic))
    return createStringError("is not a .npy file");
  bool isShort = start[kNpyMagic.size()] == 1;
  uint64_t begin = isShort ? 10 : 12;
  uint64_t length =
      isShort ? support::endian::read16le(&start[8]) : support::endian::read32le(&start[8]);
  if (length > kMaxHeaderBytes || begin + length > file.size())
    return createStringError("has a header that is cut short or too long");
  if (Error error = file.readString(begin, length).moveInto(header))
    return error;

  SmallVector<StringRef> type = findEntry(header, "descr", "['\"]([<>|=])([biufc])([0-9]+)['\"]");
  SmallVector<StringRef> order = findEntry(header, "fortran_order", "(True|False)");
  SmallVector<StringRef> shape = findEntry(header, "shape", "\\(([0-9, L]*)\\)");
  Scalar scalar;
  if (!type.empty())
    scalar.kind = static_cast<Scalar::Kind>(kNpyKinds.find(type[2]));
  if (type.empty() || type[3].getAsInteger(10, scalar.bytes) ||
      parseStoredName(getStoredName(scalar)) != scalar)
    return createStringError("does not hold plain booleans, integers or floats of up to 64 bits");
  if (order.empty() || shape.empty())
    return createStringError("has a header without 'fortran_order' or 'shape'");

  NpyArray array{{}, order[1] == "True", type[1] == ">"};
  array.tensor.type = {getStoredName(scalar), int64_t{8} * scalar.bytes};
  for (StringRef size : split(shape[1], ','))
    if (!size.trim().empty() && size.trim(" L").getAsInteger(10, array.tensor.shape.emplace_back()))
      array.tensor.shape.back() = -1;
  std::optional<int64_t> elements = countElements(array.tensor.shape);
  if (!elements || static_cast<uint64_t>(*elements) * scalar.bytes > file.size() - begin - length)
    return createStringError("is cut short: it has too few bytes for shape (" + shape[1] + ")");
  array.tensor.extents = {{begin + length, static_cast<uint64_t>(*elements) * scalar.bytes}};
  return array;
}

std::string encodeNpy(const HostTensor &tensor) {
  Scalar scalar = tensor.scalar;
  if (scalar.kind == Scalar::BFloat)
    return encodeNpy(cantFail(convertElements(tensor, {Scalar::Float, 4})));
  std::string header = "{'descr': '<" + kNpyKinds.substr(scalar.kind, 1).str() +
                       utostr(scalar.bytes) + "', 'fortran_order': False, 'shape': (";
  for (int64_t size : tensor.shape)
    header += itostr(size) + ",";
  header += ")}";
  header.resize(alignTo(10 + header.size() + 1, 64) - 11, ' ');
  header += '\n';
  std::string file = kNpyMagic.str();
  file += {1, 0, static_cast<char>(header.size() & 255), static_cast<char>(header.size() >> 8)};
  return (file + header).append(tensor.data, tensor.getNumBytes());
}

static std::string encodeSafetensors(ArrayRef<std::string> names, ArrayRef<HostTensor> results) {
  TensorIndex index;
  for (auto [name, result] : zip_equal(names, results))
    index.tensors.push_back(
        {name, {getStoredName(result.scalar), int64_t{8} * result.scalar.bytes}, result.shape, {}});
  FileSkeleton skeleton = kSafetensors.layOut(index);
  std::string file(skeleton.size, '\0');
  for (auto &[offset, text] : skeleton.fragments)
    copy(text, &file[offset]);
  for (const StoredTensor &stored : index.tensors) {
    const HostTensor &result = results[find(names, stored.name) - names.begin()];
    if (result.getNumBytes() != 0)
      std::copy_n(result.data, result.getNumBytes(), &file[stored.extents.front().offset]);
  }
  return file;
}

Error saveResults(StringRef path, ArrayRef<Port> ports, ArrayRef<HostTensor> results) {
  bool isOneFile = path.ends_with_insensitive(".safetensors");
  StringSet<> taken;
  std::vector<std::string> names;
  for (const Port &port : ports) {
    std::string name = port.name;
    // A name from the program must not lead out of the folder.
    for (char &c : name)
      c = !isOneFile && (c == '/' || c == '\0') ? '_' : c;
    while (!taken.insert(name).second)
      name += '_';
    names.push_back(name);
  }
  if (isOneFile)
    return replaceFile(path, encodeSafetensors(names, results));
  if (path.ends_with_insensitive(".npy")) {
    if (results.size() != 1)
      return createStringError("a .npy file holds one tensor, and there are " +
                               Twine(results.size()) + "; name a folder or a .safetensors file");
    return replaceFile(path, encodeNpy(results.front()));
  }
  if (std::error_code code = sys::fs::create_directories(path))
    return errorCodeToError(code);
  for (auto [name, result] : zip_equal(names, results))
    if (Error error = replaceFile(joinPath(path, name + ".npy"), encodeNpy(result)))
      return error;
  return Error::success();
}

} // namespace shardopt
