// From the line `# Context: {...}` after a dump's subgraphs to the module's `ms.context`.

#include "Frameworks/MindSpore/Context.h"

#include "Frameworks/MindSpore/Import/Importer.h"
#include "Support/Wording.h"

#include "llvm/Support/Path.h"

using namespace mlir;

namespace shardopt::ms {

/// The words that a setting takes; empty if it takes none.
static SmallVector<std::string> listWords(StringRef key) {
  if (key == kParallelMode)
    return {"stand_alone", "data_parallel", "hybrid_parallel", "semi_auto_parallel",
            "auto_parallel"};
  if (key == kSearchMode)
    return {"sharding_propagation", "recursive_programming", "dynamic_programming"};
  if (key == kScheduler)
    return {"1f1b", "gpipe", "seqpipe", "seqvpp", "seqsmartvpp", "zero_bubble_v"};
  if (key == kDatasetStrategy)
    return {"full_batch", "data_parallel"};
  return {};
}

Attribute Importer::convertSetting(StringRef key, Attribute value) {
  auto convert = [&](Attribute entry) -> Attribute {
    if (!isa<ArrayAttr, DictionaryAttr>(entry))
      return error.reject(dump.context,
                          key + " must hold a list of counts or a layout for each tensor");
    return spellings.getStrategy(builder.getArrayAttr(entry), dump.context);
  };
  if (auto entries = dyn_cast<ArrayAttr>(value); entries && key == kDatasetStrategy) {
    auto strategies = llvm::map_to_vector(entries, convert);
    return error ? nullptr : builder.getArrayAttr(strategies);
  }
  if (auto entries = dyn_cast<DictionaryAttr>(value); entries && key == kParameterPlan) {
    SmallVector<NamedAttribute> strategies;
    for (NamedAttribute entry : entries)
      if (Attribute strategy = convert(entry.getValue()))
        strategies.emplace_back(entry.getName(), strategy);
    return error ? nullptr : builder.getDictionaryAttr(strategies);
  }
  if (SmallVector<std::string> words = listWords(key); !words.empty()) {
    auto word = dyn_cast<StringAttr>(value);
    if (word && llvm::is_contained(words, word.getValue()))
      return value;
    return error.reject(dump.context, key + " must be " + joinWords(words, "or"));
  }
  if (key == kInterleave)
    return isa<BoolAttr>(value) ? value
                                : error.reject(dump.context, key + " must be true or false");
  if (key == kOptimizerShards)
    return isa<IntegerAttr>(value) ? value
                                   : error.reject(dump.context, key + " must be an integer");
  if (key == kStrategyFile)
    return isa<StringAttr>(value) ? value : error.reject(dump.context, key + " must be a path");
  if (key == kParameterPlan)
    return error.reject(dump.context, key + " must map names to strategies");
  std::vector<std::string> keys;
  for (StringRef known : {kParallelMode, kSearchMode, kInterleave, kScheduler, kOptimizerShards,
                          kStrategyFile, kDatasetStrategy, kParameterPlan})
    keys.push_back(known.str());
  return error.reject(dump.context, "the context has no setting '" + key + "'; the nearest is '" +
                                        findNearest(key, keys).front() + "'");
}

/// By the pass dataset_repeat_opt, a mode that splits the graph has marked the data, unless
/// `Cell.shard` is in use.
static bool lacksDataset(const Dump &dump, StringRef file) {
  auto hasNode = [&](auto matches) {
    return llvm::any_of(dump.graphs,
                        [&](auto &graph) { return llvm::any_of(graph.nodes, matches); });
  };
  auto isUsedData = [&](const DumpParameter &parameter) {
    return !parameter.isWeight &&
           hasNode([&](const DumpNode &node) { return node.call.contains(parameter.name); });
  };
  return llvm::sys::path::filename(file).contains("dataset_repeat_opt") && !dump.isOldFormat &&
         !llvm::is_contained(dump.flags, "has_shard") &&
         !hasNode([](const DumpNode &node) { return node.call.starts_with("_VirtualDataset("); }) &&
         llvm::any_of(dump.parameters, isUsedData);
}

LogicalResult Importer::importContext() {
  NamedAttrList settings;
  if (dump.context.data()) {
    auto written = dyn_cast_if_present<DictionaryAttr>(spellings.getLiteral(dump.context));
    if (!written)
      return error.set(dump.context, "expected the context as a JSON object on one line");
    for (NamedAttribute setting : written) {
      Attribute value = convertSetting(setting.getName(), setting.getValue());
      if (!value)
        return failure();
      settings.set(setting.getName(), value);
    }
  }
  if (dump.isSearched()) {
    // The strategies are now the search's own, whichever it was.
    settings.set(kParallelMode, builder.getStringAttr("auto_parallel"));
    settings.erase(kSearchMode);
  } else if (!settings.get(kParallelMode) && lacksDataset(dump, buffer.getBufferIdentifier())) {
    settings.set(kParallelMode, builder.getStringAttr("stand_alone"));
  }
  if (!settings.empty())
    (*module)->setAttr(kContext, settings.getDictionary(builder.getContext()));
  return success();
}

} // namespace shardopt::ms
