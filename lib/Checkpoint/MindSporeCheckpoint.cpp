// MindSpore's .ckpt format.
//
//   Checkpoint  { repeated Value value = 1 }
//   Value       { string tag = 1; TensorProto tensor = 2; maptensor = 3 }
//   TensorProto { repeated int64 dims = 1; string tensor_type = 2;
//                 bytes tensor_content = 3 }
//
// A large tensor is spread over consecutive values with one tag. A message
// parser wants its whole input in memory, so this file steps over the fields
// with protozero's primitives, and leaves the contents where they are.

#include "Checkpoint/TensorFile.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Endian.h"

#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

using namespace llvm;
using protozero::pbf_wire_type;

namespace shardopt::checkpoint {

namespace {

constexpr uint32_t kValueField = 1;
constexpr uint32_t kTagField = 1, kTensorField = 2, kMapTensorField = 3;
constexpr uint32_t kDimsField = 1, kTypeField = 2, kContentField = 3;

constexpr StringLiteral kStringType = "str";
constexpr uint64_t kMaxNameBytes = 4096;
constexpr uint64_t kMaxStringBytes = uint64_t(16) << 20;
constexpr uint64_t kMaxFields = 4'000'000;
constexpr uint64_t kMaxContentBytes = uint64_t(512) << 20;

struct Field {
  uint32_t number = 0;
  bool isBytes = false;
  uint64_t integer = 0;
  Extent bytes;
};

/// One `Value` message.
struct Entry {
  std::string tag, type;
  TensorShape dims;
  Extent content;
  bool isMap = false;
};

class CheckpointReader {
public:
  explicit CheckpointReader(const ByteSource &file) : file(file) {}

  Expected<TensorIndex> read() {
    index.format = FileFormat::MindSpore;
    if (Error error = readEnds())
      return error;
    if (Error error = forEachField({0, end}, [&](const Field &field) {
          return field.number == kValueField && field.isBytes
                     ? readValue(field.bytes)
                     : makeCorruptError(field.bytes.offset);
        }))
      return error;
    if (Error error = finishTensor())
      return error;
    return std::move(index);
  }

private:
  static Error makeCorruptError(uint64_t offset) {
    return createStringError("this is not a MindSpore checkpoint, or is "
                             "corrupt or encrypted (near byte " +
                             Twine(offset) + ")");
  }

  Error makeOverrunError(Extent message, uint64_t offset) const {
    if (message.offset != 0)
      return makeCorruptError(offset);
    return createStringError("the file is truncated: the entry at byte " + Twine(offset) +
                             " runs past its " + Twine(file.size()) + " bytes");
  }

  /// Refuses what is plainly something else, and takes the checksum off.
  Error readEnds() {
    end = file.size();
    if (end == 0)
      return createStringError("the file is empty");
    Expected<StringRef> start = peek(0, 2);
    if (!start)
      return start.takeError();
    if (start->starts_with("PK") || start->starts_with("\x80"))
      return createStringError("this is a pickle, which is never opened; save "
                               "the weights as safetensors");
    if (start->front() != '\n')
      return makeCorruptError(0);
    if (end < kChecksumTrailerSize)
      return Error::success();
    Expected<StringRef> trailer = peek(end - kChecksumTrailerSize, kChecksumTrailerSize);
    if (!trailer)
      return trailer.takeError();
    if (trailer->starts_with("crc_num")) {
      index.checksum = support::endian::read32be(trailer->take_back(4).data());
      end -= kChecksumTrailerSize;
    }
    return Error::success();
  }

  /// Up to `size` bytes, valid until the next call.
  Expected<StringRef> peek(uint64_t offset, uint64_t size) {
    constexpr uint64_t kWindowSize = 512;
    size = std::min(size, file.size() - offset);
    if (offset < windowStart || offset + size > windowStart + window.size()) {
      windowStart = offset;
      uint64_t wanted = std::min(std::max(size, kWindowSize), file.size() - offset);
      if (Error error = file.readString(offset, wanted).moveInto(window))
        return error;
    }
    return StringRef(window).substr(offset - windowStart, size);
  }

  Error readVarint(Extent message, uint64_t &offset, uint64_t &value) {
    uint64_t left = message.offset + message.size - offset;
    Expected<StringRef> bytes =
        peek(offset, std::min<uint64_t>(left, protozero::max_varint_length));
    if (!bytes)
      return bytes.takeError();
    const char *cursor = bytes->begin();
    try {
      value = protozero::decode_varint(&cursor, bytes->end());
    } catch (const protozero::end_of_buffer_exception &) {
      return makeOverrunError(message, offset);
    } catch (const protozero::exception &) {
      return makeCorruptError(offset);
    }
    offset += cursor - bytes->begin();
    return Error::success();
  }

  Error forEachField(Extent message, function_ref<Error(const Field &)> visit) {
    uint64_t limit = message.offset + message.size;
    for (uint64_t offset = message.offset; offset < limit;) {
      if (++fieldsRead > kMaxFields)
        return createStringError("the file has more than " + Twine(kMaxFields) + " fields");
      uint64_t start = offset, key = 0;
      if (Error error = readVarint(message, offset, key))
        return error;
      Field field;
      field.number = uint32_t(key >> 3);
      field.isBytes = pbf_wire_type(key & 7) == pbf_wire_type::length_delimited;
      if (!field.isBytes && pbf_wire_type(key & 7) != pbf_wire_type::varint)
        return makeCorruptError(start);
      if (Error error = readVarint(message, offset, field.integer))
        return error;
      field.bytes = {offset, field.isBytes ? field.integer : 0};
      if (field.bytes.size > limit - offset)
        return makeOverrunError(message, start);
      offset += field.bytes.size;
      if (Error error = visit(field))
        return error;
    }
    return Error::success();
  }

  Error readName(const Field &field, std::string &name) {
    if (!field.isBytes || field.bytes.size > kMaxNameBytes)
      return makeCorruptError(field.bytes.offset);
    Expected<StringRef> text = peek(field.bytes.offset, field.bytes.size);
    if (!text)
      return text.takeError();
    name = *text;
    return json::isUTF8(name) ? Error::success() : makeCorruptError(field.bytes.offset);
  }

  Error readDims(const Field &field, TensorShape &dims) {
    if (!field.isBytes)
      dims.push_back(int64_t(field.integer));
    uint64_t offset = field.bytes.offset;
    while (offset < field.bytes.offset + field.bytes.size && dims.size() <= kMaxTensorRank) {
      uint64_t size = 0;
      if (Error error = readVarint(field.bytes, offset, size))
        return error;
      dims.push_back(int64_t(size));
    }
    return dims.size() <= kMaxTensorRank ? Error::success() : makeCorruptError(offset);
  }

  Error readTensor(Extent message, Entry &entry) {
    return forEachField(message, [&](const Field &field) -> Error {
      if (field.number == kDimsField)
        return readDims(field, entry.dims);
      if (field.number == kTypeField)
        return readName(field, entry.type);
      if (field.number == kContentField)
        entry.content = field.bytes;
      return Error::success();
    });
  }

  Error readValue(Extent message) {
    Entry entry;
    if (Error error = forEachField(message, [&](const Field &field) -> Error {
          if (field.number == kTagField)
            return readName(field, entry.tag);
          if (field.number == kTensorField)
            return readTensor(field.bytes, entry);
          entry.isMap |= field.number == kMapTensorField;
          return Error::success();
        }))
      return error;
    if (entry.isMap)
      return createStringError("'" + entry.tag +
                               "' is a hash table (MapParameter), which has no "
                               "layout");
    if (!contents.empty() && entry.tag == current.tag) {
      if (entry.dims != current.dims || entry.type != current.type)
        return createStringError("the parts of '" + entry.tag + "' differ in shape or type");
    } else {
      if (Error error = finishTensor())
        return error;
      if (!names.insert(entry.tag).second)
        return createStringError("'" + entry.tag + "' is stored twice");
      current = entry;
    }
    contents.push_back(entry.content);
    return Error::success();
  }

  Error finishTensor() {
    if (contents.empty())
      return Error::success();
    StoredTensor tensor = {current.tag, {}, current.dims, std::exchange(contents, {})};
    if (current.type == kStringType)
      return addString(tensor);
    // Old releases give a scalar the dims [0].
    if (tensor.shape == TensorShape{0} && tensor.getByteSize() > 0)
      tensor.shape.clear();
    std::optional<int64_t> elements = countElements(tensor.shape);
    if (!elements)
      return createStringError("'" + tensor.name + "' has the impossible shape " +
                               formatShape(tensor.shape));
    Expected<ElementType> type =
        ElementType::get(FileFormat::MindSpore, current.type, *elements, tensor.getByteSize());
    if (!type)
      return createStringError("'" + tensor.name + "' " + toString(type.takeError()));
    tensor.type = std::move(*type);
    index.tensors.push_back(std::move(tensor));
    return Error::success();
  }

  Error addString(const StoredTensor &tensor) {
    uint64_t size = tensor.getByteSize();
    stringBytes += size;
    if (size % 4 != 0 || stringBytes > kMaxStringBytes)
      return createStringError("the string '" + tensor.name + "' is corrupt or too long");
    std::vector<char> bytes(size);
    if (Error error = tensor.read(file, 0, bytes))
      return error;
    std::string text;
    for (uint64_t at = 0; at < size; at += 4) {
      char encoded[UNI_MAX_UTF8_BYTES_PER_CODE_POINT];
      char *stop = encoded;
      if (!ConvertCodePointToUTF8(support::endian::read32le(&bytes[at]), stop))
        return createStringError("the string '" + tensor.name + "' is corrupt");
      text.append(encoded, stop);
    }
    index.strings[tensor.name] = StringRef(text).rtrim('\0');
    return Error::success();
  }

  const ByteSource &file;
  uint64_t end = 0, fieldsRead = 0, stringBytes = 0;
  uint64_t windowStart = 0;
  std::string window;

  TensorIndex index;
  StringSet<> names;
  Entry current;
  SmallVector<Extent, 1> contents;
};

void addBytesHeader(std::string &out, uint32_t field, uint64_t size) {
  protozero::add_varint_to_buffer(&out, field << 3 | uint32_t(pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&out, size);
}

/// Everything of a `Value` that precedes its `size` bytes of content.
std::string encodeValueHeader(StringRef tag, ArrayRef<int64_t> dims, StringRef type,
                              uint64_t size) {
  std::string tensor, value, result;
  {
    protozero::pbf_writer writer(tensor);
    for (int64_t dim : dims)
      writer.add_int64(kDimsField, dim);
    writer.add_string(kTypeField, type.data(), type.size());
  }
  addBytesHeader(tensor, kContentField, size);
  protozero::pbf_writer(value).add_string(kTagField, tag.data(), tag.size());
  addBytesHeader(value, kTensorField, tensor.size() + size);
  addBytesHeader(result, kValueField, value.size() + tensor.size() + size);
  return result + value + tensor;
}

std::string encodeUtf32(StringRef text) {
  std::string result;
  const UTF8 *cursor = text.bytes_begin();
  UTF32 point = 0;
  while (cursor != text.bytes_end() &&
         convertUTF8Sequence(&cursor, text.bytes_end(), &point, strictConversion) == conversionOK) {
    result.resize(result.size() + 4);
    support::endian::write32le(&result[result.size() - 4], point);
  }
  // NumPy stores an empty string as one null.
  result.resize(std::max<size_t>(result.size(), 4));
  return result;
}

} // namespace

Expected<TensorIndex> readMindSporeCheckpoint(const ByteSource &file) {
  return CheckpointReader(file).read();
}

FileSkeleton layOutMindSporeCheckpoint(TensorIndex &index) {
  FileSkeleton skeleton;
  auto add = [&](std::string fragment) {
    uint64_t offset = skeleton.size;
    skeleton.size += fragment.size();
    skeleton.fragments.emplace_back(offset, std::move(fragment));
  };
  for (StoredTensor &tensor : index.tensors) {
    uint64_t left = countElements(tensor.shape).value_or(0) * tensor.type.bits / 8;
    tensor.extents.clear();
    do {
      uint64_t size = std::min(left, kMaxContentBytes);
      add(encodeValueHeader(tensor.name, tensor.shape, tensor.type.mindSporeName, size));
      tensor.extents.push_back({skeleton.size, size});
      skeleton.size += size;
      left -= size;
    } while (left > 0);
  }
  for (const auto &[tag, text] : index.strings) {
    std::string content = encodeUtf32(text);
    add(encodeValueHeader(tag, {0}, kStringType, content.size()) + content);
  }
  return skeleton;
}

} // namespace shardopt::checkpoint
