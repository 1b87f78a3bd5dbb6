#include "Config/Quantization.h"

#include "Plan/PlanMatcher.h"
#include "Support/Divisors.h"
#include "Support/Wording.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

#include <numeric>

using namespace llvm;

namespace shardopt::config {

/// Reads `group_size`, or a block of [outputs, inputs].
static void readBlock(Document &in, const Document::Section &section, Quantization &blocks) {
  constexpr int64_t kMost = 1 << 16;
  auto widen = [&](int64_t &size, int64_t more) {
    size = std::min(std::lcm(size, std::clamp<int64_t>(more, 1, kMost)), kMost);
  };
  // A group of -1 is a whole row, whose one scale every device may copy.
  if (int64_t group = 0; in.readCount(section, {"group_size", "q_group_size"}, group, -1, kMost))
    widen(blocks.inputs, group);
  if (Table block; in.readTable(section, {"weight_block_size", "block_structure"}, block)) {
    widen(blocks.outputs, block.get(0, 0));
    widen(blocks.inputs, block.get(0, 1));
  }
}

void readQuantization(Document &in, const Document::Section &sizes) {
  Document::Entry entry = in.read(sizes, {"quantization_config"});
  if (!entry)
    return;
  Document::Section section = in.enter(sizes, "quantization_config");
  Quantization &blocks = in.config.model.quantization;
  blocks.method = StringRef(in.readText(section, {"quant_method"})).lower();
  if (Document::Entry exempt =
          in.find(section, {"modules_to_not_convert", "ignore", "ignored_layers"}))
    for (const YamlNode &name : exempt.value->items)
      blocks.exempt.push_back(name.text);
  readBlock(in, section, blocks);

  if (blocks.method == "awq" || blocks.method == "gptq") {
    constexpr int64_t kUsualGroup = 128, kWordBits = 32;
    int64_t bits = 4;
    in.readCount(section, {"bits", "w_bit"}, bits, 1, kWordBits);
    if (!in.config.find("group_size").isGiven)
      blocks.inputs = kUsualGroup;
    // Both pack their zero points along the outputs, and GPTQ its weights along the inputs.
    blocks.outputs = kWordBits / std::gcd(kWordBits, bits);
    if (blocks.method == "gptq")
      blocks.inputs = std::lcm(blocks.inputs, blocks.outputs);
  } else if (blocks.method == "compressed-tensors") {
    Document::Section groups = in.enter(section, "config_groups");
    for (const Document::Entry &group : in.list(groups))
      if (group.value->isMap())
        readBlock(in, in.enter(in.enter(groups, group.key->text), "weights"), blocks);
  } else if (blocks.method != "fp8") {
    in.log.warning(
        "unchecked", entry.locateKey(),
        "the quantization method '" + blocks.method +
            "' is not known, so it was not checked whether splits keep its blocks whole");
  }
}

static bool isQuantized(const Quantization &blocks, const Weight &weight) {
  return weight.shape.size() > 1 && weight.part > Part::Head && weight.part != Part::Router &&
         none_of(blocks.exempt, [&](StringRef name) {
           // `gate` is a router, and no part of `gate_proj`.
           return StringRef("." + weight.name + ".").contains(("." + name + ".").str()) ||
                  (name.consume_front("re:") && Regex(name).match(getParentName(weight.name)));
         });
}

std::optional<Message> findCutBlock(const Config &config, const Weight &weight,
                                    ArrayRef<int64_t> counts) {
  const Quantization &blocks = config.model.quantization;
  if (!isQuantized(blocks, weight))
    return std::nullopt;
  size_t rank = weight.shape.size();
  for (size_t dim : {rank - 2, rank - 1}) {
    bool isInput = (dim == rank - 1) != weight.isTransposed;
    int64_t size = weight.shape[dim], ways = counts[dim];
    int64_t block = isInput ? blocks.inputs : blocks.outputs;
    // The verifier reports a size that does not divide at all.
    if (ways == 1 || size % ways != 0 || size / ways % block == 0)
      continue;
    auto blocksIn = [&](int64_t parts) {
      std::string text;
      raw_string_ostream(text) << format("%g", static_cast<double>(size) /
                                                   static_cast<double>(block * parts));
      return text;
    };
    StringRef setting = !weight.isExpert() ? weight.setting : "moe_intermediate_size";
    Message message{Severity::Error, "indivisible", config.find(setting).position,
                    formatv("'{0}' has {1} {2}, which {3} stores as {4} groups of {5}; split {6} "
                            "ways, a device would hold {7}",
                            weight.name, size, isInput ? "inputs" : "outputs", blocks.method,
                            blocksIn(1), block, ways, blocksIn(ways))};
    message.notes.push_back(
        {config.find("quantization_config").position, "quantization_config is set here"});
    SmallVector<int64_t> legal = listDivisors(size % block ? 1 : std::gcd(size / block, ways));
    message.fix = legal.back() == 1 ? "leave this dimension whole"
                                    : formatv("split it only {0} ways", legal.back()).str();
    if (setting.ends_with("intermediate_size"))
      message.fix +=
          formatv("; or pad the size to {0} before quantizing", alignTo(size, block * ways));
    return message;
  }
  return std::nullopt;
}

void checkQuantizedPlan(const Config &config, const Plan &plan, MessageLog &log) {
  const Model &model = config.model;
  if (!plan.mesh || model.quantization.inputs * model.quantization.outputs == 1)
    return;
  std::vector<Weight> weights;
  for (int64_t layer = 0; layer < model.layers; ++layer)
    append_range(weights, listLayerWeights(model, layer));
  std::vector<PlanSubject> subjects;
  for (const Weight &weight : weights)
    subjects.push_back({weight.name, static_cast<unsigned>(weight.shape.size())});
  // The plan's own faults are reported when it is applied.
  MessageLog unshown;
  DenseSet<unsigned> reported;
  for (auto [weight, assignment] :
       zip(weights, PlanMatcher(plan, unshown).matchParameters(subjects))) {
    if (!assignment.layout || assignment.isAtFault)
      continue;
    SmallVector<LayoutFault> faults;
    Layout layout = resolveLayout(assignment.layout->layout, *plan.mesh, weight.shape, faults);
    SmallVector<int64_t> counts;
    for (const auto &split : layout.getSplits())
      counts.push_back(split.getCount());
    std::optional<Message> message = findCutBlock(config, weight, counts);
    if (message && reported.insert(static_cast<unsigned>(weight.part)).second)
      log.add(*message).notes.push_back({assignment.layout->position, "the plan splits it here"});
  }
}

} // namespace shardopt::config
