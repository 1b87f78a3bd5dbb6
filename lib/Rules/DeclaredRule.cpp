#include "Rules/DeclaredRule.h"

#include "Support/Wording.h"

#include "mlir/IR/BuiltinTypes.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace shardopt {
namespace {

/// Operands are bits of a mask, and this also keeps the search for sizes short.
constexpr size_t kMaxFactors = 64;
constexpr unsigned kMaxLinearOperands = 64;

/// Each method returns false after it has set `problem`.
class RuleReader {
public:
  RuleReader(StringRef text, Operation *op) : rest(text), op(op), rule(op) {}

  llvm::Expected<FactorRule> read() {
    if (readTensors(MutableArrayRef(rule.operands).take_front(op->getNumOperands()), "operand") &&
        expect("->") && readTensors(rule.results, "result") && readClauses() && inferSizes() &&
        inferKinds())
      return std::move(rule);
    return llvm::createStringError(problem);
  }

private:
  bool fail(const Twine &text) {
    problem = text.str();
    return false;
  }

  bool failExpecting(const Twine &what) {
    constexpr size_t kShown = 16;
    rest = rest.ltrim();
    return rest.empty() ? fail("ends where " + what + " should follow")
                        : fail("needs " + what + " at '" + rest.take_front(kShown) + "'");
  }

  bool accept(StringRef token) { return (rest = rest.ltrim()).consume_front(token); }
  bool expect(StringRef token) { return accept(token) || failExpecting("'" + token + "'"); }

  /// Empty if no name follows.
  StringRef readName() {
    rest = rest.ltrim();
    if (rest.empty() || !llvm::isAlpha(rest.front()))
      return {};
    StringRef name = rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
    rest = rest.drop_front(name.size());
    return name;
  }

  bool readNumber(uint64_t &number) {
    return !(rest = rest.ltrim()).consumeInteger(10, number) || failExpecting("a number");
  }

  /// Reads `(item, ...)`.
  bool readList(function_ref<bool()> readItem) {
    if (!expect("("))
      return false;
    if (accept(")"))
      return true;
    do {
      if (!readItem())
        return false;
    } while (accept(","));
    return expect(")");
  }

  bool readTensors(MutableArrayRef<TensorRule> tensors, StringRef kind) {
    size_t count = 0;
    if (rest.ltrim().starts_with("("))
      do {
        TensorRule read;
        if (!readList([&] { return readDim(read); }))
          return false;
        if (count < tensors.size() && read.dims.size() != tensors[count].shape.size())
          return fail(formatv("gives {0} {1} {2}, but it has {3}", kind, count,
                              countNoun(read.dims.size(), "dimension"),
                              tensors[count].shape.size()));
        if (count < tensors.size())
          tensors[count].dims = read.dims;
        ++count;
      } while (accept(","));
    if (count == 0 && !tensors.empty())
      return expect("(");
    return count == tensors.size() || fail(formatv("describes {0}, but the op has {1}",
                                                   countNoun(count, kind), tensors.size()));
  }

  bool readDim(TensorRule &tensor) {
    DimRule &dim = tensor.dims.emplace_back();
    if (accept("_"))
      return true;
    for (StringRef name = readName(); !name.empty(); name = readName()) {
      FactorId factor = llvm::find(names, name) - names.begin();
      if (factor == kMaxFactors)
        return fail(formatv("has more than {0} factors", kMaxFactors));
      if (factor == names.size()) {
        names.push_back(name);
        rule.addParallel(kDynamicSize);
      }
      if (tensor.hasFactor(factor))
        return fail("uses '" + name + "' twice in one tensor");
      dim.factors.push_back(factor);
    }
    return !dim.factors.empty() || failExpecting("a factor's name or '_'");
  }

  Factor *findFactor(StringRef name) {
    size_t factor = llvm::find(names, name) - names.begin();
    if (factor < names.size())
      return &rule.factors[factor];
    name.empty() ? failExpecting("a factor's name")
                 : fail("names '" + name + "', which is in no tensor");
    return nullptr;
  }

  bool readClauses() {
    if (accept(";"))
      do {
        if (!readClause())
          return false;
      } while (accept(",") || accept(";"));
    return rest.ltrim().empty() || failExpecting("';'");
  }

  bool readClause() {
    StringRef start = rest, word = readName();
    if (accept("="))
      return readSize(word);
    if (word == "linear")
      return readLinear();
    std::optional<Combiner> combiner = parseCombiner(word);
    if (!combiner && word != "whole") {
      rest = start;
      return failExpecting("whole(...), linear(...), a size or a combiner such as max(...)");
    }
    return readList([&] {
      StringRef name = readName();
      Factor *factor = findFactor(name);
      if (!factor)
        return false;
      if (factor->kind != FactorKind::Parallel)
        return fail("has two clauses for '" + name + "'");
      factor->kind = combiner ? FactorKind::Reduced : FactorKind::Whole;
      factor->combiner = combiner.value_or(Combiner::Sum);
      factor->reason = combiner ? "" : "its shard.rule keeps it whole";
      return true;
    });
  }

  bool readSize(StringRef name) {
    Factor *factor = findFactor(name);
    uint64_t size = 0;
    if (!factor || !readNumber(size))
      return false;
    if (size == 0 || size > INT64_MAX || factor->size != kDynamicSize)
      return fail("must give '" + name + "' one positive size");
    factor->size = size;
    return true;
  }

  bool readLinear() {
    uint64_t mask = 0;
    bool isRead = readList([&] {
      uint64_t operand = 0;
      if (!readNumber(operand))
        return false;
      if (operand >= std::min(op->getNumOperands(), kMaxLinearOperands))
        return fail(formatv("cannot be linear in operand {0}", operand));
      mask |= uint64_t{1} << operand;
      return true;
    });
    if (mask)
      rule.linearOperands.push_back(mask);
    return isRead;
  }

  bool forEachDim(function_ref<bool(ArrayRef<FactorId>, int64_t size, const Twine &)> visit) {
    for (unsigned index = 0; index < rule.getNumTensors(); ++index) {
      bool isOperand = index < rule.operands.size();
      const TensorRule &tensor = rule.getTensor(index);
      for (auto [at, dim] : llvm::enumerate(tensor.dims))
        if (!dim.factors.empty() &&
            !visit(dim.factors, tensor.shape[at],
                   "dimension " + Twine(at) + (isOperand ? " of operand " : " of result ") +
                       Twine(isOperand ? index : index - rule.operands.size())))
          return false;
    }
    return true;
  }

  /// A dimension gives the size of its last unknown factor, which may complete another dimension.
  bool inferSizes() {
    auto isUnknown = [&](FactorId factor) { return rule.factors[factor].size == kDynamicSize; };
    bool hasLearnt = false;
    auto learn = [&](ArrayRef<FactorId> factors, int64_t size, const Twine &where) {
      size_t unknown = llvm::count_if(factors, isUnknown);
      if (size == kDynamicSize || unknown > 1)
        return true;
      uint64_t known = 1;
      std::vector<std::string> sizes;
      for (FactorId factor : llvm::make_filter_range(factors, std::not_fn(isUnknown))) {
        known = llvm::SaturatingMultiply<uint64_t>(known, rule.factors[factor].size);
        sizes.push_back(formatv("{0} = {1}", names[factor], rule.factors[factor].size));
      }
      if (unknown ? known == 0 || size % known != 0 : known != static_cast<uint64_t>(size))
        return fail(formatv("has {0}, which does not fit {1} (size {2})", joinWords(sizes),
                            where.str(), size));
      if (unknown)
        rule.factors[*llvm::find_if(factors, isUnknown)].size = size / known;
      hasLearnt |= unknown;
      return true;
    };
    do {
      hasLearnt = false;
      if (!forEachDim(learn))
        return false;
    } while (hasLearnt);
    return forEachDim([&](ArrayRef<FactorId> factors, int64_t size, const Twine &where) {
      if (factors.size() == 1)
        return true;
      if (size == kDynamicSize)
        return fail("gives several factors to " + where + ", whose size is dynamic");
      const FactorId *open = llvm::find_if(factors, isUnknown);
      return open == factors.end() ||
             fail(formatv("leaves the size of '{0}' open; add '; {0} = SIZE'", names[*open]));
    });
  }

  bool inferKinds() {
    for (auto [id, factor] : llvm::enumerate(rule.factors)) {
      size_t results = llvm::count_if(
          rule.results, [&](const TensorRule &result) { return result.hasFactor(id); });
      bool isInAll = results == rule.results.size();
      if (factor.kind == FactorKind::Reduced && isInAll)
        return fail("reduces '" + names[id] + "', but no result lacks it");
      if (factor.kind != FactorKind::Parallel || isInAll)
        continue;
      if (results > 0)
        return fail(formatv("has '{0}' in only some results; add '; sum({0})' or '; whole({0})'",
                            names[id]));
      factor.kind = FactorKind::Reduced;
    }
    return true;
  }

  StringRef rest;
  Operation *op;
  FactorRule rule;
  SmallVector<StringRef> names;
  std::string problem;
};

} // namespace

llvm::Expected<FactorRule> parseFactorRule(StringRef text, Operation *op) {
  return RuleReader(text, op).read();
}

} // namespace shardopt
