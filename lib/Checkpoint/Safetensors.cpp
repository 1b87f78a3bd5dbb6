// The safetensors format.
//
// Eight bytes give the length of a JSON header. The header gives each tensor's
// type, shape and range in the data that follows; the ranges tile that data.

#include "Checkpoint/TensorFile.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace shardopt::checkpoint {

static constexpr uint64_t kLengthSize = 8;
static constexpr StringLiteral kMetadataKey = "__metadata__";

static Error makeTruncatedError(const Twine &what, uint64_t needed, uint64_t size) {
  return createStringError("the file is truncated: " + what + " " + Twine(needed) +
                           " bytes, and it has " + Twine(size));
}

static Expected<std::string> readHeader(const ByteSource &file, uint64_t &dataStart) {
  if (file.size() < kLengthSize)
    return makeTruncatedError("a header takes at least", kLengthSize, file.size());
  Expected<std::string> start = file.readString(0, std::min<uint64_t>(file.size(), 32));
  if (!start)
    return start.takeError();
  if (StringRef(*start).starts_with("version https://git-lfs"))
    return createStringError("this is a Git LFS pointer; fetch the weights "
                             "with 'git lfs pull'");
  uint64_t length = support::endian::read64le(start->data());
  if (length > kMaxJsonBytes)
    return createStringError("this is not a safetensors file, or is corrupt: "
                             "its header would take " +
                             Twine(length) + " bytes, and the limit is " + Twine(kMaxJsonBytes));
  dataStart = kLengthSize + length;
  if (dataStart > file.size())
    return makeTruncatedError("its header takes", dataStart, file.size());
  return file.readString(kLengthSize, length);
}

static Expected<StoredTensor> readEntry(const json::Value &value, uint64_t dataStart) {
  const json::Object *entry = value.getAsObject();
  if (!entry)
    return createStringError("is not described by an object");
  std::optional<TensorShape> shape = getIntegers(entry->get("shape"));
  if (!shape || any_of(*shape, [](int64_t size) { return size < 0; }))
    return createStringError("has no valid 'shape'");
  std::optional<int64_t> elements = countElements(*shape);
  if (!elements)
    return createStringError("has the impossible shape " +
                             formatShape(ArrayRef(*shape).take_front(40)));
  std::optional<TensorShape> range = getIntegers(entry->get("data_offsets"));
  if (!range || range->size() != 2 || range->front() < 0 || range->back() < range->front())
    return createStringError("has no valid 'data_offsets'");
  Extent extent = {dataStart + range->front(), uint64_t(range->back() - range->front())};
  Expected<ElementType> type = ElementType::get(
      FileFormat::Safetensors, entry->getString("dtype").value_or(""), *elements, extent.size);
  if (!type)
    return type.takeError();
  return StoredTensor{"", std::move(*type), std::move(*shape), {extent}};
}

static Error readOffsets(StringRef text, TensorIndex &index) {
  return forEachJsonValue(text, [&](StringRef name, const json::Value &value) -> Error {
    const json::Object *entry = value.getAsObject();
    std::optional<TensorShape> offset = getIntegers(entry ? entry->get("saved_offsets") : nullptr);
    if (!offset || !countElements(*offset))
      return createStringError("'" + name + "' has no valid 'saved_offsets'");
    index.offsets[name.str()] = *offset;
    return Error::success();
  });
}

static Error readMetadata(const json::Value &value, TensorIndex &index) {
  if (value.getAsNull())
    return Error::success();
  const json::Object *metadata = value.getAsObject();
  if (!metadata)
    return createStringError("the header's metadata is not an object");
  for (const auto &[key, entry] : *metadata) {
    std::optional<StringRef> text = entry.getAsString();
    if (!text)
      return createStringError("the metadata '" + StringRef(key) + "' is not a string");
    // These describe this very file, so they must not be copied on.
    uint32_t checksum = 0;
    if (key == "crc_num" && !text->getAsInteger(10, checksum))
      index.checksum = checksum;
    else if (key == "remove_redundancy")
      index.deduplicated = text->equals_insensitive("true");
    else if (key != "DCP_SHARDING_INFO" && key != "DCP_VERSION")
      index.strings[key.str()] = *text;
    if (Error error = key == "DCP_SHARDING_INFO" ? readOffsets(*text, index) : Error::success())
      return error;
  }
  return Error::success();
}

static Error checkTiling(ArrayRef<StoredTensor> tensors, uint64_t dataStart, uint64_t fileSize) {
  uint64_t end = dataStart;
  for (auto [position, tensor] : enumerate(tensors)) {
    const Extent &extent = tensor.extents.front();
    if (extent.offset < end)
      return createStringError("the data of '" + tensor.name + "' overlaps that of '" +
                               tensors[position - 1].name + "'");
    if (extent.offset > end)
      return createStringError("the header leaves a gap of " + Twine(extent.offset - end) +
                               " bytes before '" + tensor.name + "'");
    end += extent.size;
  }
  if (end > fileSize)
    return makeTruncatedError("its tensors need", end, fileSize);
  if (end < fileSize)
    return createStringError("the tensors end at byte " + Twine(end) + ", but the file has " +
                             Twine(fileSize));
  return Error::success();
}

Expected<TensorIndex> readSafetensors(const ByteSource &file) {
  uint64_t dataStart = 0;
  Expected<std::string> header = readHeader(file, dataStart);
  if (!header)
    return header.takeError();
  if (StringRef(*header).starts_with("\xEF\xBB\xBF"))
    return createStringError("the header starts with a byte-order mark, which the format forbids");
  TensorIndex index;
  StringSet<> names;
  auto readMember = [&](StringRef name, const json::Value &value) -> Error {
    if (!names.insert(name).second)
      return createStringError("'" + name + "' is there twice");
    if (name == kMetadataKey)
      return readMetadata(value, index);
    Expected<StoredTensor> tensor = readEntry(value, dataStart);
    if (!tensor)
      return createStringError("'" + name + "' " + toString(tensor.takeError()));
    tensor->name = name;
    index.tensors.push_back(std::move(*tensor));
    return Error::success();
  };
  if (Error error = forEachJsonValue(*header, readMember))
    return createStringError("the header is corrupt: " + toString(std::move(error)));
  for (const StoredTensor &tensor : index.tensors)
    if (auto found = index.offsets.find(tensor.name);
        found != index.offsets.end() && found->second.size() != tensor.shape.size())
      return createStringError("the header is corrupt: the 'saved_offsets' of '" + tensor.name +
                               "' do not fit its shape");
  stable_sort(index.tensors, [](const StoredTensor &a, const StoredTensor &b) {
    return std::tie(a.extents[0].offset, a.extents[0].size) <
           std::tie(b.extents[0].offset, b.extents[0].size);
  });
  if (Error error = checkTiling(index.tensors, dataStart, file.size()))
    return error;
  return index;
}

FileSkeleton layOutSafetensors(TensorIndex &index) {
  // With the widest type first, every tensor is aligned.
  SmallVector<StoredTensor *> order(make_pointer_range(index.tensors));
  llvm::sort(order, [](const StoredTensor *a, const StoredTensor *b) {
    return std::tie(b->type.bits, a->name) < std::tie(a->type.bits, b->name);
  });

  std::string header(kLengthSize, '\0');
  raw_string_ostream stream(header);
  json::OStream out(stream);
  uint64_t end = 0;
  out.object([&] {
    if (!index.strings.empty())
      out.attributeObject(kMetadataKey, [&] {
        for (const auto &[key, text] : index.strings)
          out.attribute(key, text);
      });
    for (StoredTensor *tensor : order) {
      uint64_t size = countElements(tensor->shape).value_or(0) * tensor->type.bits / 8;
      tensor->extents = {{end, size}};
      out.attributeObject(tensor->name, [&] {
        out.attribute("dtype", tensor->type.safetensorsName);
        out.attribute("shape", json::Array(tensor->shape));
        out.attribute("data_offsets", json::Array{end, end + size});
      });
      end += size;
    }
  });
  header.resize(alignTo(header.size(), kLengthSize), ' ');
  support::endian::write64le(header.data(), header.size() - kLengthSize);
  for (StoredTensor &tensor : index.tensors)
    tensor.extents.front().offset += header.size();
  return {header.size() + end, {{0, header}}};
}

} // namespace shardopt::checkpoint
