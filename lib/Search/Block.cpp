#include "Search/Block.h"

#include "Config/ModelClass.h"
#include "Config/Rules.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace shardopt::config;

namespace shardopt::search {

/// The user may save a block anywhere.
static std::string quoteAbsolute(StringRef file) {
  SmallString<128> path(file);
  (void)sys::fs::make_absolute(path);
  sys::path::remove_dots(path);
  return quoteYaml(path);
}

/// A value of a config.json, so that Python's YAML reads the same.
static std::string spellValue(const YamlNode &node) {
  std::vector<std::string> items;
  for (auto [index, item] : enumerate(node.items))
    items.push_back((node.isMap() ? quoteYaml(node.keys[index].text) + ": " : "") +
                    spellValue(item));
  if (node.isMap() || node.isList())
    return (node.isMap() ? "{" : "[") + join(items, ", ") + (node.isMap() ? "}" : "]");
  if (double number = 0; !node.isQuoted && !toNumber(node) && to_float(node.text, number))
    return spellFloat(number);
  return node.isQuoted ? quoteYaml(node.text) : node.text;
}

static void addKey(std::string &text, StringRef key, const Twine &value) {
  text += ("    " + key + ": " + value + "\n").str();
}

static const YamlNode *findKey(const YamlNode &map, StringRef key) {
  for (auto [name, value] : zip(map.keys, map.items))
    if (name.text == key && !value.isNull())
      return &value;
  return nullptr;
}

/// For the types that MindFormers builds from Transformers' own keys.
static Header describeMcore(const Config &config, const YamlNode &json) {
  const Model &model = config.model;
  Header header{"use_legacy: False\n", ""};
  auto isTaken = [&](const YamlNode &key) { return ModelClass::takesKey(model.type, key.text); };
  // The folder supplies the weights too, but MindFormers refuses one with a key that it lacks.
  bool usesFolder = sys::path::filename(config.file) == "config.json" && all_of(json.keys, isTaken);
  if (usesFolder)
    header.top +=
        "pretrained_model_dir: " + quoteAbsolute(sys::path::parent_path(config.file)) + "\n";
  else
    for (auto [key, value] : zip(json.keys, json.items))
      if (isTaken(key) && key.text != "seq_length" && key.text != "quantization_config")
        addKey(header.model, key.text, spellValue(value));
  if (!findKey(json, "architectures"))
    addKey(header.model, "architectures", ModelClass::findTrainedClass(model.type));
  if (model.experts > 1)
    addKey(header.model, "moe_grouped_gemm", "True");
  if (model.chosenExperts == 1)
    addKey(header.model, "moe_router_pre_softmax", "True");
  return header;
}

/// For the types that are built like Llama, under `LlamaConfig`'s names.
static std::optional<Header> describeLlama(const Model &model, const YamlNode &json) {
  const YamlNode *scaling = findKey(json, "rope_scaling");
  const YamlNode *method = scaling ? findKey(*scaling, "rope_type") : nullptr;
  if (!is_contained<StringRef>({"llama", "mistral", "mixtral", "qwen2"}, model.type) ||
      model.heads * model.headSize != model.hidden || model.hasFfnBias ||
      (scaling && !(method && method->text == "llama3")))
    return std::nullopt;
  Header header{"", "", "  arch:\n    type: LlamaForCausalLM\n"};
  if (model.experts > 1)
    header.top = formatv("moe_config:\n  expert_num: {0}\n  num_experts_chosen: {1}\n"
                         "  routing_policy: TopkRouterV2\n",
                         model.experts, model.chosenExperts);
  addKey(header.model, "type", "LlamaConfig");
  for (auto [key, size] : {std::pair("num_layers", model.layers),
                           {"hidden_size", model.hidden},
                           {"intermediate_size", model.ffn},
                           {"num_heads", model.heads},
                           {"n_kv_heads", model.kvHeads},
                           {"vocab_size", model.vocabulary}})
    addKey(header.model, key, Twine(size));
  for (auto [key, isOn] : {std::pair("qkv_has_bias", model.hasQkvBias),
                           {"attn_proj_has_bias", model.hasOutputBias},
                           {"tie_word_embeddings", model.isTied}})
    if (isOn)
      addKey(header.model, key, "True");
  for (auto [key, name] : {std::pair("theta", "rope_theta"),
                           {"rms_norm_eps", "rms_norm_eps"},
                           {"max_position_embedding", "max_position_embeddings"},
                           {"scaling_factor", "rope_scaling"}})
    if (const YamlNode *value = findKey(json, name)) {
      YamlNode plain = *value;
      // MindFormers names the method apart from its numbers.
      if (const YamlNode *named = findKey(plain, "rope_type")) {
        ptrdiff_t index = named - plain.items.data();
        plain.keys.erase(plain.keys.begin() + index);
        plain.items.erase(plain.items.begin() + index);
        addKey(header.model, "extend_method", "LLAMA3");
      }
      addKey(header.model, key, spellValue(plain));
    }
  addKey(header.model, "compute_dtype", "bfloat16");
  addKey(header.model, "param_init_type", "float32");
  return header;
}

std::optional<Header> makeHeader(Config &config, MessageLog &log) {
  if (!config.isBare)
    return Header{"base_config: " + quoteAbsolute(config.file) + "\n" +
                      (config.usesParallel ? "" : "use_parallel: True\n"),
                  ""};
  Model &model = config.model;
  MessageLog faults;
  std::optional<Header> header;
  if (std::optional<YamlNode> json = parseYaml(config.text, config.file, faults);
      json && !findKey(*json, "text_config"))
    header = ModelClass::findTrainedClass(model.type).empty() ? describeLlama(model, *json)
                                                              : describeMcore(config, *json);
  std::optional<Config> trained;
  if (header) {
    header->top = "run_mode: train\nuse_parallel: True\n" + header->top;
    addKey(header->model, "seq_length", Twine(model.sequence));
    addKey(header->model, "use_flash_attention", "True");
    trained = parseConfig(header->top + "model:\n  model_config:\n" + header->model + header->arch,
                          config.file + ".yaml", faults);
  }
  if (trained) {
    config = std::move(*trained);
    return header;
  }
  Message &message = log.warning("unchecked", config.find("model_type").position,
                                 "no config is printed, since none is known with which MindFormers "
                                 "1.8 trains this model; the ranking takes its rules for Qwen3");
  for (const Message &fault : faults.getMessages())
    message.notes.push_back({{}, fault.text});
  model.family = Family::Mcore;
  model.keepsExpertsWhole = config.degrees.usesFlashAttention = true;
  model.parameterType = "f32";
  model.computeType = "bf16";
  return std::nullopt;
}

std::string writeBlock(const Config &config, const Header &header, const Degrees &degrees) {
  std::string text = header.top;
  raw_string_ostream out(text);
  SmallVector<StringRef> open;
  std::vector<Setting> before = listSettings(config, config.degrees);
  constexpr StringLiteral kAlways[] = {"data_parallel", "model_parallel", "micro_batch_num",
                                       "batch_size",    "recompute",      "offset"};
  for (auto [old, setting] : zip(before, listSettings(config, degrees))) {
    bool isShown = is_contained(kAlways, setting.key) ||
                   (setting.key == "pipeline_stage" && setting.section == "parallel_config");
    if (setting.value.empty() || (old.value == setting.value && !isShown))
      continue;
    SmallVector<StringRef> path;
    setting.section.split(path, '.', -1, /*KeepEmpty=*/false);
    size_t depth = std::ranges::mismatch(open, path).in1 - open.begin();
    for (; depth < path.size(); ++depth)
      out.indent(2 * depth) << path[depth] << ":\n";
    out.indent(2 * depth) << setting.key << ": " << setting.value << '\n';
    open = path;
  }
  return text + header.model + header.arch;
}

} // namespace shardopt::search
