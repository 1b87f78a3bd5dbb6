// Matches the tensors in files to a function's arguments.

#include "Backends/Runtime/TensorFiles.h"

#include "Diagnostics/Finding.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <set>

using namespace mlir;
using namespace shardopt;
using namespace shardopt::checkpoint;
using llvm::Error;
using llvm::Expected;

namespace {

/// A tensor of a file that has not been read yet.
struct Offer {
  std::shared_ptr<File> file;
  NpyArray array;
};

bool isNpy(StringRef path) { return path.ends_with_insensitive(".npy"); }

Expected<HostTensor> readOffer(const Offer &offer) {
  const StoredTensor &stored = offer.array.tensor;
  std::optional<Scalar> scalar = parseStoredName(stored.type.name);
  if (!scalar)
    return llvm::createStringError("holds " + stored.type.name + ", which shard-run cannot read");
  HostTensor tensor = HostTensor::allocate(*scalar, stored.shape);
  if (Error error = stored.read(*offer.file, 0, {tensor.data, tensor.getNumBytes()}))
    return error;
  HostTensor parts = tensor.asReal();
  for (int64_t index = 0; offer.array.isBigEndian && index < parts.getNumElements(); ++index)
    std::reverse(parts.getElement(index), parts.getElement(index + 1));
  if (!offer.array.isFortranOrder)
    return tensor;
  HostTensor rowMajor = HostTensor::allocate(*scalar, stored.shape);
  std::reverse(tensor.shape.begin(), tensor.shape.end());
  copyTransposed(tensor, llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(tensor.shape.size()))),
                 rowMajor);
  return rowMajor;
}

/// The leading parts of a dotted name, from the empty one up to its first number. A number is a
/// layer, and so never just a wrapper's name.
SmallVector<StringRef> getPrefixes(StringRef name) {
  SmallVector<StringRef> prefixes{""};
  for (size_t dot = 0; (dot = name.find('.', prefixes.back().size())) != StringRef::npos;) {
    if (llvm::all_of(name.slice(prefixes.back().size(), dot), llvm::isDigit))
      break;
    prefixes.push_back(name.take_front(dot + 1));
  }
  return prefixes;
}

class Loader {
public:
  Loader(const Signature &signature, MLIRContext *context)
      : inputs(signature.arguments.size()), ports(signature.arguments), context(context),
        origins(ports.size()) {
    for (auto [index, port] : llvm::enumerate(ports))
      argumentsByName[port.name].push_back(index);
  }

  void load(StringRef source) {
    auto [name, path] = source.split('=');
    if (path.empty() || llvm::sys::fs::exists(source))
      name = "", path = source;
    std::vector<Offer> offers;
    if (!open(path, offers))
      return;
    if (offers.empty())
      return refuse(path, "holds no .npy or .safetensors tensor");
    if (!name.empty() && offers.size() != 1)
      return refuse(path, "holds " + countNoun(offers.size(), "tensor") +
                              ", so it cannot be given as '" + name + "'");
    if (!name.empty())
      offers.front().array.tensor.name = name;
    else if (!renameByPrefix(path, offers))
      return;

    bool isUsed = false;
    for (const Offer &offer : offers) {
      for (unsigned argument : argumentsByName.lookup(offer.array.tensor.name)) {
        isUsed = true;
        assign(argument, offer);
      }
    }
    if (!isUsed)
      refuseUnmatched(path, offers);
  }

  std::vector<HostTensor> inputs;
  FindingList findings;

private:
  Finding *add(StringRef path, const Twine &text, StringRef cause = {},
               const void *subject = nullptr) {
    return findings.add(Finding::error("bad-input", FileLineColLoc::get(context, path, 0, 0), text),
                        subject, cause);
  }
  void refuse(StringRef path, const Twine &text) { add(path, text); }

  void refuseUnmatched(StringRef path, ArrayRef<Offer> offers) {
    std::vector<std::string> names;
    for (const Port &port : ports)
      names.push_back(port.name);
    const std::string &name = offers.front().array.tensor.name;
    Finding *finding = add(path, "no argument is called '" + name + "'" +
                                     (offers.size() == 1 ? "" : ", or like any other tensor here"));
    if (!finding || names.empty())
      return;
    std::vector<std::string> nearest = findNearest(name, names, 3);
    finding->note("the nearest arguments are " + joinWords(nearest));
    if (offers.size() == 1)
      finding->withFix("name the argument, as in --input=" + nearest.front() + "=" + path);
  }

  bool open(StringRef path, std::vector<Offer> &offers) {
    Error error =
        llvm::sys::fs::is_directory(path) ? openFolder(path, offers) : openFile(path, offers);
    if (!error)
      return !findings.hasErrors() || !offers.empty();
    refuse(path, toString(std::move(error)));
    return false;
  }

  Error openFolder(StringRef path, std::vector<Offer> &offers) {
    Expected<std::vector<std::string>> names = listFolder(path);
    if (!names)
      return names.takeError();
    for (StringRef name : *names)
      if (isNpy(name) || name.ends_with_insensitive(".safetensors"))
        if (Error error = openFile(joinPath(path, name), offers))
          refuse(joinPath(path, name), toString(std::move(error)));
    return Error::success();
  }

  static Error openFile(StringRef path, std::vector<Offer> &offers) {
    std::shared_ptr<File> file;
    if (Error error = File::open(path).moveInto(file))
      return error;
    if (isNpy(path)) {
      Expected<NpyArray> array = readNpy(*file);
      if (!array)
        return array.takeError();
      array->tensor.name = llvm::sys::path::stem(path);
      offers.push_back({file, std::move(*array)});
      return Error::success();
    }
    Expected<TensorIndex> index = kSafetensors.read(*file);
    if (!index)
      return index.takeError();
    for (StoredTensor &tensor : index->tensors)
      offers.push_back({file, {std::move(tensor)}});
    return Error::success();
  }

  /// Applies the one change of prefix that matches the most names which do not match as they are.
  /// One prefix replaces another only if every name of the source has it.
  bool renameByPrefix(StringRef path, MutableArrayRef<Offer> offers) {
    llvm::StringSet<> offered;
    for (const Offer &offer : offers)
      offered.insert(offer.array.tensor.name);
    llvm::StringMap<SmallVector<StringRef, 1>> prefixesByRest;
    for (const Port &port : ports)
      if (!offered.contains(port.name))
        for (StringRef prefix : getPrefixes(port.name))
          prefixesByRest[StringRef(port.name).drop_front(prefix.size())].push_back(prefix);

    std::map<std::pair<std::string, std::string>, size_t> matches;
    llvm::StringMap<size_t> holders;
    for (StringRef name : offered.keys()) {
      for (StringRef from : getPrefixes(name)) {
        ++holders[from];
        if (!argumentsByName.contains(name))
          for (StringRef to : prefixesByRest.lookup(name.drop_front(from.size())))
            ++matches[{from.str(), to.str()}];
      }
    }
    // Dropping the same further parts from both prefixes is the same change.
    std::set<std::pair<std::string, std::string>> best;
    size_t most = 0;
    for (auto &[change, count] : matches) {
      auto &[from, to] = change;
      bool isSwap = !from.empty() && !to.empty();
      auto getLast = [](StringRef prefix) {
        return ("." + prefix.drop_back()).str().substr(prefix.drop_back().rfind('.') + 1);
      };
      if (count < most || (isSwap && (holders[from] != offered.size() || count < 2 ||
                                      getLast(from) == getLast(to))))
        continue;
      if (count > std::exchange(most, count))
        best.clear();
      best.insert(change);
    }
    if (best.empty())
      return true;
    auto [from, to] = *best.begin();
    if (best.size() > 1) {
      refuse(path, "its names fit the arguments both as '" + to + "*' and as '" +
                       best.rbegin()->second + "*'");
      return false;
    }
    for (Offer &offer : offers) {
      std::string &name = offer.array.tensor.name;
      if (argumentsByName.contains(name) || !StringRef(name).starts_with(from))
        continue;
      if (std::string renamed = to + name.substr(from.size()); !offered.contains(renamed))
        name = renamed;
    }
    return true;
  }

  void assign(unsigned argument, const Offer &offer) {
    const Port &port = ports[argument];
    StringRef path = offer.file->getPath();
    ArrayRef<int64_t> shape = offer.array.tensor.shape;
    auto fail = [&](StringRef cause, const Twine &clause) {
      add(path, "'" + port.name + "' " + clause, cause, &port);
    };
    if (std::string earlier = std::exchange(origins[argument], path.str()); !earlier.empty())
      return fail("twice", "is given twice, here and in " + earlier);
    if (!llvm::all_of_zip(port.shape, shape, [](int64_t wanted, int64_t size) {
          return wanted == size || wanted == kDynamicSize;
        }))
      return fail(formatShape(shape), "has shape " + formatShape(shape) +
                                          ", but the argument has " + formatShape(port.shape));
    HostTensor stored;
    Error error = readOffer(offer).moveInto(stored);
    if (!error)
      error = convertElements(stored, port.scalar).moveInto(inputs[argument]);
    if (error) {
      std::string clause = toString(std::move(error));
      fail(clause, clause);
    }
  }

  ArrayRef<Port> ports;
  MLIRContext *context;
  llvm::StringMap<SmallVector<unsigned, 1>> argumentsByName;
  std::vector<std::string> origins;
};

} // namespace

FailureOr<std::vector<HostTensor>> shardopt::loadInputs(ArrayRef<std::string> sources,
                                                        const Signature &signature,
                                                        MLIRContext *context) {
  Loader loader(signature, context);
  for (StringRef source : sources)
    loader.load(source);
  if (failed(loader.findings.emit()))
    return failure();
  return std::move(loader.inputs);
}
