#ifndef SHARDOPT_MODELS_OPWRITER_H
#define SHARDOPT_MODELS_OPWRITER_H

// Writes linalg and tensor ops as text, which keeps this layer free of MLIR.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace shardopt::models {

using Shape = llvm::SmallVector<int64_t, 6>;

struct Tensor {
  std::string name;
  Shape shape;
  llvm::StringRef element;

  std::string getType() const {
    std::string type = "tensor<";
    for (int64_t size : shape)
      type += llvm::itostr(size) + "x";
    return type + element.str() + ">";
  }
};

class OpWriter {
public:
  /// `inputs` has a letter for each dimension of each operand, as in `bsh,fh`, and `output` has the
  /// result's. `body` computes `%r` from `%a`, `%b` and `%c`, with `$` for the result's element
  /// type. It is summed over the letters that `output` lacks. An empty body
  /// copies. `shape` sizes new letters.
  Tensor generic(llvm::StringRef inputs, llvm::StringRef output, llvm::ArrayRef<Tensor> operands,
                 llvm::StringRef body, llvm::ArrayRef<int64_t> shape = {}) {
    std::string loops = output.str();
    Tensor result{{}, Shape(shape), element};
    result.shape.resize(output.size());
    llvm::SmallVector<llvm::StringRef> terms;
    inputs.split(terms, ',', -1, /*KeepEmpty=*/false);
    for (auto [term, operand] : llvm::zip_equal(terms, operands))
      for (auto [letter, size] : llvm::zip_equal(term, operand.shape)) {
        if (size_t dim = output.find(letter); dim != llvm::StringRef::npos)
          result.shape[dim] = size;
        else if (loops.find(letter) == std::string::npos)
          loops += letter;
      }
    bool sums = loops.size() > output.size();
    Tensor init = sums ? makeZeros(result) : makeEmpty(result);
    terms.push_back(output);
    auto list = [](llvm::StringRef letters) {
      return llvm::join(llvm::map_range(letters, [](char c) { return std::string(1, c); }), ", ");
    };
    auto getMap = [&](llvm::StringRef term) {
      return "affine_map<(" + list(loops) + ") -> (" + list(term) + ")>";
    };
    auto getKind = [&](char c) -> llvm::StringRef {
      return output.contains(c) ? "\"parallel\"" : "\"reduction\"";
    };
    std::string arguments, op = "linalg.generic {indexing_maps = [" +
                                llvm::join(llvm::map_range(terms, getMap), ", ") +
                                "], iterator_types = [";
    op += llvm::join(llvm::map_range(loops, getKind), ", ") + "]} " +
          (operands.empty() ? "" : "ins(" + listOperands(operands) + ") ") + "outs(" +
          listOperands(init) + ") ";
    if (!attributes.empty())
      op += "attrs = " + takeAttributes();
    for (auto [index, operand] : llvm::enumerate(operands))
      arguments += llvm::formatv("%{0}: {1}, ", static_cast<char>('a' + index), operand.element);
    std::string region = body.str() + (sums ? "\n%s = arith.addf %o, %r : $\nlinalg.yield %s : $"
                                       : body.empty() ? "linalg.yield %a : $"
                                                      : "\nlinalg.yield %r : $");
    op += " {\n^bb0(" + arguments + "%o: " + element.str() + "):\n" +
          llvm::join(llvm::split(region, '$'), element) + "\n} -> " + result.getType();
    return define(op, result);
  }

  Tensor contract(llvm::StringRef inputs, llvm::StringRef output, const Tensor &a,
                  const Tensor &b) {
    return generic(inputs, output, {a, b}, "%r = arith.mulf %a, %b : $");
  }

  Tensor add(const Tensor &a, const Tensor &b) {
    return define("arith.addf " + a.name + ", " + b.name + takeAttributes() + " : " + a.getType(),
                  a);
  }

  Tensor softmax(const Tensor &x) {
    Tensor init = makeEmpty(x);
    return define(llvm::formatv("linalg.softmax {0} dimension({1}) ins({2}) outs({3}) -> {4}",
                                takeAttributes(), x.shape.size() - 1, listOperands(x),
                                listOperands(init), x.getType()),
                  x);
  }

  /// To the type that the model computes in.
  Tensor convert(const Tensor &x) {
    Tensor wide{x.name, x.shape, "f32"}, result{{}, x.shape, element};
    if (x.element == element)
      return x;
    if (x.element != "f32")
      wide = define("arith.extf " + listOperands(x) + " to " + wide.getType(), wide);
    return element == "f32"
               ? wide
               : define("arith.truncf " + listOperands(wide) + " to " + result.getType(), result);
  }

  /// Makes `parts` of dimension `dim`.
  Tensor expand(const Tensor &x, unsigned dim, llvm::ArrayRef<int64_t> parts) {
    Tensor result = x;
    result.shape.insert(result.shape.erase(result.shape.begin() + dim), parts.begin(), parts.end());
    return define(llvm::formatv("tensor.expand_shape {0} {1} output_shape [{2}]{3} : {4} into {5}",
                                x.name, group(result.shape.size(), dim, parts.size()),
                                llvm::make_range(result.shape.begin(), result.shape.end()),
                                takeAttributes(), x.getType(), result.getType()),
                  result);
  }

  /// Makes one dimension of `count`, from `dim` on.
  Tensor collapse(const Tensor &x, unsigned dim, unsigned count) {
    Tensor result = x;
    result.shape[dim] = llvm::product_of(llvm::ArrayRef(x.shape).slice(dim, count));
    result.shape.erase(result.shape.begin() + dim + 1, result.shape.begin() + dim + count);
    return define(llvm::formatv("tensor.collapse_shape {0} {1}{2} : {3} into {4}", x.name,
                                group(x.shape.size(), dim, count), takeAttributes(), x.getType(),
                                result.getType()),
                  result);
  }

  Tensor slice(const Tensor &x, unsigned dim, int64_t begin, int64_t size) {
    Tensor result = x;
    result.shape[dim] = size;
    Shape offsets(x.shape.size(), 0), strides(x.shape.size(), 1);
    offsets[dim] = begin;
    auto all = [](Shape &shape) { return llvm::make_range(shape.begin(), shape.end()); };
    return define(llvm::formatv("tensor.extract_slice {0}[{1}] [{2}] [{3}]{4} : {5} to {6}", x.name,
                                all(offsets), all(result.shape), all(strides), takeAttributes(),
                                x.getType(), result.getType()),
                  result);
  }

  /// Names the result of `op`, and ends the op with the current location.
  Tensor define(const std::string &op, Tensor result) {
    result.name = "%v" + llvm::utostr(values++);
    text += result.name + " = " + op + " " + location + "\n";
    return result;
  }

  /// `%a, %b : tensor<...>, tensor<...>`.
  static std::string listOperands(llvm::ArrayRef<Tensor> operands) {
    return llvm::join(llvm::map_range(operands, [](auto &x) { return x.name; }), ", ") + " : " +
           llvm::join(llvm::map_range(operands, [](auto &x) { return x.getType(); }), ", ");
  }

  std::string takeAttributes() {
    return attributes.empty() ? "" : " {" + llvm::join(std::exchange(attributes, {}), ", ") + "}";
  }

  std::string text, location;
  /// For the next op that computes or reshapes a tensor.
  std::vector<std::string> attributes;
  llvm::StringRef element;

private:
  Tensor makeEmpty(const Tensor &like) {
    return define("tensor.empty() : " + like.getType(), like);
  }

  Tensor makeZeros(const Tensor &like) {
    Tensor empty = makeEmpty(like), zero = define("arith.constant 0.0 : " + element.str(), like);
    return define(llvm::formatv("linalg.fill ins({0} : {1}) outs({2}) -> {3}", zero.name, element,
                                listOperands(empty), like.getType()),
                  like);
  }

  /// A reassociation of `rank` dimensions, in which `count` from `first` on go together.
  static std::string group(size_t rank, size_t first, size_t count) {
    std::string groups = "[[0";
    for (size_t dim = 1; dim < rank; ++dim)
      groups += (dim > first && dim < first + count ? ", " : "], [") + llvm::utostr(dim);
    return groups + "]]";
  }

  unsigned values = 0;
};

} // namespace shardopt::models

#endif // SHARDOPT_MODELS_OPWRITER_H
